"""Implements `cp`, and the wake of `exec --wake`, with unpin.client."""

import os
import posixpath
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from unpin.api.actor import PausedActor, WantedState
from unpin.client.connection import Connection, Login
from unpin.client.errors import UnpinError
from unpin.client.files import AsyncFiles
from unpin.client.local import Copied
from unpin.client.reference import Reference
from unpin.client.waiting import WAIT_SECONDS
from unpin.core.conditions import counted, sized
from unpin.plugin.cluster import Cluster, url
from unpin.plugin.errors import Failure
from unpin.plugin.output import Progress, warn

_REMOTE = re.compile(r"(?:(?:pausedactor|actor)s?(?:\.unpin\.dev)?/)?([a-z0-9][-a-z0-9]*):(.*)", re.DOTALL)
_REDRAW_SECONDS, _LINE_SECONDS = 0.1, 5.0


@asynccontextmanager
async def _files_of(cluster: Cluster, actor: PausedActor, timeout: float) -> AsyncIterator[AsyncFiles]:
    connection = Connection(cluster.http, Login(str(url("")), cluster.namespace))
    try:
        yield AsyncFiles(Reference(connection, actor.metadata.name, actor.metadata.uid, timeout or None))
    except UnpinError as error:
        raise Failure(str(error)) from None
    except OSError as error:
        raise Failure(
            f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
        ) from None


async def wake(cluster: Cluster, name: str) -> None:
    """Wake an actor in state Auto, or say why it cannot run."""
    actor = await cluster.get(PausedActor, name)
    if actor.spec.state is WantedState.AUTO:
        async with _files_of(cluster, actor, WAIT_SECONDS) as files:
            await files.stat("/")


async def copy(cluster: Cluster, source: str, target: str, timeout: float) -> None:
    from_actor, to_actor = _REMOTE.fullmatch(source), _REMOTE.fullmatch(target)
    if not (remote := from_actor or to_actor) or (from_actor and to_actor):
        raise Failure(
            "exactly one of the two must be ACTOR:PATH. Write a local name that has a colon as ./NAME"
        )
    if not (source and target):
        raise Failure("the local path is empty")
    path = remote[2] or "."
    async with _files_of(cluster, await cluster.get(PausedActor, remote[1]), timeout) as files:
        with _Bar() as bar:
            if from_actor:
                into = target.endswith("/") or os.path.isdir(target)  # noqa: ASYNC240
                copied = await files.download(
                    path, _inside(target, path) if into else target, on_progress=bar.update
                )
            else:
                into = path.endswith("/") or await _is_directory(files, path)
                copied = await files.upload(
                    source, _inside(path, source) if into else path, on_progress=bar.update
                )
    for skipped in copied.skipped:
        warn(
            f"warning: skipped {skipped}: it is a pipe, a socket, a device, or a link that leads out of the copy"
        )
    if bar.is_live:
        warn(f"Copied {counted(copied.files, 'file')}, {sized(copied.done_bytes)}.")


def _inside(directory: str, source: str) -> str:
    """Return where a source goes in a directory. As with cp, `DIR/.` stands for what is in DIR."""
    name = posixpath.basename(source.rstrip("/"))
    return directory if name in ("", ".", "..") else posixpath.join(directory, name)


async def _is_directory(files: AsyncFiles, path: str) -> bool:
    with suppress(FileNotFoundError):
        return (await files.stat(path)).kind == "directory"
    return False


class _Bar(Progress):
    """A copy's progress. Away from a terminal it is a line every few seconds."""

    def __init__(self) -> None:
        super().__init__()
        self._began = time.monotonic()
        self._due = self._began + (0 if self.is_live else _LINE_SECONDS)

    def update(self, copied: Copied) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + (_REDRAW_SECONDS if self.is_live else _LINE_SECONDS)
            done, total = copied.done_bytes, max(copied.total_bytes, copied.done_bytes)
            rate = sized(int(done / (now - self._began)))
            self.show(f"{sized(done)} of {sized(total)}, {rate}/s", done / total if total else 1)
