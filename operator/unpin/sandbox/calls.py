"""What an `Engine` has besides, if it serves the calls of `unpin.client`."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

from unpin.sandbox.engine import Run, Session


class CallSession(Session, Protocol):
    def kill(self) -> None:
        """Begin to end the command, if it still runs. What it has written can still be read."""

    @property
    def was_killed(self) -> bool:
        """Whether `kill` or a checkpoint has ended the command."""


@runtime_checkable
class CallEngine(Protocol):
    async def call(
        self, run: Run, argv: Sequence[str], *, tty: bool, variables: Mapping[str, str], directory: str
    ) -> CallSession:
        """Do as `Engine.attach` does, with more variables, and in a directory relative to the actor's own."""

    async def operate_on_files(self, run: Run, operation: str, path: bytes) -> CallSession:
        """Do as `Engine.attach` does, with a program that behaves as native/files.c and is not the image's."""
