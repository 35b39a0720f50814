"""Operations on a launched run. Each runs in a process of its own."""

import os
import select
import shutil
import signal
from contextlib import suppress
from pathlib import Path

from unpin.sandbox import cgroups, files, freezer, labels, linux, namespaces
from unpin.sandbox import idle as idle_process
from unpin.sandbox.command import expand
from unpin.sandbox.engine import ExecResult, Run, SandboxError
from unpin.sandbox.linux import Flag
from unpin.sandbox.namespaces import Foreign, Namespaces
from unpin.sandbox.node import NodePaths
from unpin.sandbox.process import Process
from unpin.sandbox.records import RunRecord
from unpin.sandbox.worker import actors_among, cgroups_of

OUTPUT_LIMIT = 10 << 10
CALLER = 0  # in an operation's process, this descriptor becomes readable when the caller gives up
_GRACE_SECONDS = 5


def init_of(home: Path) -> Process | None:
    record = RunRecord.read(home)
    return Process.find(record.init) if record else None


def find(home: Path) -> Run | None:
    with suppress(FileNotFoundError), linux.locked(home):  # a launch may outlive the agent that began it
        if (record := RunRecord.read(home)) and record.init:
            if not record.released and (init := Process.find(record.init)) and init.stopped():
                init.continue_family()  # an agent of the first release holds a restored actor with SIGSTOP
            return record.run(home)
    return None


def thaw(paths: NodePaths, home: Path) -> None:
    with suppress(FileNotFoundError), linux.locked(home):
        if init := init_of(home):
            freezer.thaw(init, paths)


def kill(paths: NodePaths, home: Path) -> None:
    if not (record := RunRecord.read(home)):
        return
    init = Process.find(record.init)
    if not record.init and (idle := Process.find(record.worker)):  # its launch was cut short
        init = actors_among(idle.children()).get(record.run_id)
    if init:
        freezer.kill(init, paths)


def evict(paths: NodePaths, home: Path, verdict: str) -> None:
    with suppress(FileNotFoundError), linux.locked(home):
        if init_of(home):
            with suppress(OSError):  # the disk is full, and only this agent will know why
                (home / "verdict").write_text(verdict)
            kill(paths, home)


def discard(paths: NodePaths, home: Path) -> None:
    with suppress(FileNotFoundError), linux.locked(home):
        kill(paths, home)
        files.remove(home)


def _runnable_init(paths: NodePaths, home: Path, context: str) -> Path:
    """The agent's init or, where SELinux keeps the worker from that, a copy in this process's own mounts."""
    if not context:
        return paths.init
    linux.mount("tmpfs", home / "stage", Flag.NONE, labels.mount_options("mode=755", context))
    return Path(shutil.copy(paths.init, home / "stage" / paths.init.name))


def _begin(paths: NodePaths, home: Path, argv: list[str], streams: list[int], *, probe: bool) -> Process:
    """Start a command inside the run. The result is its parent, which kills it on SIGTERM."""
    with suppress(FileNotFoundError), linux.locked(home):  # an earlier agent's checkpoint may be under way
        record = RunRecord.read(home)
        if record and (init := Process.find(record.init)) and (idle := Process.find(record.worker)):
            if freezer.Freezer.holding(init, paths):
                raise SandboxError("the actor is being checkpointed")
            return _join(paths, home, record, init, idle, argv, streams, probe=probe)
    raise SandboxError("the actor has ended")


def _join(
    paths: NodePaths,
    home: Path,
    record: RunRecord,
    init: Process,
    idle: Process,
    argv: list[str],
    streams: list[int],
    *,
    probe: bool,
) -> Process:
    try:
        inside = Namespaces(init, *namespaces.ALL)
    except Foreign as namespace:
        raise SandboxError(f"the actor's init has moved to {namespace}") from None
    context = labels.file_context(inside.mounts["/"]) if labels.node_module() == labels.SELINUX else ""
    places = cgroups_of(init, paths)
    environment = idle_process.environment(idle) | {"HOSTNAME": record.actor}
    if os.isatty(streams[0]):
        environment.setdefault("TERM", "xterm")
    command = expand(argv, environment) if probe else argv
    cwd = idle_process.working_directory(idle)
    for fd in streams[probe:]:  # or /dev/stdout could not be opened; a probe's input is /dev/null
        os.fchown(fd, record.confinement.uid, -1)

    def join() -> None:
        # Only the static init, from a read-only mount, forks into the actor's sight: never this process.
        linux.private_mounts()
        linux.bind(_runnable_init(paths, home, context), paths.init, Flag.RDONLY)
        linux.hand_over(streams)
        program = os.open(paths.init, os.O_PATH)
        confine = record.confinement.prepare()
        inside.enter()
        confine()
        os.chdir(cwd)
        os.execve(program, ["unpin-init", "exec", *command], environment)

    with linux.deadline(paths.patience, SandboxError("the command did not start in the actor's cgroups")):
        return Process(cgroups.spawn(places, join))


def _end(parent: Process) -> None:
    """The parent waits for the command, whose end an actor that traces it can keep to itself."""
    parent.send(signal.SIGTERM)
    if not parent.ended(_GRACE_SECONDS):
        parent.send(signal.SIGKILL)


def attach(paths: NodePaths, home: Path, argv: list[str], *streams: int) -> int:
    parent = _begin(paths, home, argv, list(streams), probe=False)
    if CALLER in select.select([parent.fd, CALLER], [], [])[0]:
        _end(parent)
    status = linux.exit_status(parent.pid)
    if init := init_of(home):
        _kill_holders(init, streams)
    return status if status >= 0 else 128 - status


def _kill_holders(init: Process, streams: tuple[int, ...]) -> None:
    """A shell's background jobs outlive it, and CRIU cannot dump one whose terminal leads outside."""
    ours = [os.fstat(fd) for fd in streams]
    for process in init.family():
        with suppress(ProcessLookupError, FileNotFoundError):
            if os.getsid(process.pid) != init.pid and any(
                os.path.samestat(held, file) for held in process.open_files() for file in ours
            ):
                process.kill()


def execute(paths: NodePaths, home: Path, argv: list[str]) -> ExecResult:
    reader, writer = os.pipe()
    parent = _begin(paths, home, argv, [os.open(os.devnull, os.O_RDONLY), writer, writer], probe=True)
    os.close(writer)
    output, watched = b"", [reader, parent.fd, CALLER]
    while True:
        ready = select.select(watched, [], [])[0]
        if CALLER in ready:
            _end(parent)
            break
        if reader not in ready:
            break
        if not (text := os.read(reader, 1 << 16)):
            watched.remove(reader)
        output = (output + text)[:OUTPUT_LIMIT]
    return ExecResult(linux.exit_status(parent.pid), output.decode(errors="replace"))
