"""One connection's share of a transfer."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import numpy as np

from unpin.store.pages import CHUNK, HINT, PAGE, ZEROS, PageFiles, hints_of, rows, runs
from unpin.store.partial import Partial
from unpin.transfer.bases import Base, Match, match, read_local
from unpin.transfer.compression import CompressionChoice
from unpin.transfer.meter import Meter, count_saved
from unpin.transfer.wire import Ask, Connection, PeerError, Request


class Stream:
    def __init__(self, connection: Connection, partial: Partial, bases: list[Base], meter: Meter) -> None:
        self._connection, self._partial, self._bases, self._meter = connection, partial, bases, meter
        self._pages = partial.manifest.pages
        self._choice = CompressionChoice()
        self._buffer = memoryview(bytearray(CHUNK))

    def pull(self, batches: Iterator[Sequence[int]]) -> None:
        """Fetch batches of chunks. Each is asked for before the last is read, so the source never waits."""
        with ExitStack() as stack:
            files = stack.enter_context(self._partial.open_files())
            base_files = [stack.enter_context(PageFiles(base.root, base.pages)) for base in self._bases]
            mismatched = []
            asked: dict[int, Match] = {}
            hinted: Sequence[int] = next(batches, ())
            self._ask_hints(hinted)
            while hinted or asked:
                # Answers come in order: hints for one batch, then pages for the batch before it.
                matches = {chunk: self._receive_hints(chunk) for chunk in hinted}
                hinted = next(batches, ())
                self._ask_hints(hinted)
                self._ask_pages(matches)
                for chunk, found in asked.items():
                    if self._partial.accept(files, chunk, self._assemble(found, base_files), found.hints):
                        count_saved(self._meter, found.hints, int(np.count_nonzero(found.wanted)))
                    else:
                        mismatched.append(chunk)
                asked = matches
            for chunk in mismatched:
                self._pull_whole(files, chunk)

    def keep_alive(self) -> None:
        """Ask for something small, or the source would close an idle connection."""
        self._ask_hints([0])
        self._receive_hints(0)

    def _ask_hints(self, chunks: Sequence[int]) -> None:
        self._connection.ask(*(Request(Ask.HINTS, chunk) for chunk in chunks))

    def _receive_hints(self, chunk: int) -> Match:
        frame = self._connection.receive(self._pages.pages_in(chunk) * HINT.itemsize, exact=True)
        return match(self._bases, np.frombuffer(frame.data, HINT))

    def _ask_pages(self, matches: dict[int, Match]) -> None:
        requests = [
            Request(Ask.PAGES, chunk, found.wanted, self._choice.should_compress(count))
            for chunk, found in matches.items()
            if (count := int(np.count_nonzero(found.wanted)))
        ]
        self._connection.ask(*requests)

    def _assemble(self, found: Match, base_files: list[PageFiles]) -> memoryview:
        data = self._buffer[: len(found.hints) * PAGE]
        read_local(base_files, found, data)
        if count := int(np.count_nonzero(found.wanted)):
            frame = self._connection.receive(count * PAGE, exact=True)
            self._choice.observe(frame)
            if len(frame.data) == len(data):
                return memoryview(frame.data)
            rows(data)[found.wanted] = rows(frame.data)
        for start, end in runs(found.hints == 0):
            data[start * PAGE : end * PAGE] = ZEROS[: (end - start) * PAGE]
        return data

    def _pull_whole(self, files: PageFiles, chunk: int) -> None:
        """Fetch the whole of a chunk that failed its hash.

        A hint, a base or the source was wrong. So this trusts no hint, and has the source check its own copy.
        """
        self._connection.ask(Request(Ask.CHUNK, chunk, compress=True))
        data = memoryview(self._connection.receive(self._pages.pages_in(chunk) * PAGE, exact=True).data)
        if not self._partial.accept(files, chunk, data, hints_of(data)):
            raise PeerError(f"what it sent for {self._pages.describe(chunk)} does not match the manifest")
