"""Runs functions in child processes. Only a single-threaded process may use it."""

import fcntl
import os
import select
import signal
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from unpin.sandbox.engine import SandboxError
from unpin.sandbox.linux.syscalls import call, opened, pidfd_open

_SYS_CLONE3, _CLONE_INTO_CGROUP = 435, 1 << 33
_PR_SET_NAME = 15

type Spawner = Callable[[Callable[[], object]], int]


def hand_over(descriptors: Sequence[int]) -> None:
    """Prepare for exec: these become descriptors 0, 1, 2..., and signals are as a new process has them."""
    spare = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, len(descriptors)) for fd in descriptors]
    for number, fd in enumerate(spare):
        os.dup2(fd, number)
    for each in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(each, signal.SIG_DFL)


def _fork_into(cgroup: Path) -> int:
    """Fork, with the child born in a v2 cgroup."""
    with opened(cgroup, os.O_PATH) as fd:
        arguments = struct.pack("Q24xQ40xQ", _CLONE_INTO_CGROUP, signal.SIGCHLD, fd)
        return call("syscall", _SYS_CLONE3, arguments, len(arguments), about=f"clone3 into {cgroup}")


def _begin(function: Callable[[], object], cgroup: Path | None = None) -> tuple[int, int]:
    """Run a function in a child. Return its pid, and the pipe on which it reports an error."""
    reader, low_writer = os.pipe()
    writer = fcntl.fcntl(low_writer, fcntl.F_DUPFD_CLOEXEC, 16)  # clear of hand_over
    os.close(low_writer)
    if (pid := _fork_into(cgroup) if cgroup else os.fork()) == 0:
        try:
            function()
            os._exit(0)
        except BaseException as error:
            os.write(writer, (str(error) or repr(error)).encode(errors="replace"))
        finally:
            os._exit(1)
    os.close(writer)
    return pid, reader


def _await_report(pid: int, reader: int) -> int:
    with open(reader, "rb") as pipe:
        message = pipe.read()
    if message:
        os.waitpid(pid, 0)
        raise SandboxError(message.decode(errors="replace"))
    return pid


def spawn(function: Callable[[], object], cgroup: Path | None = None) -> int:
    """Run a function in a child. Return its pid once it and its forks have exited or called exec."""
    return _await_report(*_begin(function, cgroup))


@contextmanager
def meanwhile(function: Callable[[], object]) -> Iterator[None]:
    """Run a function in a child during the block, and then wait for it. The block's own error comes first."""
    child = _begin(function)
    try:
        yield
    except BaseException:
        with suppress(SandboxError):
            _require_success(_await_report(*child))
        raise
    _require_success(_await_report(*child))


def sharing_descriptors(function: Callable[[], object]) -> int:
    """Run a function in a child whose descriptors, later ones too, stay open until both processes have ended."""
    arguments = struct.pack("Q24xQ48x", os.CLONE_FILES, signal.SIGCHLD)
    if pid := call("syscall", _SYS_CLONE3, arguments, len(arguments), about="clone3"):
        return pid
    try:
        function()
        os._exit(0)
    finally:
        os._exit(1)


def name_this_process(name: str) -> None:
    call("prctl", _PR_SET_NAME, name, 0, 0, 0)


def _close_all_but(*keep: int) -> None:
    for fd in set(map(int, os.listdir("/proc/self/fd"))).difference(keep):
        with suppress(OSError):  # the listing's own
            os.close(fd)


def in_background(function: Callable[[], object], keep: int | Sequence[int]) -> None:
    """Run a function in a process that is no child of this one, and has none of its descriptors but `keep`."""

    def leave_an_orphan() -> None:
        if os.fork() == 0:
            os.setsid()
            _close_all_but(*([keep] if isinstance(keep, int) else keep))
            function()

    in_child(leave_an_orphan)


def confine_children() -> None:
    """Put this process's later children in a PID namespace that ends, with all that is in it, when it does."""
    own = pidfd_open(os.getpid())
    os.unshare(os.CLONE_NEWPID)
    if os.fork() == 0:
        try:
            _close_all_but(own)
            events = select.poll()
            events.register(own, select.POLLIN)
            events.poll()
        finally:
            os._exit(0)


def exit_status(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def in_child(function: Callable[[], object], spawner: Spawner = spawn) -> None:
    """Run a function in a child and wait for its end. Raise SandboxError if it fails."""
    _require_success(spawner(function))


def _require_success(pid: int) -> None:
    if status := exit_status(pid):
        raise SandboxError(f"a process of the agent ended with status {status}")
