import errno
from pathlib import Path
from types import SimpleNamespace

import pytest

from unpin.sandbox.usage.unnamed import UnnamedFiles


def test_a_pass_that_fails_is_begun_again_and_not_taken_for_finished():
    passes = []

    def links():
        passes.append("begun")
        if len(passes) == 1:
            raise OSError(errno.EMFILE, "Too many open files")
        yield Path("/dev/null")

    files = UnnamedFiles(SimpleNamespace(family=lambda: [SimpleNamespace(links=links)]))
    with pytest.raises(OSError, match="Too many"):
        files.search()
    assert files.search()
    assert len(passes) == 2
