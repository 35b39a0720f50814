"""The store's errors. Each message names the cause, and is fit for a status."""

import errno

# Other errors, such as a lack of memory or of descriptors, say nothing about a copy.
_DAMAGE = {
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENXIO, errno.ESPIPE),
    *(errno.EIO, errno.EBADMSG, errno.EUCLEAN),
}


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


def is_damage(error: BaseException) -> bool:
    """Say whether an error in reading a copy means that the copy is damaged."""
    return isinstance(error, DamagedError) or (isinstance(error, OSError) and error.errno in _DAMAGE)
