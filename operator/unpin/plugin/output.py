"""Prints the plugin's output. Text from the cluster is made harmless here."""

import json
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Self

_COLOUR = re.compile("\x1b\\[[0-9;]*m")
_UNUSUAL = re.compile("[^\n\t -~]")
_BAR_WIDTH = 20


def harmless(text: str) -> str:
    """Remove colours from text, and spell out every other control character but newline and tab."""

    def spell(match: re.Match[str]) -> str:
        unsafe = unicodedata.category(match[0]) in ("Cc", "Cf", "Cs", "Zl", "Zp")
        return match[0].encode("unicode_escape").decode() if unsafe else match[0]

    return _UNUSUAL.sub(spell, _COLOUR.sub("", text).replace("\r\n", "\n"))


def one_line(text: object) -> str:
    return re.sub(r"\s*[\n\t]\s*", " ", harmless(str(text))).rstrip()


def say(line: str = "") -> None:
    print(one_line(line), flush=True)


def warn(line: str) -> None:
    print(one_line(line), file=sys.stderr, flush=True)


def say_json(value: object) -> None:
    print(json.dumps(value, indent=4))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [header, *([one_line("" if cell is None else cell) or "-" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)))


class Progress:
    """Shows progress on stderr: as one line that is redrawn on a terminal, and elsewhere a line for each change."""

    def __init__(self) -> None:
        self.is_live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self.last = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_live and self.last:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def show(self, text: str, done: float | None = None) -> None:
        if self.is_live:
            filled = round((done or 0) * _BAR_WIDTH)
            bar = "" if done is None else f"[{'#' * filled:-<{_BAR_WIDTH}}] {done:4.0%} "
            print(f"\r\x1b[K{(bar + one_line(text))[: _columns() - 1]}", end="", file=sys.stderr, flush=True)
        elif text != self.last:
            warn(text)
        self.last = text


def _columns() -> int:
    with suppress(OSError):
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    return 80
