"""What a command gives back."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Output:
    """A piece of a command's output."""

    stream: Literal["stdout", "stderr"]
    data: bytes
    text: str  # as UTF-8. A character that is cut in two comes with the second piece


@dataclass(frozen=True)
class Result:
    exit_code: int  # 128 plus the signal if one ended the command, and 127 if it could not be run
    stdout_bytes: bytes
    stderr_bytes: bytes

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")
