"""Builds the actor's file system: its own layer over the image, and read-only views of its worker's mounts."""

import errno
import os
import re
import stat
from collections.abc import Iterable
from functools import reduce
from operator import or_
from pathlib import Path

from unpin.api.names import ACTOR_INIT, WORKER_IDLE_DIR
from unpin.sandbox.engine import LaunchFailed, WorkerRefused
from unpin.sandbox.linux import files, labels, mounting, syscalls
from unpin.sandbox.linux.mounting import Flag
from unpin.sandbox.linux.namespaces import Namespaces
from unpin.sandbox.linux.process import Mount
from unpin.sandbox.linux.syscalls import Resolve
from unpin.sandbox.worker.container import ROOT_SOURCE, Worker

INIT = ACTOR_INIT

# The kubelet keeps a ConfigMap, Secret or projected volume in such a directory, and replaces it on update.
GENERATION = re.compile(r"/\.\.\d{4}(_\d\d){5}\.\d+(?=/|$)")

_NOT_BORROWED = re.compile(
    rf"/|/proc|/dev/(pts|shm|mqueue|console|termination-log)|({re.escape(WORKER_IDLE_DIR)}|{re.escape(INIT)})(/.*)?"
)
# What containerd mounts for an image's VOLUME. The actor writes there in its own layer, which travels.
_IMAGE_VOLUME = re.compile(r"/containers/[0-9a-f]{64}/volumes/[0-9a-f]{64}$")
# The actor's own file systems, which CRIU mounts again at a restore.
OWN_MOUNTS = ("/dev/shm", "/dev/pts")
_POD_FILES = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf")
_LABEL = ".unpin-label"  # the init puts it before each line in the worker's log
_STAGE_BYTES, _POD_FILE_BYTES = 256 << 20, 1 << 20
_NULL = os.makedev(1, 3)
_FLAGS = {"nosuid": Flag.NOSUID, "nodev": Flag.NODEV, "noexec": Flag.NOEXEC}


def borrowed(mounts: dict[str, Mount]) -> list[Mount]:
    """Pick the mounts that an actor gets from its worker: volumes, /dev, /sys, and the masks over /proc and /sys."""
    root = mounts["/"]
    return [
        mount
        for mount in mounts.values()
        if not _NOT_BORROWED.fullmatch(mount.path)
        and not _is_part_of_proc(mount)
        and not _IMAGE_VOLUME.search(mount.root)
        and (mount.kind, mount.source, mount.options) != (root.kind, root.source, root.options)
    ]


def _is_part_of_proc(mount: Mount) -> bool:
    return mount.kind == "proc" and mount.path.startswith("/proc/")


def _refuse_links(paths: Iterable[str]) -> None:
    """Refuse mount points that have a link in their path, which could lead a mount over the init or away from its
    masks.
    """
    for path in paths:
        if os.path.realpath(path) != path:
            raise LaunchFailed(f"the worker has a mount at {path}, where the actor has a symbolic link")


def open_null() -> int:
    """Open /dev/null after the pivot, and check that it is the null device.

    This runs as root, and a tenant may have put anything under that name in its worker.
    """
    with syscalls.found(None, os.devnull) as found:
        if not stat.S_ISCHR((info := os.fstat(found)).st_mode) or info.st_rdev != _NULL:
            raise LaunchFailed("the worker's /dev/null is not the null device")
    return os.open(os.devnull, os.O_RDWR)


class Stage:
    """A directory in memory, where the mounts for a start or a restore wait. Make it in a private mount namespace.

    `lowers` are cloned mounts of what lies under the layer, the top one first.
    """

    def __init__(self, home: Path, context: str, lowers: list[int], size: int) -> None:
        self.context = context  # of the files, for SELinux
        self.directory = home / "stage"
        self.root, self.layer = self.directory / "root", self.directory / "layer"
        self.places: dict[str, Path] = {}  # where each borrowed mount waits, by its path in the actor

        self.directory.mkdir(exist_ok=True)
        mounting.mount("tmpfs", self.directory, Flag.NOSUID, self.labelled(f"size={size},mode=755"))
        self.device = self.directory.stat().st_dev
        self.root.mkdir()
        self._lowers = [str(index) for index in range(len(lowers))]
        for lower, name in zip(lowers, self._lowers, strict=True):
            mounting.attach_new(lower, self.directory / name)

    def mount_root(self, run_id: str) -> None:
        """Mount the actor's root file system. `layer` must have the directories "upper" and "work" by now."""
        os.chdir(self.directory)  # relative names need no quoting, and leave room for many layers
        places = f"lowerdir={':'.join(self._lowers)},upperdir=layer/upper,workdir=layer/work"
        # With "xino", all files show one device. Without "volatile", each fsync would wait for the layer.
        options = self.labelled(f"{places},index=off,metacopy=off,xino=on,volatile")
        mounting.mount("overlay", self.root, Flag.NODEV, options, ROOT_SOURCE + run_id)

    def labelled(self, options: str) -> str:
        """Change mount options so that SELinux lets the worker's actors use the files."""
        return labels.mount_options(options, self.context)


