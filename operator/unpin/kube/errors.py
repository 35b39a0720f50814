"""The errors with which a call to the API server fails."""


class KubeError(Exception):
    """A call to the API server failed. The text is one line that names the cause."""


class NotFound(KubeError):
    """The object, or its namespace, does not exist."""


class Conflict(KubeError):
    """The object already exists, or has another resourceVersion or UID. Nothing was written."""


class Rejected(KubeError):
    """The request is invalid or forbidden. Nothing was written, and a repeat would fail too."""


class Unavailable(KubeError):
    """There was no usable answer. A write may have happened, or may yet."""


class Expired(Unavailable):
    """A watch or a chunked list has fallen too far behind, and has to start again with a list."""
