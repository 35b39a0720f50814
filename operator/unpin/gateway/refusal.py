"""Defines the answers that the gateway gives in an actor's place."""

from enum import StrEnum
from http import HTTPStatus

import h11
import msgspec

OUTCOME_HEADER = "Unpin-Gateway"
RETRY_AFTER_SECONDS = 5


class Outcome(StrEnum):
    """How a request ended, as the metrics and a refusal's header name it."""

    PASSED = "passed"  # whatever the actor's own status code
    ABANDONED = "abandoned"  # by the caller
    BAD_REQUEST = "bad_request"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    NOT_AUTO = "not_auto"
    OVERLOADED = "overloaded"
    TIMED_OUT = "timed_out"
    UNAVAILABLE = "unavailable"
    ACTOR_ERROR = "actor_error"
    CUT = "cut"


_STATUS = {
    Outcome.BAD_REQUEST: HTTPStatus.BAD_REQUEST,
    Outcome.FORBIDDEN: HTTPStatus.FORBIDDEN,
    Outcome.NOT_FOUND: HTTPStatus.NOT_FOUND,
    Outcome.NOT_AUTO: HTTPStatus.CONFLICT,
    # A 503 promises that the actor has seen nothing of the request.
    Outcome.OVERLOADED: HTTPStatus.SERVICE_UNAVAILABLE,
    Outcome.TIMED_OUT: HTTPStatus.SERVICE_UNAVAILABLE,
    Outcome.UNAVAILABLE: HTTPStatus.SERVICE_UNAVAILABLE,
    Outcome.ACTOR_ERROR: HTTPStatus.BAD_GATEWAY,
    Outcome.CUT: HTTPStatus.GATEWAY_TIMEOUT,
}


class Refusal(Exception):
    """The gateway answers the request itself, with an error."""

    def __init__(self, outcome: Outcome, reason: str, message: str) -> None:
        super().__init__(f"{reason}: {message}")
        self.outcome = outcome
        self.reason = reason
        self.message = message

    def answer(self) -> tuple[h11.Response, bytes]:
        """Return the head and the JSON body of the response."""
        status = _STATUS[self.outcome]
        fields = {"outcome": self.outcome, "reason": self.reason, "message": self.message}
        body = msgspec.json.encode(fields) + b"\n"
        headers = [
            ("Content-Type", "application/json"),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
            (OUTCOME_HEADER, self.outcome.value),
        ]
        if status is HTTPStatus.SERVICE_UNAVAILABLE:
            headers.append(("Retry-After", str(RETRY_AFTER_SECONDS)))
        return h11.Response(status_code=status, reason=status.phrase, headers=headers), body