class StagedMounts(Stage):
    """The mounts that are made ready for one launch, in a mount namespace that only this operation has."""

    def __init__(self, worker: Worker, home: Path, actor: str, *, shared: bool) -> None:
        self._mounts = worker.mounts.by_path
        self._allowance = files.Allowance(_STAGE_BYTES)
        self._actor, self._shared = actor, shared

        mounting.private_mounts()
        layers = worker.mounts.image_layers()
        trees = worker.mounts.clone(borrowed(self._mounts))
        super().__init__(home, worker.file_context, layers, _STAGE_BYTES)
        for index, (mount, tree) in enumerate(trees.items()):
            self.places[mount.path] = self._borrow(mount, tree, self.directory / f"mount{index}")

    def _borrow(self, mount: Mount, tree: int, place: Path) -> Path:
        """Put a read-only view or copy of one of the worker's mounts at `place`."""
        flags = reduce(or_, (_FLAGS.get(name, Flag.NONE) for name in mount.flags), Flag.RDONLY)
        if mount.path == "/dev" or mount.path in _POD_FILES:
            try:
                self._copy_the_containers_own(mount.path, tree, place)
            except OSError as error:
                raise WorkerRefused(f"the worker's {mount.path} cannot be copied: {error.strerror}") from None
            mounting.bind(place, place, flags)
        elif GENERATION.search(mount.root) or mount.root.endswith("//deleted"):
            # A subPath mount never changes, but an update unlinks it, and CRIU cannot restore that.
            files.mirror(tree, place, self._allowance)
            mounting.bind(place, place, flags)
        else:
            mounting.attach_new(tree, place)
            mounting.restrict(place, flags)
        return place

    def _copy_the_containers_own(self, path: str, tree: int, place: Path) -> None:
        if path == "/dev":
            files.mirror(tree, place, self._allowance, devices=True)
            for name in ("termination-log", _LABEL):  # a link or a device there would take the write
                (place / name).unlink(missing_ok=True)
            if self._shared:
                (place / _LABEL).write_text(f"[{self._actor}] ")
        elif stat.S_ISREG(os.fstat(tree).st_mode):
            files.mirror(tree, place, files.Allowance(_POD_FILE_BYTES))
            self._name_the_actor(path, place)
        else:
            raise OSError(errno.EINVAL, "it is no regular file")

    def _name_the_actor(self, path: str, place: Path) -> None:
        if path == "/etc/hostname":
            place.write_text(f"{self._actor}\n")
        elif path == "/etc/hosts":
            place.write_bytes(place.read_bytes() + f"\n127.0.1.1\t{self._actor}\n".encode())

    def pivot(self, cwd: str) -> None:
        """Build a new actor's mounts, as PID 1 of its namespaces."""
        trees = {path: mounting.clone_mount(place) for path, place in self.places.items()}
        declared = [mount.path for mount in self._mounts.values() if _IMAGE_VOLUME.search(mount.root)]
        mounting.pivot_root(self.root)
        # /proc comes as late as it can: until then no link in the image can lead through it.
        masks = {path: trees.pop(path) for path in list(trees) if path.startswith("/proc/")}
        for path, tree in trees.items():
            _refuse_links([path])
            mounting.attach(tree, path)
        _refuse_links(["/proc"])
        for path in (*declared, "/proc", cwd):
            os.makedirs(path, exist_ok=True)
        if shm := self._mounts.get("/dev/shm"):
            size = [option for option in shm.options if option.startswith("size=")]
            mounting.mount(
                "tmpfs", "/dev/shm", Flag.INERT, self.labelled(",".join(["mode=1777", *size])), "shm"
            )
        if "/dev/pts" in self._mounts:
            options = self.labelled("newinstance,ptmxmode=0666,mode=0620,gid=5")
            mounting.mount("devpts", "/dev/pts", Flag.NOSUID | Flag.NOEXEC, options)
        if "ro" in self._mounts["/"].flags:
            if "/tmp" not in trees:
                os.makedirs("/tmp", exist_ok=True)
                os.chmod("/tmp", stat.S_ISVTX | 0o777)
                syscalls.call("mount", "/tmp", "/tmp", None, Flag.BIND | Flag.REC, None)
            mounting.restrict("/", Flag.RDONLY | Flag.NODEV)
        mounting.mount("proc", "/proc", Flag.INERT)
        self._attach(masks, present=())
        # Through /proc/self/fd, a link in the image would lead to the agent's own directories.
        with syscalls.found(None, cwd, Resolve.NO_MAGIC_LINKS) as directory:
            os.fchdir(directory)

    def complete(self, actor: Namespaces) -> None:
        """Give a restored actor the mounts that its last worker lacked, such as this kernel's masks."""
        present = actor.mounts
        trees = {
            path: mounting.clone_mount(place) for path, place in self.places.items() if path not in present
        }
        with actor.visiting("mnt"):
            _refuse_links(path for path in ("/proc", "/sys") if path in self._mounts)
            self._attach(trees, present)

    def _attach(self, trees: dict[str, int], present: Iterable[str]) -> None:
        for path, mount in self._mounts.items():
            if path in trees:
                mounting.attach(trees[path], path)
            elif _is_part_of_proc(mount) and path not in present:
                mounting.bind(path, path, Flag.RDONLY | Flag.INERT)
