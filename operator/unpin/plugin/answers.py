"""Turns the answers that come through `kubectl proxy` into JSON objects and failures."""

import json
from http import HTTPStatus
from typing import Any

from unpin.plugin.errors import Failure, Refusal, Unreachable

ANSWER_SECONDS = 30.0


def answer_of(status: int, text: str, path: str) -> dict[str, Any]:
    try:
        answer: dict[str, Any] = json.loads(text)
    except ValueError:
        if status != HTTPStatus.NOT_FOUND:
            raise Unreachable(f"cannot reach the API server: {text[:300] or f'HTTP {status}'}") from None
        group = path.split("/")[2]
        raise Failure(f"unpin is not installed in this cluster: it does not serve {group}") from None
    if status == HTTPStatus.UNAUTHORIZED:
        raise Failure("you must be logged in to the server (Unauthorized)")
    if status >= HTTPStatus.BAD_REQUEST:
        raise Refusal(status, answer.get("message") or f"HTTP {status}")
    return answer
