"""A fake engine whose snapshots share files. As the real one does, it trusts no page of a base unread."""

import json
import os
import uuid
from contextlib import suppress

from tests.support.agents import FakeEngine
from unpin.sandbox.engine import CHUNK

PAGE = 4096
MEMORY_FILES = "[di]*/pages-*.img"


def pages_in(content):
    return [content[at : at + PAGE] for at in range(0, len(content), PAGE)]


def write_memory(into, memory, base=None):
    """Link the base's files that have any of these pages, write the rest, and return what is unconfirmed."""
    (into / "data").mkdir()
    wanted, places, unconfirmed = set(pages_in(memory)) - {bytes(PAGE)}, {}, {}
    for file in sorted(base.glob("data/pages-*")) if base else ():
        name = f"data/{file.name}"
        with suppress(FileNotFoundError):
            pages = pages_in(file.read_bytes())
            if found := {page: (name, n * PAGE) for n, page in enumerate(pages) if page in wanted}:
                os.link(file, into / name)
                places |= found
                unused = (n for n, page in enumerate(pages) if page not in found)
                unconfirmed[name] = _joined(unused)
    if new := [page for page in dict.fromkeys(pages_in(memory)) if page in wanted and page not in places]:
        name = f"data/pages-{uuid.uuid4().hex}.img"
        (into / name).write_bytes(b"".join(new))
        os.truncate(into / name, -(-len(new) * PAGE // CHUNK) * CHUNK)
        places |= {page: (name, n * PAGE) for n, page in enumerate(new)}
    (into / "map.json").write_text(json.dumps([places.get(page) for page in pages_in(memory)]))
    return unconfirmed


def read_memory(directory):
    files = {f"data/{file.name}": file.read_bytes() for file in directory.glob("data/pages-*")}
    places = json.loads((directory / "map.json").read_text())
    return b"".join(files[each[0]][each[1] : each[1] + PAGE] if each else bytes(PAGE) for each in places)


def changed(memory, *pages):
    """Return the memory with other bytes in these pages."""
    content = bytearray(memory)
    for page in pages:
        content[page * PAGE : (page + 1) * PAGE] = os.urandom(PAGE)
    return bytes(content)


def _joined(pages):
    spans = []
    for page in pages:
        start = spans.pop()[0] if spans and spans[-1][1] == page * PAGE else page * PAGE
        spans.append((start, (page + 1) * PAGE))
    return spans


class IncrementalFake(FakeEngine):
    def __init__(self):
        super().__init__()
        self.bases = []  # the name of each call's

    async def checkpoint_changes(self, run, into, reuse):
        self.processes[run.run_id].frozen = True
        return await self._write("checkpoint_changes", run, into, reuse)

    async def draft(self, run, into, reuse):
        return await self._write("draft", run, into, reuse)

    async def restore(self, launch, snapshot, before_running):
        directory = await snapshot
        await before_running()
        return await self._launch("restore", launch, read_memory(directory))

    async def _write(self, step, run, into, reuse):
        self.bases.append(reuse.base and reuse.base.parent.name.partition(".")[2])
        await self._step(step)
        unconfirmed = write_memory(into, self.processes[run.run_id].memory, reuse.base)
        await self._step(f"after {step}")
        return unconfirmed
