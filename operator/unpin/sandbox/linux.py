"""System calls that Python lacks, and forking. Only for single-threaded processes."""

import ctypes
import fcntl
import os
import signal
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import IntFlag
from pathlib import Path

from unpin.sandbox.engine import SandboxError

# Python has this, and the pidfd calls, only if it was built on new kernel headers. Conda's was not.
CLONE_NEWCGROUP = 0x2000000
_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN = 424, 434
_SYS_OPEN_TREE, _SYS_MOVE_MOUNT, _SYS_OPENAT2 = 428, 429, 437
_SYS_FSOPEN, _SYS_FSCONFIG, _SYS_FSMOUNT, _FS_CLOEXEC, _FSCONFIG_CREATE = 430, 431, 432, 1, 6
_NS_GET_USERNS, _NS_GET_PARENT, _AT_EMPTY_PATH = 0xB701, 0xB702, 0x1000
TMPFS, OVERLAYFS, DEVPTS = 0x01021994, 0x794C7630, 0x1CD1
_SYS_CLONE3, _CLONE_INTO_CGROUP, _F_OFD_SETLKW = 435, 1 << 33, 38
_AT_FDCWD, _OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH, _MNT_DETACH = -100, 1, 4, 2
_SYS_KEYCTL, _KEYCTL_JOIN_SESSION_KEYRING = {"x86_64": 250, "aarch64": 219}, 1

type Spawner = Callable[[Callable[[], object]], int]

_libc = ctypes.CDLL(None, use_errno=True)


class Flag(IntFlag):
    NONE = 0
    RDONLY = 1
    NOSUID = 2
    NODEV = 4
    NOEXEC = 8
    REMOUNT = 0x20
    NOSYMFOLLOW = 0x100
    BIND = 0x1000
    REC = 0x4000
    PRIVATE = 0x40000
    INERT = NOSUID | NODEV | NOEXEC


class Resolve(IntFlag):
    NO_MAGIC_LINKS = 2
    NO_LINKS = 4
    BENEATH = 8


def call(function: str, *arguments: object, about: str | Path = "") -> int:
    """Call libc. Integers go as longs, and text and paths as C strings."""

    def convert(value: object) -> object:
        if isinstance(value, int):
            return ctypes.c_long(value)
        return os.fsencode(value) if isinstance(value, str | Path) else value

    result: int = getattr(_libc, function)(*map(convert, arguments))
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function} {about}".strip() + f": {os.strerror(number)}")
    return result


def pidfd_open(pid: int) -> int:
    return call("syscall", _SYS_PIDFD_OPEN, pid, 0, about="pidfd_open")


def pidfd_send_signal(pidfd: int, number: int) -> None:
    call("syscall", _SYS_PIDFD_SEND_SIGNAL, pidfd, number, None, 0, about="pidfd_send_signal")


def mount(kind: str, target: str | Path, flags: Flag, options: str = "", source: str = "") -> None:
    call("mount", source or kind, target, kind, flags, options, about=f"{kind} on {target}")


def restrict(target: str | Path, flags: Flag) -> None:
    """Set the flags of one mount, leaving its file system alone."""
    call("mount", None, target, None, Flag.REMOUNT | Flag.BIND | flags, None, about=target)


def bind(source: str | Path, target: str | Path, flags: Flag) -> None:
    call("mount", source, target, None, Flag.BIND, None, about=target)
    restrict(target, flags)


def clone_mount(source: Path | int) -> int:
    """A bind mount that is attached nowhere, and so can be taken into another namespace."""
    flags = _OPEN_TREE_CLONE | os.O_CLOEXEC
    if isinstance(source, int):
        return call("syscall", _SYS_OPEN_TREE, source, "", flags | _AT_EMPTY_PATH, about="open_tree")
    return call("syscall", _SYS_OPEN_TREE, _AT_FDCWD, source, flags, about=source)


def mount_id(fd: int) -> int:
    with opened(f"/proc/self/fdinfo/{fd}", os.O_RDONLY) as info:
        return int(os.read(info, 4096).partition(b"mnt_id:")[2].split()[0])


def attach(tree: int, target: str | Path) -> None:
    """Attach a cloned mount, making the mount point if it is missing."""
    if not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        (os.mkdir if os.path.isdir(tree) else os.mknod)(target)
    _move_mount(tree, os.path.realpath(target))


def attach_new(tree: int, target: Path) -> None:
    """The same, at a new name in a directory of the agent's own."""
    (os.mkdir if os.path.isdir(tree) else os.mknod)(target)
    _move_mount(tree, str(target))


def _move_mount(tree: int, place: str) -> None:
    call("syscall", _SYS_MOVE_MOUNT, tree, "", _AT_FDCWD, place, _MOVE_MOUNT_F_EMPTY_PATH, about=place)
    call("mount", None, place, None, Flag.PRIVATE, None, about=place)


