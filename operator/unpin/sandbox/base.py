"""Runs actors inside worker containers, whatever tool checkpoints them."""

import asyncio
import os
import pickle
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from unpin.api.agent import Machine
from unpin.sandbox import machine
from unpin.sandbox.calls import CallSession
from unpin.sandbox.changes import maps
from unpin.sandbox.engine import (
    DEFAULT_STORAGE_LIMIT,
    CheckpointFailed,
    Ending,
    ExecResult,
    FilesDamaged,
    Launch,
    LaunchFailed,
    LazySnapshot,
    Loading,
    Reuse,
    Run,
    SandboxError,
    Session,
    Unconfirmed,
)
from unpin.sandbox.forkserver.client import ForkServer
from unpin.sandbox.forkserver.server import Descriptor
from unpin.sandbox.layer import layer
from unpin.sandbox.linux import files, userfaultfd
from unpin.sandbox.linux.process import Identity, Process
from unpin.sandbox.paths import NodePaths
from unpin.sandbox.run import (
    checkpoint,
    commands,
    draft,
    ending,
    launch,
    lifecycle,
    listeners,
    loading,
    log,
    restore,
)
from unpin.sandbox.run.checkpointer import Checkpointer, IncrementalCheckpointer, LazyCheckpointer
from unpin.sandbox.run.connect import socket_inside
from unpin.sandbox.run.records import RunRecord
from unpin.sandbox.run.session import CommandSession, Streams
from unpin.sandbox.selftest import round_trip
from unpin.sandbox.usage import memory, processor, storage
from unpin.sandbox.usage.meters import Meters
from unpin.threads import cancel_once, to_the_end

_KNOWN_WORKERS = 1024
_FOLLOW_SECONDS = 0.1
_FOOTPRINT_SECONDS = 5
_TEND_SECONDS = 1
_LOADED_POLL_SECONDS = 0.02


def _storage_limit(home: Path) -> int:
    return record.storage_limit if (record := RunRecord.read(home)) else DEFAULT_STORAGE_LIMIT


