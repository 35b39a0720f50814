"""Expands the variables in a container's command as Kubernetes does."""

import re
from collections.abc import Iterable, Mapping

_REFERENCE = re.compile(r"\$(?:\$|\(([^)]*)\))")


def expand(argv: Iterable[str], environment: Mapping[str, str]) -> list[str]:
    """Replace $(NAME) with its value and $$ with $. An unknown name stays as it is written."""

    def value(match: re.Match[str]) -> str:
        return "$" if match[1] is None else environment.get(match[1], match[0])

    return [_REFERENCE.sub(value, word) for word in argv]
