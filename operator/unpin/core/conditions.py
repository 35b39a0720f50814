"""Conditions whose time changes only on a transition, and the words that their messages share."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from unpin.api.resource import Condition, Status

MAX_MESSAGE = 2000


class Verdict(NamedTuple):
    """What a condition is to say, without its times."""

    holds: bool
    reason: str
    message: str = ""


def moment(now: float) -> datetime:
    """A time for a status, rounded to the millisecond so that it reads back the same from the API server."""
    return datetime.fromtimestamp(round(now, 3), UTC)


def recorded(status: Status, type_: str) -> Verdict | None:
    """The verdict that the status has for this condition, if it has one."""
    condition = status.condition(type_)
    return Verdict(condition.holds, condition.reason, condition.message) if condition else None


def with_conditions[S: Status](status: S, verdicts: Mapping[str, Verdict], generation: int, now: float) -> S:
    """The status with these conditions. Each keeps its time unless it changes between true and false."""
    conditions = []
    for type_, (holds, reason, message) in verdicts.items():
        old = status.condition(type_)
        conditions.append(
            Condition(
                type=type_,
                status="True" if holds else "False",
                reason=reason,
                message=message[:MAX_MESSAGE],
                observed_generation=generation,
                last_transition_time=old.last_transition_time
                if old and old.holds == holds
                else moment(int(now)),
            )
        )
    return status.but(conditions=tuple(conditions), observed_generation=generation)


def counted(number: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("y") and noun[-2] not in "aeiou" else noun + "s"
    return f"{number} {noun if number == 1 else plural}"


def listed(items: Iterable[str], most: int = 5) -> str:
    ordered = sorted(items)
    return ", ".join(ordered[:most]) + (f" and {len(ordered) - most} more" if len(ordered) > most else "")


def lasting(seconds: float) -> str:
    """A length of time, in its largest unit that gives at least two."""
    units = ((86400, "day"), (3600, "hour"), (60, "minute"))
    size, unit = next(((size, unit) for size, unit in units if seconds >= 2 * size), (1, "second"))
    return counted(max(int(seconds // size), 0), unit)


def sized(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"
