"""Restores a new snapshot on trial, while its actor is still frozen and could run on.

The trial has namespaces of its own. It sees the actor's files through an overlay in memory, so it changes none.
CRIU leaves the memory empty, and kills the processes before any of them has run an instruction.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

from unpin.sandbox.criu import restore, restored
from unpin.sandbox.criu.images import Image
from unpin.sandbox.criu.messages import FileEntry
from unpin.sandbox.criu.program import CriuPaths
from unpin.sandbox.criu.record import SnapshotRecord
from unpin.sandbox.engine import SandboxError
from unpin.sandbox.linux import forking, labels, mounting, syscalls
from unpin.sandbox.linux.namespaces import Namespaces
from unpin.sandbox.linux.process import Process
from unpin.sandbox.linux.syscalls import Resolve
from unpin.sandbox.run.mounts import Stage, borrowed
from unpin.sandbox.worker import network
from unpin.sandbox.worker.mounts import WorkerMounts

_STAGE_BYTES = 256 << 20  # for the files that are open in volumes
_OPTIONS = ("--trial", "--file-validation=filesize")


class _Passed(Exception):
    """Every process is there, and has passed the checks of a restore."""


def try_restore(paths: CriuPaths, home: Path, init: Process, inside: Namespaces, snapshot: Path) -> None:
    """Raise SandboxError unless the snapshot restores. It needs a process of its own."""
    saved = SnapshotRecord.read(snapshot)

    def check(restorer: Process) -> None:
        restored.check(restored.init_below(restorer), saved.confinement)
        raise _Passed

    try:
        stage = _stage_like_the_actors(home, init, inside)
        _hollow_out(stage.root, snapshot / "images/files.img")
        with inside.visiting("net"):
            interface = network.own_interface()
        network.isolate(interface[0] if interface else "")
        log, status = (
            os.open(stage.directory / name, os.O_WRONLY | os.O_CREAT, 0o600) for name in ("log", "status")
        )
        target = restore.Target(
            stage, saved.confinement, (os.pipe()[1], log, status), stage.directory, forking.spawn
        )
        forking.confine_children()
        with suppress(_Passed):
            restore.run_criu(paths, snapshot, saved, target, check, _OPTIONS)
    except (SandboxError, OSError) as error:
        raise SandboxError(f"the snapshot could not be resumed, as a trial showed: {error}") from None


def _stage_like_the_actors(home: Path, init: Process, inside: Namespaces) -> Stage:
    """Take the mounts from the actor itself: its worker may be ending, or may have been tampered with."""
    mounting.private_mounts()
    mounts = WorkerMounts(init, inside)
    root, trees = mounts.clone_root(), mounts.clone(borrowed(mounts.by_path))
    stage = Stage(home, labels.file_context(mounts.by_path["/"]), [root], _STAGE_BYTES)
    for index, (mount, tree) in enumerate(trees.items()):
        stage.places[mount.path] = stage.directory / f"mount{index}"
        mounting.attach_new(tree, stage.places[mount.path])
    for name in ("upper", "work"):
        (stage.layer / name).mkdir(parents=True)
    stage.mount_root("trial")
    return stage


def _hollow_out(root: Path, listing: Path) -> None:
    """Replace the actor's open files with holes of their size. CRIU's opening one to write would copy it."""
    names = {entry.name for entry in Image.parse(listing.read_bytes(), FileEntry).parts("regular")}
    with syscalls.opened(root, os.O_PATH) as top:
        for name in (os.fsdecode(name).lstrip("/") for name in names):
            # One that is not there is in a volume or deleted, and whether that matters is for CRIU to say.
            with suppress(OSError), syscalls.found(top, name, Resolve.NO_LINKS | Resolve.BENEATH) as found:
                if stat.S_ISREG((info := os.fstat(found)).st_mode) and info.st_size:
                    with syscalls.opened(f"/proc/self/fd/{found}", os.O_WRONLY | os.O_TRUNC) as fd:
                        os.ftruncate(fd, info.st_size)
