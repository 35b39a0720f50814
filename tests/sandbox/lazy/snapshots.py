"""Lazy restores whose pages arrive only when the test lets them, so that a load stays half done."""

import asyncio
import os
import shutil
from pathlib import Path

from blake3 import blake3

from tests.sandbox.actors import eventually
from unpin.sandbox.engine import CHUNK, LazySnapshot, Unchecked

MIB = 1 << 20
_START = 3 * 4096  # a file's chunks do not begin where it does


class Held:
    """A copy of a snapshot that lacks its unchecked chunks. It gets those that the actor waits for."""

    def __init__(self, actor, whole):
        self.actor, self.whole = actor, whole
        self.path = whole.with_name(f"{whole.name}-{actor.run.run_id}")
        self.spare = self.path.with_name(f"{self.path.name}-spare")
        self.unchecked, self.chunks, self.given = {}, [], []
        self._feeding = None
        pages = sorted(whole.glob(actor.engine.lazy_files()))
        shutil.copytree(
            whole, self.path, copy_function=lambda source, to: Path(source) in pages or os.link(source, to)
        )
        for file in pages:
            self._hollow(str(file.relative_to(whole)), file.read_bytes())

    def _hollow(self, name, data):
        offsets = range(_START, len(data) - CHUNK + 1, CHUNK)
        if offsets:
            hashes = b"".join(blake3(data[at : at + CHUNK]).digest() for at in offsets)
            self.unchecked[name] = Unchecked(_START, len(self.chunks), hashes)
            self.chunks += [(name, at) for at in offsets]
        with (self.path / name).open("wb") as file:
            file.write(data[:_START])
            file.seek(rest := _START + len(offsets) * CHUNK)
            file.write(data[rest:])

    def give(self, chunk):
        name, at = self.chunks[chunk]
        with (self.whole / name).open("rb") as source, (self.path / name).open("r+b") as target:
            os.pwrite(target.fileno(), os.pread(source.fileno(), CHUNK, at), at)
        self.given.append(chunk)

    def give_all(self):
        self.stop_feeding()
        for chunk in set(range(len(self.chunks))).difference(self.given):
            self.give(chunk)

    def chunk_with(self, marker):
        """The first chunk that has these bytes."""
        content = {name: (self.whole / name).read_bytes() for name in self.unchecked}
        return next(n for n, (name, at) in enumerate(self.chunks) if marker in content[name][at : at + CHUNK])

    def damage(self, chunk):
        name, at = self.chunks[chunk]
        with (self.path / name).open("r+b") as file:
            os.pwrite(file.fileno(), b"damage", at + 5000)

    def stop_feeding(self):
        if self._feeding and not self._feeding.cancel() and not self._feeding.cancelled():
            self._feeding.result()

    async def resume(self, worker, *, is_arriving=True):
        engine, launch = self.actor.engine, self.actor.launch(worker)

        async def feed():
            while True:
                loading = await engine.loading(launch.home)
                for chunk in set(loading.urgent if loading else ()).difference(self.given):
                    self.give(chunk)
                await asyncio.sleep(0.002)

        if is_arriving:
            self._feeding = asyncio.create_task(feed())
        snapshot = LazySnapshot((self.path, self.spare), self.path.stat().st_ino, self.unchecked, is_arriving)
        self.actor.run = await engine.restore_lazily(
            launch, asyncio.sleep(0, snapshot), lambda: asyncio.sleep(0)
        )
        return self

    async def loading(self):
        return await self.actor.engine.loading(self.actor.run.home)

    async def until_given(self, chunk):
        async def is_given():
            return chunk in self.given

        await eventually(is_given)

    async def until_loaded(self):
        async def is_loaded():
            return await self.loading() is None

        await eventually(is_loaded)

    def processes(self):
        """The pids of the loader and its keeper, by name."""
        note, found = str(self.actor.run.home / "loading"), {}
        for proc in Path("/proc").glob("[0-9]*"):
            try:
                name = (proc / "comm").read_text().strip()
                if name.startswith("unpin-") and note in map(os.readlink, (proc / "fd").iterdir()):
                    found[name.removeprefix("unpin-")] = int(proc.name)
            except OSError:
                continue
        return found
