"""What the agent needs from a checkpoint engine.

The real one is `unpin.sandbox.criu.engine.CriuEngine()`, an async context manager:

    async with CriuEngine() as engine:
        await engine.self_test(scratch)

No method blocks the event loop. The caller does one of start, restore, checkpoint, thaw, kill and
discard at a time for each run, and lets it finish; the other methods may overlap with anything.
Runs outlive the engine and the agent.
"""

import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:  # keeps pydantic out of the fork server
    from unpin.api.agent import Machine

DEFAULT_STORAGE_LIMIT = 10 * 2**30
CHUNK = 2**20  # the bytes that one hash of a manifest covers


class SandboxError(Exception):
    """An operation failed. The text names the cause, and is fit for a status message."""


class WorkerUnusable(SandboxError):
    """The container is gone or its slot is taken. Nothing ran, and another worker may do."""


class WorkerRefused(WorkerUnusable):
    """The container is not as unpin made it, so the worker must be replaced."""


class LaunchFailed(SandboxError):
    """The start or restore failed for a reason that another worker of the pool would share."""


class CopyDamaged(LaunchFailed):
    """A page that a lazy restore needs before the actor runs is wrong, or did not arrive. Nothing ran."""


class CheckpointFailed(SandboxError):
    """There is no snapshot. The actor runs on, unless it ended by itself."""


class NoRoom(CheckpointFailed):
    """The checkpoint failed because a disk is full."""


class FilesDamaged(CheckpointFailed):
    """Writes to the run's layer have been lost, so no later try will do better."""


@dataclass(frozen=True)
class Gate:
    """Who may connect to a worker's actors, besides the containers of its own pod."""

    callers: tuple[str, ...]  # IP addresses
    open_ports: tuple[int, ...] = ()  # the sidecars', which anyone may call


@dataclass(frozen=True)
class Launch:
    """A run to start or restore."""

    run_id: str
    actor: str  # its host name
    container_id: str  # as in a pod's status, with or without "containerd://"
    slot: int
    argv: tuple[str, ...]  # command and args, with $(VAR) unexpanded; a restore ignores it
    home: Path  # the run's own, made by the engine; on the node's disk and not on overlayfs
    port: int | None = None  # the actor's first port
    slots: int = 1  # how many actors share the worker
    memory_limit: int | None = (
        None  # bytes, in a shared worker; if None, an equal share of the worker's limit
    )
    storage_limit: int = DEFAULT_STORAGE_LIMIT  # bytes of this actor's files; a write past it fails
    idle_digest: str = ""  # the start of the SHA-256, in hex, of the worker's PID 1; if empty, any program
    files: Path | None = None  # a checked snapshot, whose files a start begins with
    other_ports: tuple[int, ...] = ()  # the TCP ports that are declared after `port`
    gate: Gate | None = None  # if None, anyone may connect to the actor
    env: dict[str, str] = field(default_factory=dict, repr=False)  # over the worker's; a restore ignores it


@dataclass(frozen=True)
class Run:
    """A launched run, whether its process is still alive or not."""

    run_id: str
    home: Path
    port: int | None  # where Launch.port is reached on the pod's IP
    timings: dict[str, float] = field(
        default_factory=dict, compare=False
    )  # seconds for each step of the launch

    @property
    def log(self) -> Path:
        """The latest output, at most 1 MiB. All of it also goes to the worker container's log."""
        return self.home / "log"


@dataclass(frozen=True)
class Unchecked:
    """The chunks of one file that the caller has not checked. They follow each other."""

    start: int  # in the file
    first: int  # the number of the first in the whole snapshot
    hashes: bytes  # BLAKE3, of each


@dataclass(frozen=True)
class LazySnapshot:
    """A snapshot that is checked except for some of its memory, which the engine checks as it loads."""

    places: tuple[Path, ...]  # it is in one of them. A repair or a transfer may put another copy in any
    inode: (
        int  # of the directory that was checked. The caller keeps that open, so that no other gets the number
    )
    unchecked: dict[str, Unchecked]  # by the file's path in the snapshot
    is_arriving: bool = False  # if not, a wrong chunk is damage


