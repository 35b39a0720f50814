"""The base of every model: camelCase on the wire, and immutable."""

import re
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints
from pydantic.alias_generators import to_camel

type Json = dict[str, Any]

MUST_BE = "x-must-be"


def must_be(words: str) -> Any:
    """Says in words what a string's pattern allows. The API server then refuses a value with those words."""
    return Field(json_schema_extra={MUST_BE: words})


DnsLabel = Annotated[
    str,
    StringConstraints(pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=63),
    must_be("a name of lower-case letters, digits and hyphens, with a letter or digit at each end"),
]
DnsName = Annotated[
    str,
    StringConstraints(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$", max_length=253),
    must_be("a name of lower-case letters, digits, hyphens and dots, with a letter or digit at each end"),
]
Duration = Annotated[
    str,
    StringConstraints(pattern=r"^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h|d)){1,4}$", max_length=64),
    must_be("a duration such as 30s, 1h30m or 7d: numbers with the units ms, s, m, h or d, and no spaces"),
]

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def seconds(duration: Duration) -> float:
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall("([0-9.]+)([a-z]+)", duration))


class Model(BaseModel):
    # Unknown fields are ignored, so that two releases can talk during an upgrade.
    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, frozen=True, use_attribute_docstrings=True
    )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def but(self, **changes: object) -> Self:
        """A copy with these fields changed. `hack/mypy_but.py` has mypy check their names and types."""
        return self.model_copy(update=changes)
