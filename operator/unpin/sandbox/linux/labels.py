"""Reads AppArmor and SELinux labels, and gives a worker's label to its actor's processes and files.

A process's label is written as CRIU takes it: "apparmor:PROFILE", "selinux:CONTEXT", or "" for none.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unpin.sandbox.engine import LaunchFailed
from unpin.sandbox.linux import mounting, syscalls
from unpin.sandbox.linux.mounting import Flag
from unpin.sandbox.linux.process import Mount, Process, split_options

APPARMOR, SELINUX = "apparmor", "selinux"

_INTERFACES = {APPARMOR: ("securityfs", "/sys/kernel/security"), SELINUX: ("selinuxfs", "/sys/fs/selinux")}
_SELINUX_OPTION = re.compile(r"seclabel|(fs|def|root)?context=.*")
_FILE_LABEL = "security.selinux"
_OWN = Path("/proc/thread-self/attr")


def _read(attributes: Path) -> tuple[str, str]:
    """Return the node's security module, if it has one, and the process's name in it."""
    with suppress(OSError):  # the kernel has no such module
        return APPARMOR, re.sub(r" \(\w+\)$", "", (attributes / "apparmor/current").read_text().strip())
    with suppress(OSError):
        context = (attributes / "current").read_text().rstrip("\0\n")
        if context.count(":") >= 2:  # until a policy is loaded, it is one word
            return SELINUX, context
    return "", ""


def node_module() -> str:
    """Return APPARMOR or SELINUX, or "" if the node has neither."""
    return _read(_OWN)[0]


def label_of(process: Process) -> str:
    module, name = _read(process.proc / "attr")
    return f"{module}:{name}" if name not in ("", "unconfined") else ""


def confines_as(found: str, wanted: str) -> bool:
    """Say whether a process labelled `found` may do no more than one labelled `wanted`.

    AppArmor can stack profiles, as in "a//&b", and then allows only what all of them allow.
    """

    def profiles(label: str) -> set[str]:
        return set(label.partition(":")[2].split("//&")) - {"", "unconfined"}

    return profiles(found) >= profiles(wanted)


def prepare_to_take(label: str) -> Callable[[], object]:
    """Return a function that gives this process the label.

    Call this while the agent's /proc is in sight. Call the result in the same process, just before exec.
    """
    module, _, name = label.partition(":")
    if module == APPARMOR:
        (_OWN / "apparmor/exec").write_text(f"exec {name}")
    if module != SELINUX:
        return lambda: None
    # CRIU changes its context in this way too, so a policy needs to allow the agent only that.
    current = os.open(_OWN / "current", os.O_WRONLY)

    def change_context() -> None:
        try:
            if not os.write(current, name.encode()):
                raise LaunchFailed("the worker's seccomp filter keeps the actor from taking its label")
        except PermissionError:
            raise LaunchFailed(f"the node's SELinux policy does not let the agent enter {name}") from None

    return change_context


@contextmanager
def making_sockets_for(label: str) -> Iterator[None]:
    """Give this label to the sockets that the block makes.

    Under SELinux a socket has its maker's label, and a container may not use one with the agent's.
    """
    module, _, name = label.partition(":")
    if module != SELINUX:
        yield
        return
    with syscalls.opened(_OWN / "sockcreate", os.O_WRONLY) as attribute:
        os.write(attribute, name.encode())
        try:
            yield
        finally:
            os.write(attribute, b"")


def file_context(root: Mount) -> str:
    """Return the SELinux context that a container's runtime gave to all its files, or ""."""
    found = (option.removeprefix("context=") for option in root.options if option.startswith("context="))
    return next(found, "").strip('"')


def mount_options(options: str, context: str) -> str:
    """Change a mount's options so that all its files have this SELinux context, or none if it is ""."""
    others = [option for option in split_options(options) if not _SELINUX_OPTION.fullmatch(option)]
    return ",".join([*others, f'context="{context}"'] if context else others)


def label_file(fd: int, context: str) -> None:
    """Give a file this SELinux context. A mount that gives it to all its files would refuse the change."""
    if context and os.getxattr(fd, _FILE_LABEL).rstrip(b"\0") != context.encode():
        os.setxattr(fd, _FILE_LABEL, context.encode() + b"\0")


def mount_interface() -> Path | None:
    """Mount the file system of the node's module, for this process alone. CRIU detects the module by it."""
    if not (interface := _INTERFACES.get(node_module())):
        return None
    kind, path = interface
    mounting.private_mounts()
    if not os.listdir(path):
        mounting.mount(kind, path, Flag.NOSUID | Flag.NOEXEC)
    return Path(path)
