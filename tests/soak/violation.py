"""What the checker can find."""

from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    LOST_PAUSE = "lost-pause"
    SILENT_ROLLBACK = "silent-rollback"
    NEEDLESS_LOSS = "needless-loss"
    NOT_HELD = "not-held"
    CORRUPT = "corrupt"
    MISROUTED = "misrouted"
    FORGED_WORKER = "forged-worker"
    TWO_INSTANCES = "two-instances"
    NO_CONVERGENCE = "no-convergence"
    LEFTOVER = "leftover"
    HARNESS = "harness"


class Violation(NamedTuple):
    kind: Kind
    subject: str  # an actor's name, or what else is at fault
    text: str

    def __str__(self):
        return f"{self.kind}: {self.subject}: {self.text}"
