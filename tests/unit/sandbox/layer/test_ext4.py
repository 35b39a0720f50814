import errno
from unittest import mock

import pytest

from unpin.sandbox.layer import ext4


def has_failed_after(number):
    setting = mock.Mock(**{"read_text.side_effect": OSError(number, "")})
    with mock.patch.object(ext4, "_setting", return_value=setting):
        return ext4.has_failed(None)


def test_a_file_system_that_is_unmounted_as_it_is_asked_has_not_failed():
    assert [has_failed_after(number) for number in (errno.ENOENT, errno.ENODEV)] == [False, False]
    with pytest.raises(PermissionError):
        has_failed_after(errno.EACCES)
