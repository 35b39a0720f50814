"""Defines the errors with which a command fails, and how it then ends."""

import os
import signal
from collections.abc import Callable


class Failure(Exception):
    """A command has failed. The text is the one line that the user sees."""


class Refusal(Failure):
    """The API server has answered with an error status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Unreachable(Failure):
    """There was no answer, or none from the API server itself."""


def explain_denial(refusal: Refusal) -> Refusal:
    """Cut an admission policy's refusal down to its cause."""
    _, denied, cause = str(refusal).rpartition("denied request: ")
    return Refusal(refusal.status, f"forbidden: {cause}") if denied else refusal


def exit_status_of(command: Callable[[], int]) -> int:
    """Run a command, print its failure if it has one, and return its exit status."""
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the terminal is put back
        signal.signal(number, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    try:
        return command()
    except Failure as failure:
        from unpin.plugin.output import warn

        warn(f"error: {failure}")
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
