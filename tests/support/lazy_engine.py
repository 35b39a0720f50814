"""A fake engine that restores lazily. The test says how far its load is."""

from pathlib import Path

from blake3 import blake3

from tests.support.agents import FakeEngine
from unpin.sandbox.engine import CHUNK, Loading


class LazyFake(FakeEngine):
    load = None

    def lazy_files(self):
        return "pages.img"

    async def restore_lazily(self, launch, snapshot, before_running):
        self.snapshot = await snapshot
        await before_running()
        self.load = Loading(CHUNK)
        return await self._launch("restore_lazily", launch, b"")

    async def loading(self, home):
        return self.load

    def has(self, chunk):
        part = self.snapshot.unchecked["pages.img"]
        start, place = (
            part.start + (chunk - part.first) * CHUNK,
            next(filter(Path.exists, self.snapshot.places)),
        )
        found = blake3((place / "pages.img").read_bytes()[start : start + CHUNK]).digest()
        return found == part.hashes[(chunk - part.first) * 32 :][:32]
