"""Reads, writes and lists an actor's files, as the actor's user."""

import asyncio
import errno
import os
import posixpath
from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from urllib.parse import quote

from unpin.api.console import Channel, Exec, File, FileOperation
from unpin.client import entries, local
from unpin.client.calls import Call, alongside, calling
from unpin.client.entries import CHUNK_BYTES, Entry, Event, Parser
from unpin.client.errors import Interrupted, UnpinError
from unpin.client.local import Copied
from unpin.client.processes import as_bytes
from unpin.client.reference import Reference
from unpin.threads import to_the_end

type Path = str | os.PathLike[str]
type OnProgress = Callable[[Copied], object]
type Take = Callable[[Iterable[Event]], Awaitable[None]]
type Feed = Callable[[Call], Awaitable[None]]

MAX_READ_BYTES = 256 << 20
_TRIES = 3  # each operation can be repeated, and a checkpoint or a move interrupts it


async def _again_if_interrupted[T](operation: Callable[[], Awaitable[T]]) -> T:
    for _ in range(_TRIES - 1):
        with suppress(Interrupted):
            return await operation()
    return await operation()


def _error_of(actor: str, exit_code: int, errors: bytes) -> Exception:
    match os.fsdecode(errors).split("\n", 2):
        case [name, cause, path] if name.isupper():
            return OSError(getattr(errno, name, errno.EIO), cause, path)
    return UnpinError(
        f"{actor}: the file operation ended with {exit_code}; the actor may have run out of memory"
    )


class AsyncFiles:
    """An actor's files. A relative path starts from the actor's working directory."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference

    async def read(self, path: Path, *, max_bytes: int = MAX_READ_BYTES) -> bytes:
        """Return a file's content. `download` takes a file of any size."""

        async def attempt() -> bytes:
            content = bytearray()

            async def take(events: Iterable[Event]) -> None:
                for event in events:
                    content.extend(event if isinstance(event, bytes) else b"")
                    if (event.size if isinstance(event, Entry) else len(content)) > max_bytes:
                        cause = f"Has more than {max_bytes:,} bytes: raise max_bytes, or download it"
                        raise OSError(errno.EFBIG, cause, os.fspath(path))

            await self._operate(FileOperation.READ, path, take=take)
            return bytes(content)

        return await _again_if_interrupted(attempt)

    async def read_text(self, path: Path, *, encoding: str = "utf-8") -> str:
        return (await self.read(path)).decode(encoding)

    async def write(self, path: Path, content: bytes | str, *, mode: int | None = None) -> None:
        """Make or replace a file, whole or not at all. Missing directories are made too."""
        data = as_bytes(content)

        async def feed(call: Call) -> None:
            await call.send(entries.header("file", mode=entries.ANY_MODE if mode is None else mode))
            for start in range(0, len(data), CHUNK_BYTES):
                await call.send(entries.chunk(data[start : start + CHUNK_BYTES]))
            await call.send(entries.chunk(b""))

        await _again_if_interrupted(lambda: self._operate(FileOperation.WRITE, path, feed=feed))

    async def mkdir(self, path: Path) -> None:
        """Make a directory and its parents, unless they are there."""
        stream = entries.header("directory") + entries.UP
        await _again_if_interrupted(
            lambda: self._operate(FileOperation.WRITE, path, feed=lambda call: call.send(stream))
        )

    async def remove(self, path: Path, *, recursive: bool = False) -> None:
        """Remove a file, a link or an empty directory. With `recursive`, a directory need not be empty."""
        await self._operate(FileOperation.REMOVE_TREE if recursive else FileOperation.REMOVE, path)

    async def stat(self, path: Path) -> Entry:
        """Describe what a path leads to."""
        [entry] = await self._entries(FileOperation.STAT, path)
        return replace(entry, name=posixpath.basename(os.fspath(path).rstrip("/")))

    async def exists(self, path: Path) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError):
            return bool(await self.stat(path))
        return False

    async def upload(
        self, local_path: Path, path: Path, *, on_progress: OnProgress = lambda _: None
    ) -> Copied:
        """Copy a local file or directory to `path`. A directory that is there already is added to."""
        source = os.fspath(local_path)

        async def attempt() -> Copied:
            copied = Copied(await asyncio.to_thread(local.measure, source))

            async def feed(call: Call) -> None:
                with closing(local.pack(source, copied)) as pieces:
                    while piece := await to_the_end(asyncio.to_thread(next, pieces, b"")):
                        await call.send(piece)
                        on_progress(copied)

            await self._operate(FileOperation.WRITE, path, feed=feed)
            return copied

        return await _again_if_interrupted(attempt)

    async def download(
        self, path: Path, local_path: Path, *, on_progress: OnProgress = lambda _: None
    ) -> Copied:
        """Copy a file or a directory to `local_path`, and write nothing outside that."""

        async def attempt() -> Copied:
            copied = Copied()
            with closing(local.Unpacker(os.fspath(local_path), copied)) as unpacker:

                def unpack(events: Iterable[Event]) -> None:
                    for event in events:
                        unpacker.take(event)

                async def take(events: Iterable[Event]) -> None:
                    await to_the_end(asyncio.to_thread(unpack, events))
                    on_progress(copied)

                await self._operate(FileOperation.READ_TREE, path, take=take)
                if not unpacker.is_whole:
                    raise entries.malformed()
            return copied

        return await _again_if_interrupted(attempt)

    async def _entries(self, operation: FileOperation, path: Path) -> list[Entry]:
        async def attempt() -> list[Entry]:
            found: list[Entry] = []

            async def take(events: Iterable[Event]) -> None:
                found.extend(event for event in events if isinstance(event, Entry))

            await self._operate(operation, path, take=take)
            return sorted(found, key=lambda entry: entry.name)

        return await _again_if_interrupted(attempt)

    async def _operate(
        self, operation: FileOperation, path: Path, *, take: Take | None = None, feed: Feed | None = None
    ) -> None:
        """Run one operation. `feed` sends its input, and `take` gets its output."""
        if b"\0" in (name := os.fsencode(path)):
            raise ValueError("a path cannot have a NUL in it")
        parser = Parser(has_content=operation in (FileOperation.READ, FileOperation.READ_TREE))

        async def give(call: Call) -> None:
            if feed:
                await feed(call)

        async def hand_on(batch: Iterable[bytes]) -> None:
            if take:
                await take(chain.from_iterable(map(parser.feed, batch)))

        async def follow(call: Call) -> None:
            errors, batch, size = b"", [], 0
            while message := await call.receive():
                if message[0] == Channel.STDERR:
                    errors += message[1]
                    continue
                batch.append(message[1])
                if (size := size + len(message[1])) >= local.BATCH_BYTES:
                    await hand_on(batch)
                    batch, size = [], 0
            await hand_on(batch)
            if exit_code := call.exit_code():
                raise _error_of(self._reference.name, exit_code, errors)

        asked = Exec(file=File(operation=operation, path=quote(name)), stdin=feed is not None)
        async with calling(self._reference, asked) as call:
            await alongside(follow(call), give(call))

    async def list(self, path: Path = ".") -> list[Entry]:
        """Return the entries of a directory, by name. Links among them are not followed."""
        return await self._entries(FileOperation.LIST, path)
