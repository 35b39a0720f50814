"""Reads and writes the sandbox's JSON records.

The first release refuses a record that has a field which it does not know, so add a file rather than a field.
"""

import json
from pathlib import Path

import msgspec

from unpin.sandbox.engine import SandboxError

VERSION = 1


def write_record(path: Path, record: object, version: int = VERSION) -> None:
    """Write a dataclass as JSON, so that a reader sees either all of it or none."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps({"version": version, **vars(record)}, default=vars))
    partial.replace(path)


def read_record[T](path: Path, kind: type[T], newest: int = VERSION) -> T:
    """Read what `write_record` wrote, in any format up to the newest, and check the types of its fields."""
    # Not msgspec.json: it refuses the lone surrogates that stand for a file name that is not UTF-8.
    fields = json.loads(path.read_bytes())
    if (version := fields.pop("version")) not in range(1, newest + 1):
        raise SandboxError(f"{path.name} has format {version}, and this agent reads format {newest}")
    try:
        return msgspec.convert(fields, kind, strict=False)
    except msgspec.ValidationError as error:
        raise SandboxError(f"{path.name} cannot be read: {error}") from None
