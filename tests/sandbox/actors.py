"""An actor as the tests drive it: through the engine, and through a small server that evaluates Python."""

import asyncio
import itertools
import json
import os
from pathlib import Path

from unpin.sandbox.engine import Launch, Reuse
from unpin.sandbox.layer import layer

PORT = 8080
SERVER = ("python", "-c", (Path(__file__).parent / "programs/server.py").read_text())
RESTLESS = ("python", "-c", (Path(__file__).parent / "programs/restless.py").read_text())
_numbers = itertools.count()
_mounts = {}


async def eventually(check):
    async with asyncio.timeout(20):
        while not (result := await check()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return result


async def output_of(*command):
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    return (await process.communicate())[0].decode()


def layer_of(home):
    """The files that a run has written. Once this has been asked, they can be read after its end too."""
    if home not in _mounts:
        with layer.in_use(home) as (_, mount):
            _mounts[home] = os.dup(mount)
    return Path(f"/proc/self/fd/{_mounts[home]}/upper")


def let_go_of_layers():
    while _mounts:
        os.close(_mounts.popitem()[1])


class Actor:
    def __init__(self, engine, directory, name="alice", **settings):
        self.engine, self.directory, self.name = engine, directory, name
        self.settings = {"slot": 0, "port": PORT} | settings  # fields of its next Launch
        self.incremental_from = int(os.environ.get("UNPIN_TEST_INCREMENTAL_FROM", "0"))
        self.base = None  # of its next snapshot

    def launch(self, worker, argv=()):
        run_id = f"run-{next(_numbers)}"
        container, home = f"containerd://{worker.id}", self.directory / run_id
        return Launch(run_id, self.name, container, argv=argv, home=home, **self.settings)

    async def start(self, worker, *argv):
        self.run = await self.engine.start(self.launch(worker, argv or SERVER))
        return self

    async def pause(self):
        snapshot = self.directory / f"snapshot-{next(_numbers)}"
        if self.incremental_from:
            await self._write(self.engine.checkpoint_changes, snapshot)
        else:
            await self.engine.checkpoint(self.run, snapshot)
        await self.engine.kill(self.run)
        await self.engine.discard(self.run.home)
        return snapshot

    async def draft(self):
        return await self._write(self.engine.draft, self.directory / f"draft-{next(_numbers)}")

    async def _write(self, method, into):
        self.unconfirmed = await method(self.run, into, Reuse(self.base, self.incremental_from))
        self.base = into
        return into

    async def resume(self, worker, snapshot):
        self.run = await self.engine.restore(
            self.launch(worker), asyncio.sleep(0, snapshot), lambda: asyncio.sleep(0)
        )

    async def move(self, worker):
        await self.resume(worker, await self.pause())

    async def request(self, text="", port=PORT):
        async def connect():
            assert await self.engine.alive(self.run), await self.engine.wait(self.run)
            try:
                return await self.engine.connect(self.run, port)
            except ConnectionRefusedError:
                return None

        reader, writer = await asyncio.open_connection(sock=await eventually(connect))
        writer.write(text.encode())
        writer.write_eof()
        try:
            return (await asyncio.wait_for(reader.read(), 20)).decode()
        finally:
            writer.close()

    async def ask(self, code):
        """Run statements in the actor; the value of the last line, or the name of its OSError."""
        return json.loads(await self.request(code))

    def ticks(self, home=None):
        """How far each of RESTLESS's processes has counted."""
        files = [layer_of(home or self.run.home) / "tmp" / name for name in ("parent", "child")]
        return [file.stat().st_size if file.exists() else 0 for file in files]

    async def keeps_ticking(self, more=20):
        before = self.ticks()

        async def ticked():
            assert await self.engine.alive(self.run), await self.engine.wait(self.run)
            return all(now >= then + more for now, then in zip(self.ticks(), before, strict=True))

        await eventually(ticked)

    async def logged(self, text):
        async def seen():
            return text in self.run.log.read_text()

        await eventually(seen)
