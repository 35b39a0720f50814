"""Sizes and processor time, written as Kubernetes writes them."""

import math
import re
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

# A CRD has no type for both 0.5 and "50m", so it admits any value. An admission policy checks it.
Cores = Annotated[str, BeforeValidator(str), WithJsonSchema({"x-kubernetes-preserve-unknown-fields": True})]
CORES_PATTERN = "^([0-9]{1,6}([.][0-9]{0,9})?|[.][0-9]{1,9})m?$"
CORES_IN_WORDS = "a number of cores such as 1, 0.5 or 50m"

_QUANTITY = re.compile(r"\+?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE]([-+]?[0-9]{1,2})|([a-zA-Z]*))")
_UNITS = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}


def _parse(quantity: object, wanted: str) -> Decimal:
    match = _QUANTITY.fullmatch(str(quantity))
    if not match or (unit := match[3] or "") not in _UNITS:
        raise ValueError(f"{str(quantity)[:40]!r} is not {wanted}")
    return Decimal(match[1]).scaleb(int(match[2] or 0)) * _UNITS[unit]


def parse_bytes(quantity: object) -> int:
    return math.ceil(_parse(quantity, "a size such as 500M or 2Gi"))


def parse_cores(quantity: object) -> float:
    return float(_parse(quantity, "a number of cores such as 0.5 or 50m"))


def is_cores(quantity: str) -> bool:
    """Whether it is in cores or thousandths. 50M is a quantity too, but nobody means it."""
    return bool(re.fullmatch(CORES_PATTERN, quantity))


def format_bytes(size: int) -> str:
    unit = next((unit for unit in ("Gi", "Mi", "Ki") if size and not size % _UNITS[unit]), "")
    return f"{size // _UNITS[unit]}{unit}"