@dataclass(frozen=True)
class Loading:
    """How far the memory of a lazily restored run is in."""

    bytes_left: int
    is_waiting: bool = False  # for a chunk that is damaged or has not arrived
    urgent: tuple[int, ...] = ()  # the chunks that the actor needs now
    failure: str = ""  # why it is over


@dataclass(frozen=True)
class Reuse:
    """How a snapshot may share pages with an earlier one."""

    base: Path | None  # the files of a copy or a draft, unchecked. They may vanish at any time
    least_bytes: int  # less memory than this, or a smaller layer, is written whole


type Unconfirmed = dict[str, list[tuple[int, int]]]
"""For each file that is a hard link to the base's, by its path: the starts and ends of the bytes that were not found
to equal the actor's. They are in order, and are whole pages. The snapshot does not use them, and they may be damaged.
"""


@dataclass(frozen=True)
class Ending:
    worker_lost: bool  # the container or the node went down under the actor
    status: int | None  # the exit status, or minus the signal; None if unknown
    message: str  # says all of it, with the tail of the output
    has_files: bool = True  # False if it was ended because they are damaged or over their limit


@dataclass(frozen=True)
class ExecResult:
    status: int  # 127 if the command could not be run
    output: str  # the start of stdout and stderr


class Session(Protocol):
    """An interactive command inside a run.

    The descriptors are non-blocking and belong to the session, which closes them. With a terminal all
    output comes from `stdout`, the pty's master, where a read fails with EIO in place of the end of file.
    """

    @property
    def stdin(self) -> int: ...

    @property
    def stdout(self) -> int: ...

    @property
    def stderr(self) -> int | None:
        """None with a terminal."""

    def close_stdin(self) -> None:
        """Give the command the end of its input. On a terminal, that is Ctrl-D."""

    def resize(self, rows: int, columns: int) -> None:
        """Does nothing without a terminal."""

    async def wait(self) -> int:
        """The exit status, or 128 plus the signal. It can be cancelled and repeated."""

    async def close(self) -> None:
        """Kill the command if it still runs, and close the descriptors. Always call it."""


class Engine(Protocol):
    async def self_test(self, scratch: Path) -> None:
        """Start, checkpoint and restore an actor in a confined worker, or raise SandboxError with the cause.

        `scratch` is a directory like a run's home, which the engine makes and removes.
        """

    def machine(self) -> "Machine":
        """This node's processor."""

    async def start(self, launch: Launch) -> Run:
        """Return once the command has been executed. One that then exits at once shows in `wait`.

        Raises WorkerUnusable, such as WorkerRefused, or LaunchFailed, and then leaves no process.
        """

    async def restore(
        self, launch: Launch, snapshot: Awaitable[Path], before_running: Callable[[], Awaitable[None]]
    ) -> Run:
        """Resume from a directory that `checkpoint` filled. Raises as `start` does, or as the last two do.

        The worker is made ready while the caller checks the directory, and `snapshot` is always awaited.
        `before_running` is called after it, and none of the actor's code runs until that has returned.
        The directory is only read, and is not needed after the return.
        """

    async def footprint(self, run: Run) -> int:
        """About the bytes that a checkpoint would write: memory, shared memory and the writable layer.

        It is cheap while `wait` runs, whose last measurement of the last two it uses.
        """

    async def checkpoint(self, run: Run, into: Path) -> None:
        """Write the actor's whole state to `into`, missing or empty, and leave the actor frozen.

        The snapshot has been restored on trial. Nothing is synced to disk: the caller seals the directory, then
        calls `kill` or `thaw`. It may hold untrusted files of every type, with owners, hard links and extended
        attributes that all matter.
        Until then, however long it is and whether or not the agent lives, none of the actor's code runs.
        Raises CheckpointFailed, and then leaves the actor running and `into` removed. That is NoRoom if
        the disk of `into` is full. The home's disk needs no room, for `thaw`, `kill` and `discard` either.
        """

    async def save_files(self, home: Path, into: Path) -> None:
        """Write only a run's files to `into`, for `Launch.files`. The run goes on, or may have ended.

        Raises as `checkpoint` does. Do not call it for a run from before the node's last boot.
        """

    async def thaw(self, run: Run) -> None:
        """Let an actor go on after a checkpoint, even an interrupted one. Harmless at any other time."""

    async def kill(self, run: Run) -> None:
        """Return once all of the run's processes are dead. Raises SandboxError if they will not die."""

    async def discard(self, home: Path) -> None:
        """Kill whatever still runs from this home, and remove it. It may be missing or half made."""

    async def find(self, home: Path) -> Run | None:
        """The run that an earlier agent launched here, or None if the actor's code never ran.

        If the run has ended since, `wait` returns at once. A caller that finds a run in the middle of
        a pause, with no sealed snapshot, calls `thaw`.
        """

    async def alive(self, run: Run) -> bool:
        """Whether the process exists, frozen or not."""

    async def wait(self, run: Run) -> Ending:
        """Return when the run has ended, also by `kill`. It can be cancelled and repeated.

        Meanwhile it looks after the run's layer, and ends a run that has lost writes or is over its limit.
        """

    async def execute(self, run: Run, argv: Sequence[str], timeout: float) -> ExecResult:
        """Run a command inside the run, confined as the actor is, with $(VAR) expanded.

        Raises TimeoutError after killing it, or SandboxError if the run has ended or is being
        checkpointed. A checkpoint kills commands that are under way.
        """

    async def attach(self, run: Run, argv: Sequence[str], *, tty: bool) -> Session:
        """Start an interactive command inside the run, confined as the actor is. `argv` is not expanded.

        One that cannot be run says why on its stderr, and ends with 127. A checkpoint kills it.
        Raises SandboxError if the run has ended or is being checkpointed.
        """

    def follow(self, run: Run) -> AsyncIterator[bytes]:
        """The run's log from its start and then as it grows and rotates, until the run has ended."""

    async def connect(self, run: Run, port: int, host: str | None = None) -> socket.socket:
        """A connected, non-blocking TCP socket, made inside the run's network namespace.

        `host` is an IP address; the default is the one at which the actor's callers arrive. Raises
        OSError as connect does, also if the run has ended. The caller sets the time limit.
        """


