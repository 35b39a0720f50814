"""Defines the errors with which a command fails."""


class Failure(Exception):
    """A command has failed. The text is the one line that the user sees."""


class Refusal(Failure):
    """The API server has answered with an error status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
