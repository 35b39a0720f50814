"""An actor's environment variables: its own, which travel with its snapshots, and their use in commands."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from unpin.sandbox.record_files import read_record, write_record

_REFERENCE = re.compile(r"\$(?:\$|\(([^)]*)\))")
_FILE = "env.json"
_PART = 8  # so many characters of a value are hidden even without the rest
_WORD = 4  # a shorter value is hidden only where it stands alone


@dataclass(frozen=True)
class _EnvRecord:
    env: dict[str, str]


def expand(argv: Iterable[str], environment: Mapping[str, str]) -> list[str]:
    """Replace $(NAME) with its value and $$ with $. An unknown name stays as it is written."""

    def value(match: re.Match[str]) -> str:
        return "$" if match[1] is None else environment.get(match[1], match[0])

    return [_REFERENCE.sub(value, word) for word in argv]


def keep(home: Path, env: Mapping[str, str]) -> None:
    """Record the actor's own variables in a run's home, if it has any."""
    if env:
        write_record(home / _FILE, _EnvRecord(dict(env)))


def own(home: Path) -> dict[str, str]:
    """Return the actor's own variables. Give them only to a process that is already confined."""
    try:
        return read_record(home / _FILE, _EnvRecord).env
    except FileNotFoundError:
        return {}


def carry(source: Path, target: Path) -> None:
    """Copy the actor's own variables from a home to a snapshot, or back."""
    keep(target, own(source))


def _parts(text: str) -> Iterator[str]:
    return (text[start : start + _PART] for start in range(len(text) - _PART + 1))


def conceal(text: str, home: Path) -> str:
    """Replace the values of the actor's own variables with ***, in text of the actor's that a status will quote.

    Parts are hidden too, since a value may be cut off or escaped, or be a URL of which only the password is printed.
    """
    if not (values := own(home).values()):
        return text
    hidden = [False] * len(text)
    shared = set(_parts(text)).intersection(_parts("\0".join(values)))
    for start, part in enumerate(_parts(text)):
        if part in shared:
            hidden[start : start + _PART] = [True] * _PART
    for value in {value.strip() for value in values if 0 < len(value.strip()) < _PART}:
        pattern = re.escape(value) if len(value) >= _WORD else rf"(?<!\w){re.escape(value)}(?!\w)"
        for match in re.finditer(pattern, text):
            hidden[match.start() : match.end()] = [True] * len(value)
    stretches = groupby(zip(hidden, text, strict=True), key=lambda pair: pair[0])
    return "".join("***" if hide else "".join(each for _, each in pairs) for hide, pairs in stretches)