def memory_directory() -> Path:
    """An empty tmpfs that is mounted nowhere, and lasts as long as this process."""
    context = call("syscall", _SYS_FSOPEN, "tmpfs", _FS_CLOEXEC, about="fsopen")
    call("syscall", _SYS_FSCONFIG, context, _FSCONFIG_CREATE, None, None, 0, about="fsconfig")
    root = call("syscall", _SYS_FSMOUNT, context, _FS_CLOEXEC, 0, about="fsmount")
    os.close(context)
    return Path(f"/proc/{os.getpid()}/fd/{root}")


def file_system(fd: int) -> int:
    """The magic number of its type."""
    answer = ctypes.create_string_buffer(256)
    call("fstatfs", fd, answer)
    return int(struct.unpack_from("l", answer)[0])


def parent_namespace(fd: int) -> int:
    return fcntl.ioctl(fd, _NS_GET_PARENT)


def namespace_owner(fd: int) -> os.stat_result | None:
    """The user namespace that owns a namespace, or None if that is above this process's."""
    try:
        owner = fcntl.ioctl(fd, _NS_GET_USERNS)
    except PermissionError:
        return None
    try:
        return os.fstat(owner)
    finally:
        os.close(owner)


def private_mounts() -> None:
    os.unshare(os.CLONE_NEWNS)
    call("mount", None, "/", None, Flag.REC | Flag.PRIVATE, None)


def pivot_root(root: Path) -> None:
    """From here on links resolve inside `root`, and nothing may be imported: it is the user's image."""
    os.chdir(root)
    call("pivot_root", ".", ".")
    call("umount2", ".", _MNT_DETACH)
    os.chdir("/")


@contextmanager
def visiting(fd: int, kind: str) -> Iterator[None]:
    """Be in a namespace, or in a pidfd's of that kind, for a while. Import nothing meanwhile."""
    flag = {"mnt": os.CLONE_NEWNS, "net": os.CLONE_NEWNET, "pid": os.CLONE_NEWPID, "uts": os.CLONE_NEWUTS}[
        kind
    ]
    with opened(f"/proc/thread-self/ns/{kind}", os.O_RDONLY) as ours:
        os.setns(fd, flag)
        try:
            yield
        finally:
            os.setns(ours, flag)


@contextmanager
def opened(path: str | Path, flags: int, dir_fd: int | None = None) -> Iterator[int]:
    fd = os.open(path, flags, 0o600, dir_fd=dir_fd)
    try:
        yield fd
    finally:
        os.close(fd)


@contextmanager
def found(directory: int | None, path: str | Path, how: Resolve = Resolve.NO_LINKS) -> Iterator[int]:
    """An O_PATH descriptor, for a path in which an untrusted process may have put links."""
    request = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, how)
    start = _AT_FDCWD if directory is None else directory
    fd = call("syscall", _SYS_OPENAT2, start, path, request, len(request), about=path)
    try:
        yield fd
    finally:
        os.close(fd)


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    with opened(directory, os.O_RDONLY) as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(fd, fcntl.LOCK_UN)  # a fork that a tenant has stopped would keep it


@contextmanager
def locked_byte(file: Path, offset: int) -> Iterator[None]:
    def lock(kind: int) -> None:
        fcntl.fcntl(fd, _F_OFD_SETLKW, struct.pack("hhqqi4x", kind, os.SEEK_SET, offset, 1, 0))

    with opened(file, os.O_WRONLY | os.O_CREAT) as fd:
        lock(fcntl.F_WRLCK)
        try:
            yield
        finally:
            lock(fcntl.F_UNLCK)


@contextmanager
def deadline(seconds: float, error: SandboxError) -> Iterator[None]:
    """Raise the error in a block that takes longer, even while it waits. Such blocks do not nest."""

    def expire(*_: object) -> None:
        raise error

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def leave_keyring() -> None:
    """Swap the agent's session keyring, which children would share, for an empty one."""
    with suppress(OSError):  # the kernel has no keyrings
        call("syscall", _SYS_KEYCTL[os.uname().machine], _KEYCTL_JOIN_SESSION_KEYRING, None)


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


def spawn(function: Callable[[], object], cgroup: Path | None = None) -> int:
    """Run a function in a child. Return its pid once it and its forks have exited or called exec."""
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
    with open(reader, "rb") as pipe:
        message = pipe.read()
    if message:
        os.waitpid(pid, 0)
        raise SandboxError(message.decode(errors="replace"))
    return pid


def in_background(function: Callable[[], object], keep: int) -> None:
    """Run a function in a process that is no child of this one, and has none of its descriptors but `keep`."""

    def leave_an_orphan() -> None:
        if os.fork() == 0:
            os.setsid()
            for fd in set(map(int, os.listdir("/proc/self/fd"))) - {keep}:
                with suppress(OSError):  # the listing's own
                    os.close(fd)
            function()

    in_child(leave_an_orphan)


def exit_status(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def in_child(function: Callable[[], object], spawner: Spawner = spawn) -> None:
    if status := exit_status(spawner(function)):
        raise SandboxError(f"a process of the agent ended with status {status}")
