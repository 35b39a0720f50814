"""Runs CRIU, and reads its reason for a failure."""

import os
import re
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from unpin.sandbox.engine import SandboxError
from unpin.sandbox.linux import forking, labels, syscalls
from unpin.sandbox.linux.process import Process
from unpin.sandbox.paths import NodePaths

_COMMON = (
    "--tcp-close",
    "--file-locks",
    "--cpu-cap=^ins,fpu",  # the agent checks instructions itself, by the same rule as placement
    "--manage-cgroups=ignore",
    "--no-default-config",
)
DUMP = ("--skip-in-flight", "--network-lock=skip", "--ghost-limit=1G", "--force-irmap", "--link-remap")
LIMIT_SECONDS = 600
_POLL_SECONDS = 2
_UNDOES_WITHIN = 10
_GAVE_UP = b"Killing processes because of failure on restore"
_NO_HANDLE = "fsnotify: \tCan't dump that handle"
_NO_HANDLE_PLAINLY = "an inotify watch is on a file whose name was removed, or cannot be found"
_CAP_SYS_RESOURCE = 24


@dataclass(frozen=True)
class CriuPaths(NodePaths):
    """The node's paths, with that of CRIU's program."""

    criu: Path = Path("/usr/local/sbin/criu")


def version(paths: CriuPaths) -> str:
    """Ask CRIU for its version. Return "" if it does not say, and leave it to the self-test to report why."""
    with suppress(OSError):
        answer = subprocess.run(
            [paths.criu, "--no-default-config", "--version"], capture_output=True, check=False
        )
        if found := re.match(rb"Version: ([\w.-]+)", answer.stdout):
            return found[1].decode()
    return ""


def reason(log: str) -> str:
    """Return the first errors in CRIU's log, cut to fit in a status message."""
    errors = re.findall(r"Error \([^)]*\): (.*)", log.replace(_NO_HANDLE, _NO_HANDLE_PLAINLY))
    return "; ".join([line for line in errors if "RLIMIT_NOFILE for self" not in line][:3])[:800]


def run(
    paths: CriuPaths,
    action: str,
    images: Path,
    logs: Path,
    options: Iterable[str],
    while_traced: Callable[[Process], object],
    owner: tuple[int, int] = (0, 0),
    prepare: Callable[[], object] = lambda: None,
    spawn: forking.Spawner = forking.spawn,
    context: str = "",
    is_stuck: Callable[[Process], bool] = lambda _: False,
) -> float:
    """Run a dump or a restore, and return the seconds that CRIU worked.

    `context` is the SELinux context of the actor's files. `is_stuck` is asked about CRIU's process every few
    seconds.

    `while_traced` is given CRIU's process when its work is done, and it still has all of the actor in a ptrace
    stop. If that raises, or this process dies before it returns, a dump fails and a restored actor is killed.
    """
    log = logs / f"{action}.log"
    with syscalls.opened(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as fd:
        labels.label_file(fd, context)  # CRIU writes to it from inside the actor too
    can_set_limits = int(Process(os.getpid()).status["CapEff"][0], 16) >> _CAP_SYS_RESOURCE & 1
    arguments = [action, f"--images-dir={images}", f"--work-dir={logs}", f"--log-file={log.name}", "-v2"]
    ours, theirs = socket.socketpair()
    arguments.append(f"--hold-fd={theirs.fileno()}")

    def become_criu() -> None:
        labels.mount_interface()
        prepare()
        theirs.set_inheritable(True)
        null = os.open(os.devnull, os.O_RDWR)
        for fd in range(3):
            os.dup2(null, fd)
        if not can_set_limits:  # then prlimit needs the same real ids as its target
            os.setresgid(owner[1], 0, 0)
            os.setresuid(owner[0], 0, 0)
        try:
            os.execv(paths.criu, [str(paths.criu), *arguments, *_COMMON, *options])
        except OSError as error:
            raise SandboxError(f"cannot run {paths.criu}: {error.strerror}") from None

    with theirs:
        child = Process(spawn(become_criu))
    began, finished = time.perf_counter(), False
    try:
        with ours:
            _await(ours.fileno(), child, action, log, began, is_stuck)
            if finished := not child.ended() and bool(ours.recv(1)):
                interrupted = time.perf_counter()
                while_traced(child)
                began += time.perf_counter() - interrupted
                with suppress(BrokenPipeError):  # it was killed
                    ours.sendall(b".")
    finally:
        _await(child.fd, child, action, log, began, is_stuck)
        status = forking.exit_status(child.pid)
    if status or not finished:
        cause = reason(log.read_text(errors="replace"))
        raise SandboxError(f"CRIU could not {action} the process: {cause or f'it ended with {status}'}")
    return time.perf_counter() - began


def _await(
    fd: int, child: Process, action: str, log: Path, began: float, is_stuck: Callable[[Process], bool]
) -> None:
    """Wait until the descriptor is readable or CRIU has ended. End a CRIU that is stuck or takes too long."""
    events = select.poll()
    for each in (fd, child.fd):
        events.register(each, select.POLLIN)
    while not events.poll(_POLL_SECONDS * 1000):
        if _GAVE_UP in log.read_bytes():  # it then waits for ever for a process whose threads it traces
            child.kill()
        elif is_stuck(child):
            _interrupt(child)
            raise SandboxError(f"a process of the actor was killed during the {action}")
        elif time.perf_counter() - began > LIMIT_SECONDS:
            _interrupt(child)
            raise SandboxError(f"CRIU could not {action} the process within {LIMIT_SECONDS} s")


def _interrupt(criu: Process) -> None:
    """End CRIU as its own timeout would. If it were killed, the actor's connections would stay locked."""
    criu.send(signal.SIGALRM)
    if not criu.ended(_UNDOES_WITHIN):
        criu.kill()


def mount_key(path: str) -> str:
    """Return the name by which CRIU knows the external mount at this path."""
    return os.fsencode(path).hex()  # CRIU's options have no quoting
