"""Clones what the container runtime mounted for a worker, and nothing else.

A tenant cannot mount or unmount there. But it can rename the directories that lead to a mount, and from a user
namespace it can rename or remove a mount point itself.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from unpin.sandbox.engine import WorkerRefused
from unpin.sandbox.linux import mounting, syscalls
from unpin.sandbox.linux.namespaces import Namespaces
from unpin.sandbox.linux.process import Mount, Process


def _lies_in(path: str, directory: str) -> bool:
    return f"{path}/".startswith(f"{directory.rstrip('/')}/")


def _moved(path: str) -> WorkerRefused:
    return WorkerRefused(f"the worker's mount {path} is not where the container runtime put it")


class WorkerMounts:
    """The mounts of a worker's container."""

    def __init__(self, idle: Process, namespaces: Namespaces) -> None:
        self._idle, self._namespaces = idle, namespaces
        self._by_id = {mount.id: mount for mount in namespaces.table}
        self.by_path = namespaces.mounts
        with namespaces.visiting("mnt"):
            self._root = os.open("/", os.O_PATH)
        self.root_stat = os.fstat(self._root)
        self._check_masks()

    def _check_masks(self) -> None:
        """Refuse a worker whose /proc or /sys has moved, since an actor gets the masks over them by their paths."""
        for mount in self._by_id.values():
            if (parent := self._by_id.get(mount.parent)) and not _lies_in(mount.path, parent.path):
                raise _moved(mount.path)  # while the table was read
        has_sys = any(mount.kind == "sysfs" for mount in self._by_id.values())
        for path, kind in (("/proc", "proc"), ("/sys", "sysfs"))[: 1 + has_sys]:
            if not (top := self.by_path.get(path)) or top.kind != kind:
                raise _moved(path)
            if (fd := self._open(top)) is None:  # it went while the table was read, and its masks with it
                raise _moved(path)
            os.close(fd)

    def _open(self, mount: Mount) -> int | None:
        """Open a mount's root, or return None if its path no longer leads there."""
        with suppress(OSError), syscalls.found(self._root, mount.path.lstrip("/")) as fd:
            if mounting.mount_id(fd) == mount.id:
                return os.dup(fd)
        return None

    def _is_covered(self, mount: Mount) -> bool:
        """Say whether a later mount, on a directory above it, hides this mount."""
        siblings = (each for each in self._by_id.values() if each.parent == mount.parent and each != mount)
        parent = self._by_id.get(mount.parent)
        return any(_lies_in(mount.path, each.path) for each in siblings) or bool(
            parent and parent != mount and self._is_covered(parent)
        )

    def clone(self, mounts: Iterable[Mount]) -> dict[Mount, int]:
        """Clone these mounts, but for hidden ones. Refuse the worker if any has been moved."""
        roots = {}
        for mount in mounts:
            if (fd := self._open(mount)) is not None:
                roots[mount] = fd
            elif not self._is_covered(mount):
                raise _moved(mount.path)
        try:
            with self._namespaces.visiting("mnt"):
                return {mount: mounting.clone_mount(fd) for mount, fd in roots.items()}
        finally:
            for fd in roots.values():
                os.close(fd)

    def clone_root(self) -> int:
        with self._namespaces.visiting("mnt"):
            return mounting.clone_mount(self._root)

    def image_layers(self) -> list[int]:
        """Return cloned mounts of the image's layers, the top one first.

        CRIU cannot dump an overlay that is stacked on the container's, so these are the runtime's own.
        """
        if (root := self.by_path["/"]).kind != "overlay":
            return [self.clone_root()]
        runtime = Process(int(self._idle.status_now()["PPid"][0]))
        # An overlay's options are paths as its maker saw them, which mean something only if that is the runtime.
        if not any(line.split(" ", 3)[2] == root.device for line in runtime.lines("mountinfo")):
            raise WorkerRefused("the worker's root file system is not one that the container runtime mounted")
        options = [option.partition("=")[::2] for option in root.options]
        base = Path(dict(options)["upperdir"]).parent.parent  # long lists of layers are relative to this
        layers = [
            base / layer
            for name, value in options
            if name in ("lowerdir", "lowerdir+")
            for layer in value.split(":")
        ]
        with syscalls.visiting(runtime.fd, "mnt"):
            return [mounting.clone_mount(layer) for layer in layers]
