"""Checks and finishes the processes that CRIU has restored, while CRIU still keeps them from running."""

import os
import socket
import stat
from collections.abc import Iterator

from unpin.sandbox.engine import LaunchFailed
from unpin.sandbox.linux import mounting, namespaces, syscalls
from unpin.sandbox.linux.namespaces import ForeignNamespace, Namespaces
from unpin.sandbox.linux.process import Process
from unpin.sandbox.run.mounts import StagedMounts
from unpin.sandbox.worker.confinement import Confinement


def init_below(restorer: Process) -> Process:
    """Return the actor's init, which is a child of the CRIU that restored it."""
    for child in map(Process, restorer.children()):
        if child.status["NSpid"][-1] == "1":
            return child
    raise LaunchFailed("the actor was killed as it was launched")


def check(init: Process, confinement: Confinement) -> Namespaces:
    """Refuse restored processes that reach further than a worker's. Return their mount and UTS namespaces."""
    try:
        inside = Namespaces(init, "mnt", "uts")
        namespaces.check_user(init)
    except ForeignNamespace as namespace:
        raise LaunchFailed(f"the snapshot's init is in {namespace}") from None
    for process in init.family():
        confinement.check_privileges(process)
    check_directories(init, inside)
    return inside


def finish(init: Process, staged: StagedMounts, confinement: Confinement, actor: str, output: int) -> None:
    """Check the restored processes against their new worker, and give them its limits, mounts and host name."""
    inside = check(init, confinement)
    for process in init.family():
        confinement.cap_limits(process)
    _return_pipes(init, output)
    staged.complete(inside)
    with inside.visiting("uts"):
        socket.sethostname(actor)  # a fork's snapshot has another actor's
    if init.stopped():  # no actor can do that to itself
        init.continue_family()


def _living(init: Process) -> Iterator[Process]:
    return (process for process in init.family() if not process.is_zombie())


def check_directories(init: Process, inside: Namespaces) -> None:
    """Refuse an actor that has a directory open outside its own mounts.

    CRIU opens directories by path as root, and a link swapped into a volume could lead it to one of CRIU's own.
    """
    own = {mount.id for mount in inside.table}
    for process in _living(init):
        for link in (process.proc / "cwd", process.proc / "root", *(process.proc / "fd").iterdir()):
            if not stat.S_ISDIR(link.stat().st_mode):
                continue
            with syscalls.opened(link, os.O_PATH) as fd:
                mount = mounting.mount_id(fd)
            if mount not in own:  # a privileged actor may have made more mount namespaces
                own |= {each.id for other in _living(init) for each in Namespaces(other, "mnt").table}
            if mount not in own:
                raise LaunchFailed("a directory that the actor holds open now leads out of its file system")


def _return_pipes(init: Process, output: int) -> None:
    """Give each restored pipe back to the user of a process that has it open.

    CRIU makes pipes anew as root, and then no other user could open /dev/stdout.
    """
    done = {f"pipe:[{os.fstat(output).st_ino}]"}  # the container runtime's
    for process in init.family():
        for link in (process.proc / "fd").iterdir():
            if (name := os.readlink(link)).startswith("pipe:") and name not in done:
                done.add(name)
                os.chown(link, int(process.status["Uid"][0]), int(process.status["Gid"][0]))
