"""The fork server's own process. Every fork pays for what it has loaded, so it does without asyncio."""

import gc
import importlib
import os
import pickle
import signal
import socket
import sys
from contextlib import suppress

from unpin.sandbox.engine import SandboxError

_MAX_DESCRIPTORS = 8


class Descriptor(int):
    """Marks a positional argument that must reach the operation as a descriptor of the same open file."""


def _perform(connection: int, *passed: int) -> None:
    """Read one operation from the connection, run it in this process, and send back the result or the error."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(connection, 0, inheritable=False)
    os.close(connection)
    with open(0, "rb", closefd=False) as request:
        operation, args, kwargs = pickle.load(request)
    received = iter(passed)
    args = [next(received) if isinstance(each, Descriptor) else each for each in args]
    for fd in passed:
        os.set_inheritable(fd, False)
    try:
        result = operation(*args, **kwargs)
    except SandboxError as error:
        result = error
    except Exception as error:
        result = SandboxError(f"{type(error).__name__}: {error}")
    if isinstance(result, SandboxError):  # a file's name may be no valid text
        result = type(result)(str(result).encode(errors="replace").decode())
    with socket.socket(fileno=0) as caller:
        caller.sendall(pickle.dumps(result))
        caller.shutdown(socket.SHUT_WR)  # an exit takes long to undo this process's mounts


def serve() -> None:
    """Import the modules that the command line names, and then fork for each request until the agent has gone."""
    for name in sys.argv[1:]:
        importlib.import_module(name)
    gc.freeze()  # or a collection in a child would copy every page
    os.umask(0o022)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    control = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(control, 1, _MAX_DESCRIPTORS)[1]:
        with suppress(BlockingIOError):  # out of pids: the caller sees its socket close
            if os.fork() == 0:
                try:
                    _perform(*descriptors)
                finally:
                    os._exit(0)
        for fd in descriptors:
            os.close(fd)
