"""Sizes and processor time, written as Kubernetes writes them."""

import math
import re
from decimal import Decimal
from typing import Annotated

from pydantic import StringConstraints

Cores = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,6}(m|\.[0-9]{1,3})?$")]

_QUANTITY = re.compile(r"\+?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE]([-+]?[0-9]{1,2})|([a-zA-Z]*))")
_UNITS = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}


def parse_bytes(quantity: object) -> int:
    match = _QUANTITY.fullmatch(str(quantity))
    if not match or (unit := match[3] or "") not in _UNITS:
        raise ValueError(f"{str(quantity)[:40]!r} is not a size such as 500M or 2Gi")
    return math.ceil(Decimal(match[1]).scaleb(int(match[2] or 0)) * _UNITS[unit])


def format_bytes(size: int) -> str:
    unit = next((unit for unit in ("Gi", "Mi", "Ki") if size and not size % _UNITS[unit]), "")
    return f"{size // _UNITS[unit]}{unit}"
