"""The errors of object stores. Each message names the cause, holds no secret, and is fit for a status."""


class ObjectStoreError(Exception):
    """An upload, a download or a purge failed. Another try may succeed."""


class NotStored(ObjectStoreError):
    """The object store answered, and has no whole copy."""