class BaseEngine:
    """Implements `Engine` and the protocols beside it, which document the methods, around a checkpoint tool."""

    def __init__(self, paths: NodePaths, checkpointer: Checkpointer) -> None:
        self._paths, self._checkpointer = paths, checkpointer
        self._filter = checkpointer.seccomp_filter
        operations = (checkpoint, commands, draft, launch, lifecycle, restore, round_trip)
        self._server = ForkServer(
            [*(module.__name__ for module in operations), type(checkpointer).__module__]
        )
        self._machine = machine.describe(
            os.uname().machine, Path("/proc/cpuinfo").read_text(), machine.read_xsave(self._paths.xsave)
        ).but(snapshot_format=maps.FORMAT)
        self._workers: dict[str, Identity] = {}  # by container id, to save a search of /proc
        self._commands: dict[asyncio.Task[Any], Run] = {}
        self._stopped: set[Path] = set()  # the homes of runs in or after a checkpoint
        self._meters = Meters()
        self._has_userfaultfd = userfaultfd.is_available()
        self._kill_reasons: dict[Path, str] = {}  # by home, which may be on a disk too full to keep them

    async def __aenter__(self) -> Self:
        await self._server.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._meters.close()
        await self._server.stop()

    async def self_test(self, scratch: Path) -> None:
        # This also lets the tool fill its caches, such as CRIU's of kernel features, outside any worker's cgroup.
        await self._server.call(round_trip.self_test, self._paths, self._checkpointer, scratch)

    def machine(self) -> Machine:
        return self._machine

    async def start(self, launch: Launch) -> Run:
        return await self._launch(launch, None)

    async def restore(
        self, launch: Launch, snapshot: Awaitable[Path], before_running: Callable[[], Awaitable[None]]
    ) -> Run:
        return await self._restore(launch, snapshot, before_running)

    def lazy_files(self) -> str | None:
        if isinstance(self._checkpointer, LazyCheckpointer) and self._has_userfaultfd:
            return self._checkpointer.lazy_files
        return None

    async def restore_lazily(
        self, launch: Launch, snapshot: Awaitable[LazySnapshot], before_running: Callable[[], Awaitable[None]]
    ) -> Run:
        return await self._restore(launch, snapshot, before_running)

    async def loading(self, home: Path) -> Loading | None:
        return await asyncio.to_thread(loading.read, home)

    async def _restore(
        self,
        launch: Launch,
        snapshot: Awaitable[Path | LazySnapshot],
        before_running: Callable[[], Awaitable[None]],
    ) -> Run:
        reader, writer = os.pipe()
        launching = asyncio.create_task(self._launch(launch, Descriptor(reader)))
        launching.add_done_callback(lambda _: os.close(reader))

        def send(message: Path | LazySnapshot | bool) -> None:
            # If the pipe is broken, the launch has failed already.
            with suppress(BrokenPipeError), open(writer, "wb", closefd=False) as pipe:
                pickle.dump(message, pipe)

        try:
            if isinstance(found := await snapshot, Path):
                send(found)
            else:  # its hashes may be more than a pipe holds
                await to_the_end(asyncio.to_thread(send, found))
            await before_running()
            send(True)
        finally:
            os.close(writer)
            await asyncio.gather(launching, return_exceptions=True)
        return launching.result()

    async def _launch(self, request: Launch, pipe: Descriptor | None) -> Run:
        """Start an actor or, if there is a pipe, restore the snapshot that will be named on it."""
        known = self._workers.pop(request.container_id, None)
        record: RunRecord
        try:
            if pipe is not None:
                record = await self._server.call(
                    restore.restore, self._paths, self._checkpointer, request, known, pipe
                )
            else:
                record = await self._server.call(launch.start, self._paths, self._filter, request, known)
        except SandboxError as error:
            if type(error) is not SandboxError:
                raise
            await self.discard(request.home)  # the operation died before it could clean up
            raise LaunchFailed(str(error)) from None
        self._workers[request.container_id] = record.worker
        if len(self._workers) > _KNOWN_WORKERS:
            del self._workers[next(iter(self._workers))]
        return record.run(request.home)

    async def footprint(self, run: Run) -> int:
        if not (init := await asyncio.to_thread(lifecycle.init_of, run.home)):
            return 0
        unloaded = await self.loading(run.home)  # first, so that a page that comes meanwhile is not missed
        size = await asyncio.to_thread(memory.private_memory, init) + (unloaded.bytes_left if unloaded else 0)
        if not (reading := self._meters.last(run.home)) or reading.overdue:
            limit = await asyncio.to_thread(_storage_limit, run.home)
            # If it has just ended or is slow to measure, a guess will do: a dump that does not fit says so.
            with suppress(OSError, SandboxError, TimeoutError):
                measuring = self._meters.measure(run.home, init, limit)
                reading = await asyncio.wait_for(measuring, _FOOTPRINT_SECONDS)
        return size + (reading.files + reading.shared_memory if reading else 0)

    async def processor_seconds(self, run: Run) -> float:
        init = await asyncio.to_thread(lifecycle.init_of, run.home)
        return await asyncio.to_thread(processor.seconds_used, init) if init else 0.0

    async def checkpoint(self, run: Run, into: Path) -> None:
        await self._checkpoint(run, into, None)

    async def checkpoint_changes(self, run: Run, into: Path, reuse: Reuse) -> Unconfirmed:
        return await self._checkpoint(run, into, reuse)

    async def draft(self, run: Run, into: Path, reuse: Reuse) -> Unconfirmed:
        if not isinstance(self._checkpointer, IncrementalCheckpointer):
            raise CheckpointFailed(f"{self._checkpointer.name} cannot build on a draft")
        if failure := await self._until_loaded(run):
            raise CheckpointFailed(failure)
        try:
            return await self._server.call(draft.draft, self._paths, run.home, into, reuse)
        except CheckpointFailed:
            raise
        except SandboxError as error:  # the operation died before it could clean up
            await self._server.call(lifecycle.thaw_layer, run.home)
            raise CheckpointFailed(str(error)) from None

    async def _checkpoint(self, run: Run, into: Path, reuse: Reuse | None) -> Unconfirmed:
        await self._until_loaded(run)
        self._stopped.add(run.home)
        if tasks := [task for task, owner in self._commands.items() if owner == run]:
            for task in tasks:
                cancel_once(task)  # a second cancel would not wait for the command's end
            await asyncio.wait(tasks)
        try:
            return await self._server.call(
                checkpoint.checkpoint, self._paths, self._checkpointer, run.home, into, reuse
            )
        except CheckpointFailed:
            self._stopped.discard(run.home)
            raise
        except SandboxError as error:  # the operation died before it could clean up
            await self.thaw(run)
            await self._server.call(files.remove, into)
            raise CheckpointFailed(str(error)) from None

    async def save_files(self, home: Path, into: Path) -> None:
        try:
            await self._server.call(checkpoint.save_files, self._paths, home, into)
        except CheckpointFailed:
            raise
        except SandboxError as error:  # the operation died before it could clean up
            await self._server.call(lifecycle.thaw_layer, home)
            await self._server.call(files.remove, into)
            raise CheckpointFailed(str(error)) from None

    async def thaw(self, run: Run) -> None:
        await self._server.call(lifecycle.thaw, self._paths, run.home)
        self._stopped.discard(run.home)

    async def kill(self, run: Run) -> None:
        await self._server.call(lifecycle.kill, self._paths, run.home)
        self._stopped.discard(run.home)

    async def discard(self, home: Path) -> None:
        await self._server.call(lifecycle.discard, self._paths, home)
        self._stopped.discard(home)
        self._meters.forget(home)
        self._kill_reasons.pop(home, None)

    async def find(self, home: Path) -> Run | None:
        return await self._server.call(lifecycle.find, home)

    async def alive(self, run: Run) -> bool:
        return await asyncio.to_thread(lifecycle.init_of, run.home) is not None

    async def wait(self, run: Run) -> Ending:
        if init := await asyncio.to_thread(lifecycle.init_of, run.home):
            limit = await asyncio.to_thread(_storage_limit, run.home)
            loop, ended = asyncio.get_running_loop(), asyncio.Event()
            loop.add_reader(init.fd, ended.set)
            chores = (
                self._limit_storage(run, init, limit),
                self._tend_layer(run, limit),
                self._watch_load(run),
            )
            tasks = [asyncio.create_task(chore) for chore in chores]
            try:
                await ended.wait()
            finally:
                for task in tasks:
                    task.cancel()
                loop.remove_reader(init.fd)
        return await asyncio.to_thread(ending.explain, run, self._kill_reasons.get(run.home, ""))

    async def _limit_storage(self, run: Run, init: Process, limit: int) -> None:
        """Measure the run's files again and again, and end the run when they exceed its limit."""
        rest = storage.seconds_to_next_reading(limit)
        while True:
            await asyncio.sleep(rest)
            with suppress(OSError, SandboxError):  # it has just ended, or else the next reading may do better
                reading = await self._meters.measure(run.home, init, limit)
                used = reading.files
                rest = storage.seconds_to_next_reading(limit - used if reading.complete else 0, reading.took)
                if used > limit:
                    await self._evict(run, storage.excess(used, limit))

    async def _tend_layer(self, run: Run, limit: int) -> None:
        """Keep the run's image in step with the node's disk, and end the run if writes to it were lost."""
        while await asyncio.to_thread(layer.is_image, run.home):
            await asyncio.sleep(_TEND_SECONDS)
            with suppress(OSError, SandboxError):  # it has just ended
                try:
                    await self._meters.tend(run.home, limit)
                except FilesDamaged as damage:
                    await self._evict(run, str(damage))

    async def _until_loaded(self, run: Run) -> str:
        """Wait until the run's memory is in, or return why it never will be."""
        while (unloaded := await self.loading(run.home)) and not unloaded.failure:  # noqa: ASYNC110
            await asyncio.sleep(_LOADED_POLL_SECONDS)
        return unloaded.failure if unloaded else ""

    async def _watch_load(self, run: Run) -> None:
        """End a run whose loader and keeper have both been killed. It may have read zeros since."""
        if await self._until_loaded(run) == loading.ABANDONED:
            await self._evict(run, loading.ABANDONED)

    async def _evict(self, run: Run, kill_reason: str) -> None:
        if run.home not in self._stopped:
            self._kill_reasons[run.home] = kill_reason
            await self._server.call(lifecycle.evict, self._paths, run.home, kill_reason)

    def _refuse_if_stopped(self, run: Run) -> None:
        if run.home in self._stopped:
            raise SandboxError("the actor is being checkpointed")

    def _command[T](self, run: Run, call: Coroutine[None, None, T]) -> asyncio.Task[T]:
        """Run a command as a task that a checkpoint of the run will cancel."""
        task = asyncio.create_task(call)
        self._commands[task] = run
        task.add_done_callback(self._commands.pop)
        return task

    async def execute(self, run: Run, argv: Sequence[str], timeout: float) -> ExecResult:
        self._refuse_if_stopped(run)
        command = commands.Command(list(argv), self._filter)
        task = self._command(run, self._server.call(commands.execute, self._paths, run.home, command))
        try:
            if not (await asyncio.wait([task], timeout=timeout))[0]:
                raise TimeoutError(f"the command did not end within {timeout:g} s")
        finally:
            if task.cancel():
                await asyncio.wait([task])
        if task.cancelled():
            raise SandboxError("the actor is being checkpointed")
        return task.result()

    async def attach(self, run: Run, argv: Sequence[str], *, tty: bool) -> Session:
        return await self.call(run, argv, tty=tty, variables={}, directory="")

    async def call(
        self, run: Run, argv: Sequence[str], *, tty: bool, variables: Mapping[str, str], directory: str
    ) -> CallSession:
        if not argv:
            raise SandboxError("there is no command to run")
        command = commands.Command(list(argv), self._filter, tuple(variables.items()), directory)
        return await self._session(run, command, tty)

    async def operate_on_files(self, run: Run, operation: str, path: bytes) -> CallSession:
        directory = "/" if path.startswith(b"/") else ""  # the actor's own may have been removed
        command = commands.Command(
            [operation, os.fsdecode(path)], self._filter, (), directory, is_file_operation=True
        )
        return await self._session(run, command, tty=False)

    async def _session(self, run: Run, command: commands.Command, tty: bool) -> CallSession:
        if not await self.alive(run):
            raise SandboxError("the actor has ended")
        self._refuse_if_stopped(run)

        def begin(command: commands.Command, streams: Streams) -> asyncio.Task[int]:
            self._refuse_if_stopped(run)
            call = self._server.call(commands.attach, self._paths, run.home, command, *streams)
            return self._command(run, call)

        return CommandSession(run.home, command, tty, begin)

    async def follow(self, run: Run) -> AsyncIterator[bytes]:
        position, alive = 0, True
        while True:
            text, position = await asyncio.to_thread(log.read, run.home, position)
            if text:
                yield text
            elif not alive:
                return
            elif alive := await self.alive(run):
                await asyncio.sleep(_FOLLOW_SECONDS)

    async def connect(self, run: Run, port: int, host: str | None = None) -> socket.socket:
        connection, address = await asyncio.to_thread(socket_inside, run, host)
        try:
            await asyncio.get_running_loop().sock_connect(connection, (address, port))
        except BaseException:
            connection.close()
            raise
        return connection

    async def listeners(self, run: Run) -> set[tuple[str, int]]:
        return await asyncio.to_thread(listeners.find, run)

    async def renew_network(self, request: Launch, /) -> None:
        known = self._workers.get(request.container_id)
        await self._server.call(launch.renew_network, self._paths, request, known)
