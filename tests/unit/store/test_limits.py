import os

import pytest

from tests.unit.store.trees import put
from unpin.store import RefusedError, tree


def nested(name, depth):
    def make(root):
        fd = os.open(root, os.O_RDONLY)
        for _ in range(depth):
            os.mkdir(name, dir_fd=fd)
            parent, fd = fd, os.open(name, os.O_RDONLY, dir_fd=fd)
            os.close(parent)
        os.close(fd)

    return make


def huge(root):
    with open(root / "huge", "wb") as file:
        file.truncate(tree.MAX_SIZE_BYTES + 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [(nested("d", 2500), "256 levels"), (nested("d" * 255, 20), "3584 bytes"), (huge, "'huge' .* 256 GiB")],
)
def test_a_tree_past_a_limit_is_refused_and_can_be_discarded(store, tmp_path, make, message):
    with pytest.raises(RefusedError, match=message):
        put(store, make)
    store.discard("team", "s1")
    assert store.copies() == list(tmp_path.glob("node/store/*/*")) == []


def test_the_deepest_tree_allowed_is_stored(store):
    copy = put(store, nested("d", tree.MAX_DEPTH))
    assert store.verify("team", "s1", copy.digest) == copy


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_ENTRIES", "than 5 files"), ("MAX_METADATA_BYTES", "names")]
)
def test_too_many_names_are_refused(store, monkeypatch, limit, message):
    monkeypatch.setattr(tree, limit, 5)
    with pytest.raises(RefusedError, match=message):
        put(store, dict.fromkeys("abcdef", b""))


def test_adopted_files_may_not_share_an_inode_with_the_outside(store, tmp_path):
    (tmp_path / "outside").touch()
    with pytest.raises(RefusedError, match="'a' has a hard link outside"):
        put(store, lambda root: os.link(tmp_path / "outside", root / "a"), origin=None)