@runtime_checkable
class LazyEngine(Protocol):
    """What an `Engine` has besides, if it can let an actor run before its memory is in."""

    def lazy_files(self) -> str | None:
        """A glob for the files of a snapshot that it can check itself, or None if this node cannot load lazily."""

    async def restore_lazily(
        self, launch: Launch, snapshot: Awaitable[LazySnapshot], before_running: Callable[[], Awaitable[None]]
    ) -> Run:
        """Do as `Engine.restore` does, and go on loading after the return, whether or not the agent lives.

        The actor never sees a page that has not been checked. It waits for one that is wrong, and is ended if no
        place has the right one for too long. A checkpoint waits for the last page.
        Also raises CopyDamaged. After any other LaunchFailed, `restore` may still succeed.
        """

    async def loading(self, home: Path) -> Loading | None:
        """How far the load is, from the start of the restore on. None before that, and once all is in."""


@runtime_checkable
class IncrementalEngine(Protocol):
    """What an `Engine` has besides, if a snapshot can share files with an earlier one.

    The files that can be shared are in the directory `data`, which sorts before all else in a snapshot. Each is a
    whole number of chunks long, keeps its name in every snapshot that has it, and is never written again.
    """

    async def checkpoint_changes(self, run: Run, into: Path, reuse: Reuse) -> Unconfirmed:
        """Do as `Engine.checkpoint` does, but write only the pages that the base lacks."""

    async def draft(self, run: Run, into: Path, reuse: Reuse) -> Unconfirmed:
        """Write a base for a later call to `into`, while the actor runs on. It can never be restored.

        It may overlap with anything, and can be cancelled: the caller then removes `into`. It waits for the last
        page of a lazy restore. Raises CheckpointFailed, or NoRoom.
        """


@runtime_checkable
class NetworkEngine(Protocol):
    """What an `Engine` has besides, if it can change a worker's network under the actors that run there."""

    async def renew_network(self, launch: Launch, /) -> None:
        """Give the launch's worker the ports and the gate that the launch itself would. Connections go on.

        Raises SandboxError, which is WorkerUnusable if the container is gone.
        """


@runtime_checkable
class ListeningEngine(Protocol):
    """What an `Engine` has besides, if it can tell where an actor listens."""

    async def listeners(self, run: Run) -> set[tuple[str, int]]:
        """The addresses and TCP ports on which the run's own processes listen. Raises OSError if it has ended."""
