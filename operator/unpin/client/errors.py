"""The client's errors. A file operation that the actor's kernel refuses raises Python's own OSError instead."""

from unpin.client.results import Result


class UnpinError(Exception):
    """The base of all the others. Its text names the cause."""


class Unreachable(UnpinError):
    """The API server or the operator gave no answer, or the connection broke. What was asked may have been done."""


class ApiError(UnpinError):
    """The API server has refused a request."""


class NotFound(ApiError):
    """There is no such actor or snapshot."""


class Forbidden(ApiError):
    """The caller lacks a right, or a quota or a policy is in the way."""


class Conflict(ApiError):
    """The name is taken, or someone else has changed the object meanwhile."""


class ActorError(UnpinError):
    """An actor or its snapshot is in a state that waiting will not mend.

    `reason` and `message` are those of the condition that says so, and `remedy` is what a person can do.
    """

    def __init__(self, name: str, reason: str, message: str, remedy: str) -> None:
        super().__init__(name, reason, message, remedy)
        self.name, self.reason, self.message, self.remedy = name, reason, message, remedy

    def __str__(self) -> str:
        return " ".join(
            filter(None, (f"{self.name}:", self.reason and f"{self.reason}:", self.message, self.remedy))
        )


class WaitTimeout(ActorError):
    """A wait has timed out. What was asked for goes on in the cluster."""

    def __str__(self) -> str:
        return f"timed out waiting for {super().__str__()}"


class _CommandError(UnpinError):
    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result  # from `run`, with the output so far


class CommandFailed(_CommandError):
    """A command that was run with `check=True` has ended with an exit code other than 0."""


class CommandTimeout(_CommandError):
    """A command has outlasted its timeout, and has been killed."""


class Interrupted(_CommandError):
    """A pause, a checkpoint or the actor's end has killed a command or a file operation."""
