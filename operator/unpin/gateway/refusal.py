"""Defines the answers that the gateway gives in an actor's place."""

from collections.abc import Sequence
from enum import IntEnum, StrEnum
from http import HTTPStatus
from urllib.parse import quote

import msgspec

type Field = tuple[bytes, bytes]  # a header's name and value

OUTCOME_HEADER = "Unpin-Gateway"
RETRY_AFTER_SECONDS = 5


class Outcome(StrEnum):
    """How a request ended, as the metrics and a refusal's header name it."""

    PASSED = "passed"  # whatever the actor's own status code
    ABANDONED = "abandoned"  # by the caller
    BAD_REQUEST = "bad_request"
    UNAUTHORIZED = "unauthorized"
    THROTTLED = "throttled"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    NOT_AUTO = "not_auto"
    OVERLOADED = "overloaded"
    TIMED_OUT = "timed_out"
    UNAVAILABLE = "unavailable"
    ACTOR_ERROR = "actor_error"
    CUT = "cut"
    REDIRECTED = "redirected"  # a token in the query was swapped for a cookie
    HEALTHY = "healthy"
    UNHEALTHY = "unhealthy"


class _Grpc(IntEnum):
    NOT_FOUND = 5
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    INTERNAL = 13
    UNAVAILABLE = 14
    UNAUTHENTICATED = 16


_STATUS = {
    Outcome.HEALTHY: (HTTPStatus.OK, _Grpc.INTERNAL),
    Outcome.UNHEALTHY: (HTTPStatus.SERVICE_UNAVAILABLE, _Grpc.UNAVAILABLE),
    Outcome.REDIRECTED: (HTTPStatus.SEE_OTHER, _Grpc.INTERNAL),
    Outcome.BAD_REQUEST: (HTTPStatus.BAD_REQUEST, _Grpc.INTERNAL),
    Outcome.UNAUTHORIZED: (HTTPStatus.UNAUTHORIZED, _Grpc.UNAUTHENTICATED),
    Outcome.THROTTLED: (HTTPStatus.TOO_MANY_REQUESTS, _Grpc.RESOURCE_EXHAUSTED),
    Outcome.FORBIDDEN: (HTTPStatus.FORBIDDEN, _Grpc.PERMISSION_DENIED),
    Outcome.NOT_FOUND: (HTTPStatus.NOT_FOUND, _Grpc.NOT_FOUND),
    Outcome.NOT_AUTO: (HTTPStatus.CONFLICT, _Grpc.FAILED_PRECONDITION),
    # A 503 promises that the actor has seen nothing of the request.
    Outcome.OVERLOADED: (HTTPStatus.SERVICE_UNAVAILABLE, _Grpc.UNAVAILABLE),
    Outcome.TIMED_OUT: (HTTPStatus.SERVICE_UNAVAILABLE, _Grpc.UNAVAILABLE),
    Outcome.UNAVAILABLE: (HTTPStatus.SERVICE_UNAVAILABLE, _Grpc.UNAVAILABLE),
    Outcome.ACTOR_ERROR: (HTTPStatus.BAD_GATEWAY, _Grpc.UNAVAILABLE),
    Outcome.CUT: (HTTPStatus.GATEWAY_TIMEOUT, _Grpc.UNAVAILABLE),
}


class Refusal(Exception):
    """The gateway answers the request itself, nearly always with an error."""

    def __init__(self, outcome: Outcome, reason: str, message: str, fields: Sequence[Field] = ()) -> None:
        super().__init__(f"{reason}: {message}")
        self.outcome = outcome
        self.reason = reason
        self.message = message
        self._fields = [(OUTCOME_HEADER.encode(), outcome.encode()), *fields]

    def answer(self) -> tuple[HTTPStatus, list[Field], bytes]:
        """Return the status, the headers and the JSON body of the response."""
        status, _ = _STATUS[self.outcome]
        content = {"outcome": self.outcome, "reason": self.reason, "message": self.message}
        body = msgspec.json.encode(content) + b"\n"
        fields = [
            (b"Content-Type", b"application/json"),
            (b"Content-Length", b"%d" % len(body)),
            *self._fields,
        ]
        if status is HTTPStatus.SERVICE_UNAVAILABLE:
            fields.append((b"Retry-After", b"%d" % RETRY_AFTER_SECONDS))
        return status, fields, body

    def grpc_trailers(self) -> list[Field]:
        _, code = _STATUS[self.outcome]
        message = quote(str(self)[:1000].strip(), safe=" :,'/")
        return [(b"grpc-status", b"%d" % code), (b"grpc-message", message.encode()), *self._fields]


def bad_request(message: str) -> Refusal:
    return Refusal(Outcome.BAD_REQUEST, "BadRequest", message)


def no_answer(cause: object) -> Refusal:
    message = f"The actor may have seen the request, and gave no whole answer: {cause}."
    return Refusal(Outcome.ACTOR_ERROR, "NoAnswer", message)


def stale_view() -> Refusal:
    """Return the refusal that is given while the view of the cluster is too old to decide by."""
    return Refusal(Outcome.UNAVAILABLE, "ViewStale", "The gateway has lost touch with the API server.")
