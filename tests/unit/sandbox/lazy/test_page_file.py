import os

from blake3 import blake3

from unpin.sandbox.engine import CHUNK, LazySnapshot, Unchecked
from unpin.sandbox.lazy.page_file import PageFile


def test_a_damaged_file_that_a_transfer_has_replaced_is_right_once_it_is_opened_again(tmp_path):
    right, path = b"r" * CHUNK, tmp_path / "pages"
    path.write_bytes(b"w" * CHUNK)
    snapshot = LazySnapshot((tmp_path,), 0, {"pages": Unchecked(0, 0, blake3(right).digest())}, True)
    file = PageFile(tmp_path, "pages", snapshot)
    descriptor = file.fd
    (tmp_path / "repaired").write_bytes(right)
    (tmp_path / "repaired").replace(path)
    assert not file.is_right(0)

    file.reopen()
    assert file.is_right(0)
    assert file.fd == descriptor  # which the loader inherits
    os.close(descriptor)
