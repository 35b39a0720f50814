"""Defines the errors with which a command fails."""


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
