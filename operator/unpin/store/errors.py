"""The store's errors. Each message names the cause, and is fit for a status."""

import errno


class StoreError(Exception):
    """The base of the store's errors. A failing or full disk is a plain OSError."""


class CopyMissingError(StoreError):
    """This node holds no such copy."""


class DamagedError(StoreError):
    """A manifest is not authentic, or files do not match it."""


class UnreadableError(DamagedError):
    """The format version or the signing key is unknown, so another release or key may yet read it."""


class RefusedError(StoreError):
    """The request is past a limit, or not allowed for this copy. Nothing has changed."""


class DiskFullError(RefusedError):
    """There is no room for a snapshot, short of a watermark."""


class TooLargeError(DiskFullError):
    """There would be no room for a snapshot even without the cache, which was therefore kept."""


def is_lack_of_room(error: BaseException) -> bool:
    """Say whether an error means that space, inodes or a quota have run out."""
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return full or isinstance(error, DiskFullError)
