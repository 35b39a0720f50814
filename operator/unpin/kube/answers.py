"""Decodes the API server's answers into JSON objects, watch events and errors."""

import msgspec

from unpin.api.model import Json
from unpin.kube.errors import Conflict, Expired, KubeError, NotFound, Rejected, Unavailable

_ERRORS: dict[int, type[KubeError]] = {
    401: Unavailable,
    404: NotFound,
    408: Unavailable,
    409: Conflict,
    410: Expired,
    429: Unavailable,
}


class _Event(msgspec.Struct):
    type: str
    object: Json


_OBJECT = msgspec.json.Decoder(dict)
_EVENT = msgspec.json.Decoder(_Event)


def object_of(status: int, content: bytes) -> Json:
    """Return the object in a successful answer, or raise the error that the answer stands for."""
    if status >= 300:
        raise error_of(status, content)
    try:
        return _OBJECT.decode(content)
    except msgspec.DecodeError:
        raise _not_from_the_api(status, content) from None


def event_of(line: bytes) -> tuple[str, Json]:
    """Return the type and the object of one line of a watch, or raise the error that it reports."""
    try:
        event = _EVENT.decode(line)
    except msgspec.DecodeError:
        raise _not_from_the_api(200, line) from None
    if event.type == "ERROR":
        raise _error(event.object.get("code", 500), event.object)
    return event.type, event.object


def error_of(status: int, content: bytes) -> KubeError:
    """Return the error that an unsuccessful answer stands for."""
    try:
        return _error(status, _OBJECT.decode(content))
    except msgspec.DecodeError:
        return _not_from_the_api(status, content)


def _error(status: int, answer: Json) -> KubeError:
    error = _ERRORS.get(status, Rejected if 400 <= status < 500 else Unavailable)
    return error(answer.get("message") or f"HTTP {status}")


def _not_from_the_api(status: int, content: bytes) -> KubeError:
    """Return the error for a proxy's page, or a path that is not served. Neither tells of the object."""
    text = " ".join(content[:200].decode(errors="replace").split())
    refused = 400 <= status < 500 and status not in _ERRORS
    return (Rejected if refused else Unavailable)(f"HTTP {status}: {text}")
