"""Decides whether compressing is faster than not, from what the last frames cost."""

from unpin.store.pages import CHUNK_PAGES
from unpin.transfer.wire import Frame

_PROBE_EVERY = 16
_MEMORY = 0.85
_WORTHWHILE = 0.9


class CompressionChoice:
    def __init__(self) -> None:
        # Decaying sums.
        self._wire_bytes = self._wire_seconds = self._saved_bytes = self._zstd_seconds = 0.0
        self._asked = 0

    def observe(self, frame: Frame) -> None:
        self._wire_bytes = self._wire_bytes * _MEMORY + frame.wire_bytes
        self._wire_seconds = self._wire_seconds * _MEMORY + frame.wire_seconds
        # zstd is quick to give up on a frame, and that says nothing of the next.
        if frame.zstd_seconds is not None and frame.wire_bytes < len(frame.data) * _WORTHWHILE:
            self._saved_bytes = self._saved_bytes * _MEMORY + len(frame.data) - frame.wire_bytes
            self._zstd_seconds = self._zstd_seconds * _MEMORY + frame.zstd_seconds

    def should_compress(self, pages: int) -> bool:
        # A few pages cost little beside hashing and writing their chunk, and measure the link badly.
        if pages <= CHUNK_PAGES // 4 or not self._wire_bytes:
            return True
        self._asked += 1
        saved_seconds = self._saved_bytes * self._wire_seconds / self._wire_bytes
        return saved_seconds >= self._zstd_seconds or self._asked % _PROBE_EVERY == 0
