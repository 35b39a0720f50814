"""Makes a container for the self-test, confined as a runtime confines a restricted pod's."""

import os
import shutil
import signal
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from unpin.sandbox.engine import SandboxError
from unpin.sandbox.linux import cgroups, forking, labels, mounting, syscalls
from unpin.sandbox.linux.cgroups import Memory
from unpin.sandbox.linux.mounting import Flag
from unpin.sandbox.linux.process import Process
from unpin.sandbox.paths import NodePaths
from unpin.sandbox.worker import network
from unpin.sandbox.worker.confinement import Confinement
from unpin.sandbox.worker.container import cgroups_of

IDLE, ACTOR = "/idle", "/actor"  # the programs of its image

_NOBODY = 65534
_ALLOW_EVERY_CALL = struct.pack("HBBI", 0x06, 0, 0, 0x7FFF0000).hex()
_PR_SET_PDEATHSIG = 1
_NAMESPACES = os.CLONE_NEWNS | os.CLONE_NEWNET | os.CLONE_NEWIPC | os.CLONE_NEWUTS
_RUNTIME_PROFILES = ("cri-containerd.apparmor.d", "crio-default", "docker-default")
_CATEGORIES = "s0:c1020,c1021"


@contextmanager
def running(paths: NodePaths, scratch: Path) -> Iterator[Process]:
    """Yield the container's idle process. This process is its runtime, and gets mounts of its own."""
    mounting.private_mounts()
    agent = Process(os.getpid())
    label, context = _container_labels(agent)
    confinement = Confinement.of(agent, paths.step_timeout)
    confinement = replace(
        confinement,
        uid=_NOBODY,
        gid=_NOBODY,
        groups=[],
        capabilities=dict.fromkeys(confinement.capabilities, 0),
        no_new_privileges=True,
        filters=[_ALLOW_EVERY_CALL],
        label=label,
    )
    root = _mount_image(paths, scratch, context)

    def become_idle() -> None:
        confine = confinement.prepare()
        os.unshare(_NAMESPACES)
        network.bring_up()
        _enter(root, context)
        forking.hand_over([os.open(os.devnull, os.O_RDWR)] * 3)
        confine()
        syscalls.call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        os.execv(IDLE, [IDLE])

    with _own_cgroups(paths, agent) as places:
        with syscalls.visiting(agent.fd, "pid"):
            os.unshare(os.CLONE_NEWPID)
            idle = Process(cgroups.spawn(places, become_idle))
        try:
            yield idle
        finally:
            idle.kill()
            forking.exit_status(idle.pid)


def _container_labels(agent: Process) -> tuple[str, str]:
    """Return the label of an ordinary container here and the context of its files, or else the agent's own."""
    own, module = labels.label_of(agent), labels.node_module()
    if not (interface := labels.mount_interface()):
        return "", ""
    if module == labels.APPARMOR:
        # A runtime loads its profile when it first confines a container.
        profiles = (interface / "apparmor/profiles").read_text().splitlines()
        loaded = {line.partition(" ")[0] for line in profiles}
        return next((f"{module}:{name}" for name in _RUNTIME_PROFILES if name in loaded), own), ""
    _, user, role, _ = own.split(":", 3)
    process, file = (
        f"{user}:{role}:container_t:{_CATEGORIES}",
        f"{user}:object_r:container_file_t:{_CATEGORIES}",
    )
    with suppress(OSError):  # the policy knows no containers
        for context in (process, file):
            (interface / "context").write_text(context)
        return f"{module}:{process}", file
    return own, ""


def _mount_image(paths: NodePaths, scratch: Path, context: str) -> Path:
    for name in ("image/dev", "image/proc", "upper", "work", "root"):
        (scratch / name).mkdir(parents=True)
    shutil.copy(paths.idle, scratch / "image" / IDLE[1:])
    shutil.copy(paths.trial, scratch / "image" / ACTOR[1:])
    # The layers need absolute names, without the commas and colons that a real path may have.
    place = f"/proc/{os.getpid()}/fd/{os.open(scratch, os.O_PATH)}"
    options = f"lowerdir={place}/image,upperdir={place}/upper,workdir={place}/work,volatile"
    try:
        mounting.mount("overlay", scratch / "root", Flag.NONE, labels.mount_options(options, context))
    except OSError as error:
        raise SandboxError(
            f"the store's disk cannot hold an actor's files ({error.strerror}). "
            "Put /var/lib/unpin on a local ext4 or XFS file system, and give the kernel overlayfs"
        ) from None
    return scratch / "root"


def _enter(root: Path, context: str) -> None:
    devices = {name: os.stat(f"/dev/{name}").st_rdev for name in ("null", "zero", "urandom")}
    mounting.pivot_root(root)
    mounting.mount("proc", "/proc", Flag.INERT)
    for kind, path in (("tmpfs", "/dev"), ("tmpfs", "/dev/shm"), ("devpts", "/dev/pts")):
        os.makedirs(path, exist_ok=True)
        mounting.mount(kind, path, Flag.NOSUID, labels.mount_options("mode=755", context))
    for name, number in devices.items():
        os.mknod(f"/dev/{name}", stat.S_IFCHR, number)
        os.chmod(f"/dev/{name}", 0o666)
    os.symlink("pts/ptmx", "/dev/ptmx")


@contextmanager
def _own_cgroups(paths: NodePaths, agent: Process) -> Iterator[list[Path]]:
    if not (places := cgroups_of(agent, paths)) or not (places[0] / "cgroup.procs").exists():
        raise SandboxError(
            f"the node's cgroups are not mounted at {paths.cgroups}. Install the agent's DaemonSet as it is shipped"
        )
    if not (memory := Memory.among(places)):
        raise SandboxError("the node has no memory cgroup. Boot it with cgroup_enable=memory")
    # Under v2 the agent's own cgroup, which has processes, can have no child with a memory controller.
    own = (memory.directory if memory.v1 else memory.directory.parent) / "unpin-self-test"
    own.mkdir(exist_ok=True)
    try:
        yield [own]
    finally:
        with suppress(OSError):  # the next test uses it again, and it goes with the agent's pod
            own.rmdir()
