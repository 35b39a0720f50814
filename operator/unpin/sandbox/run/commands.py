"""Runs a command inside a run: a probe, or an interactive one. Each call needs a process of its own."""

import fcntl
import os
import select
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from unpin.sandbox.engine import ExecResult, SandboxError
from unpin.sandbox.linux import cgroups, forking, labels, mounting, namespaces, syscalls
from unpin.sandbox.linux.mounting import Flag
from unpin.sandbox.linux.namespaces import ForeignNamespace, Namespaces
from unpin.sandbox.linux.process import Process
from unpin.sandbox.paths import NodePaths
from unpin.sandbox.run import freezer, variables
from unpin.sandbox.run.lifecycle import init_of
from unpin.sandbox.run.records import RunRecord
from unpin.sandbox.worker import idle as idle_process
from unpin.sandbox.worker.container import cgroups_of

OUTPUT_LIMIT = 10 << 10
CALLER = 0  # in an operation's process, this descriptor becomes readable when the caller gives up
_GRACE_SECONDS = 5
_TIOCVHANGUP = 0x5437


class Command(NamedTuple):
    argv: list[str]
    engine_filter: bytes  # see `Checkpointer.seccomp_filter`
    variables: tuple[tuple[str, str], ...] = ()  # over the actor's own
    directory: str = ""  # where it starts, from the actor's working directory
    is_file_operation: bool = False  # then `argv` is for unpin-files


def _runnable(program: Path, home: Path, context: str) -> Path:
    """Return the agent's program or, where SELinux keeps the worker from that, a copy in this process's mounts."""
    if not context:
        return program
    mounting.mount("tmpfs", home / "stage", Flag.NONE, labels.mount_options("mode=755", context))
    return Path(shutil.copy(program, home / "stage" / program.name))


def _begin(paths: NodePaths, home: Path, command: Command, streams: list[int], *, probe: bool) -> Process:
    """Start a command inside the run, and return the command's parent, which kills it on SIGTERM."""
    with suppress(FileNotFoundError), syscalls.locked(home):  # an earlier agent's checkpoint may be under way
        record = RunRecord.read(home)
        if record and (init := Process.find(record.init)) and (idle := Process.find(record.worker)):
            if freezer.Freezer.find(init, paths):
                raise SandboxError("the actor is being checkpointed")
            return _join(paths, home, record, init, idle, command, streams, probe=probe)
    raise SandboxError("the actor has ended")


def _join(
    paths: NodePaths,
    home: Path,
    record: RunRecord,
    init: Process,
    idle: Process,
    command: Command,
    streams: list[int],
    *,
    probe: bool,
) -> Process:
    """Start the command's parent in the actor's cgroups and namespaces, confined as the actor is."""
    try:
        inside = Namespaces(init, *namespaces.ALL)
    except ForeignNamespace as namespace:
        raise SandboxError(f"the actor's init has moved to {namespace}") from None
    context = labels.file_context(inside.mounts["/"]) if labels.node_module() == labels.SELINUX else ""
    places = cgroups_of(init, paths)
    environment = idle_process.environment(idle) | {"HOSTNAME": record.actor} | variables.own(home)
    if os.isatty(streams[0]):
        environment.setdefault("TERM", "xterm")
    argv = variables.expand(command.argv, environment) if probe else command.argv
    cwd = os.path.join(idle_process.working_directory(idle), command.directory)
    if command.is_file_operation:
        source, words, environment = paths.files, argv, {}
    else:
        source, words = paths.init, ["probe" if probe else "exec", *argv]
        environment.update(command.variables)
    for fd in streams[probe:3]:  # or /dev/stdout could not be opened; a probe's input is /dev/null
        os.fchown(fd, record.confinement.uid, -1)

    def join() -> None:
        # Only the static init, from a read-only mount, forks into the actor's sight: never this process.
        mounting.private_mounts()
        mounting.bind(_runnable(source, home, context), source, Flag.RDONLY)
        forking.hand_over(streams)
        program = os.open(source, os.O_PATH)
        confine = record.confinement.with_filter(command.engine_filter).prepare()
        inside.enter()
        confine()
        try:
            os.chdir(cwd)
        except OSError as error:
            raise SandboxError(f"cannot enter the directory {cwd.rstrip('/')}: {error.strerror}") from None
        os.execve(program, [source.name, *words], environment)

    with syscalls.deadline(
        paths.step_timeout, SandboxError("the command did not start in the actor's cgroups")
    ):
        return Process(cgroups.spawn(places, join))


def _end(parent: Process) -> None:
    """End a command through its parent, and kill the parent if that takes too long.

    The parent waits for the command, and an actor that traces the command can keep its end from the parent.
    """
    parent.send(signal.SIGTERM)
    if not parent.ended(_GRACE_SECONDS):
        parent.send(signal.SIGKILL)


def attach(paths: NodePaths, home: Path, command: Command, *streams: int) -> int:
    """Run an interactive command on these streams until it ends or the caller gives up, and return its status."""
    on_terminal = os.isatty(streams[0])
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    parent = _begin(paths, home, command, [*streams, writer], probe=False)
    if interrupted := CALLER in select.select([parent.fd, CALLER], [], [])[0]:
        _end(parent)
    status = forking.exit_status(parent.pid)
    if (on_terminal or interrupted) and (init := init_of(home)):
        with suppress(BlockingIOError):  # the command never began
            _hang_up(init, session=int(os.read(reader, 16)))
    if on_terminal and interrupted:
        with suppress(OSError):  # it is hung up already
            fcntl.ioctl(streams[0], _TIOCVHANGUP)  # a live terminal that leads outside cannot be dumped
    return status if status >= 0 else 128 - status


def _hang_up(init: Process, session: int) -> None:
    """End the jobs of a session, but for those that ignore SIGHUP, as under nohup.

    They are killed, because one that was still ending would disturb a checkpoint.
    """
    for process in init.family():
        with suppress(ProcessLookupError, FileNotFoundError):
            if os.getsid(process.pid) == session and not process.ignores(signal.SIGHUP):
                process.kill()


def execute(paths: NodePaths, home: Path, command: Command) -> ExecResult:
    """Run a probe's command until it ends or the caller gives up, and return its status and first output."""
    reader, writer = os.pipe()
    parent = _begin(paths, home, command, [os.open(os.devnull, os.O_RDONLY), writer, writer], probe=True)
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
    status, said = forking.exit_status(parent.pid), output.decode(errors="replace")
    return ExecResult(status, variables.conceal(said, home) if status else said)  # only a failure is quoted
