"""How a command fails."""


class Failure(Exception):
    """Its text is the one line that the user sees."""


class Refusal(Failure):
    """The API server's answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
