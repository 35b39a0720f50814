"""Says where a snapshot keeps the pages of one process, or of the layer.

They are in some files under `data`. Each has a map of the same name under `maps`. A page in no map is zeros.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from pathlib import Path

FORMAT = 3  # of a snapshot that has such files
DATA, MAPS = "data", "maps"
LAYER = "layer"


def memory_of(pid: int | str) -> str:
    """Return how the names of a process's files begin. CRIU goes by that too."""
    return f"pages-{pid}"


class Map:
    """The extents of one file, in the order both of their addresses and of their offsets."""

    def __init__(self, path: Path) -> None:
        self.file = f"{DATA}/{path.name}"  # in the snapshot
        numbers = memoryview(path.read_bytes()).cast("Q")
        self._starts, self._ends, self._offsets = (numbers[field::3] for field in range(3))

    @property
    def size(self) -> int:
        return sum(self._ends) - sum(self._starts)

    def extents(self, start: int = 0, end: int = 1 << 64) -> Iterator[tuple[int, int, int]]:
        """Yield the start, the end and the offset of what the file has between these addresses."""
        part = self._overlapping(start, end)
        for first, last, offset in zip(
            self._starts[part], self._ends[part], self._offsets[part], strict=True
        ):
            if first < start:
                first, offset = start, offset + start - first
            yield first, last if last < end else end, offset

    def span(self, start: int, end: int) -> tuple[int, int] | None:
        """Return the offsets between which the file has all of that, or None if it has nothing there."""
        part = self._overlapping(start, end)
        if (first := part.start) > (last := part.stop - 1):
            return None
        return (
            self._offsets[first] + max(start - self._starts[first], 0),
            self._offsets[last] + min(end, self._ends[last]) - self._starts[last],
        )

    def _overlapping(self, start: int, end: int) -> slice:
        return slice(bisect_right(self._ends, start), bisect_left(self._starts, end))


def read(snapshot: Path, owner: str) -> list[Map]:
    return [Map(path) for path in sorted((snapshot / MAPS).glob(f"{owner}-*"))]
