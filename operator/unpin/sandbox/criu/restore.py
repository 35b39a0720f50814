"""Brings an actor back from a snapshot with CRIU."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from google.protobuf.message import Message

from unpin.sandbox.criu import external_files, images, program, restored
from unpin.sandbox.criu.images import Image
from unpin.sandbox.criu.messages import FileEntry, MountEntry
from unpin.sandbox.criu.program import CriuPaths
from unpin.sandbox.criu.record import SnapshotRecord
from unpin.sandbox.linux import files, labels, mounting, syscalls
from unpin.sandbox.linux.mounting import Flag
from unpin.sandbox.linux.process import Process
from unpin.sandbox.run.launch import Attempt
from unpin.sandbox.run.mounts import OWN_MOUNTS, StagedMounts


def _fit_images(snapshot: Path, saved: SnapshotRecord, staged: StagedMounts, by_path: dict[str, str]) -> Path:
    """Mount a read-only view of CRIU's images, with edited copies over those that must name this pod's paths."""
    view = staged.directory / "images"
    view.mkdir()
    mounting.bind(snapshot / "images", view, Flag.RDONLY | Flag.INERT)

    @contextmanager
    def editing(original: Path, kind: type[Message]) -> Iterator[Image]:
        yield (image := Image.parse(original.read_bytes(), kind))
        (edited := staged.directory / original.name).write_bytes(bytes(image))
        mounting.bind(edited, original, Flag.RDONLY | Flag.INERT)

    if saved.held or images.has_watches((view / "files.img").read_bytes()):
        with editing(view / "files.img", FileEntry) as image:
            images.place_external_files(image, {each.key for each in saved.held}, by_path)
            images.move_watches(image, partial(external_files.nearest, staged=staged))
    lacking = set(saved.mounts) - set(staged.places)
    if (
        lacking
        or labels.node_module() == labels.SELINUX
        or saved.confinement.label.startswith(labels.SELINUX)
    ):
        for path in view.glob("mountpoints-*.img"):
            with editing(path, MountEntry) as image:
                images.drop_mounts(image, lacking)
                images.change_mount_options(image, OWN_MOUNTS, staged.labelled)
    return view


def restore(
    paths: CriuPaths,
    attempt: Attempt,
    staged: StagedMounts,
    snapshot: Path,
    wait_for_permission: Callable[[], object],
) -> None:
    """Copy the snapshot's layer, have CRIU restore the processes, and check them before they run."""
    launch, confinement, saved = attempt.launch, attempt.confinement, SnapshotRecord.read(snapshot)
    attempt.check_snapshot(saved.confinement, saved.storage_used)
    with files.copying_layer(snapshot / "layer", launch.home / "upper"):
        inherited = external_files.reopen(saved.held, snapshot / "held", staged)
        inherited |= {saved.output: attempt.output, saved.log: attempt.log, saved.status: attempt.status}
        view = _fit_images(snapshot, saved, staged, external_files.by_path(saved.held, saved.mounts, staged))
        attempt.watch.lap("images")
    staged.mount_root(launch.run_id)
    attempt.watch.lap("layer")
    options = [
        "--restore-detached",
        f"--root={staged.root}",
        f"--lsm-profile={confinement.label or 'none:'}",
        *(f"--external=mnt[{program.mount_key(path)}]:{place}" for path, place in staged.places.items()),
        *(f"--inherit-fd=fd[{fd}]:{key}" for key, fd in inherited.items()),
    ]

    def prepare() -> None:
        for fd in inherited.values():
            os.set_inheritable(fd, True)
        syscalls.leave_keyring()
        os.setgroups([])  # CRIU leaves its own to a process that had none
        os.unshare(os.CLONE_NEWNS)
        mounting.mount("proc", "/proc", Flag.NONE)  # of the worker's PID namespace

    admission = 0.0

    def admit(restorer: Process) -> None:
        nonlocal admission
        began = time.perf_counter()
        init = attempt.restored = restored.init_below(restorer)
        restored.finish(init, staged, confinement, launch.actor, attempt.output)
        wait_for_permission()
        attempt.admit(init)
        admission = time.perf_counter() - began

    seconds = program.run(
        paths,
        "restore",
        view,
        launch.home,
        options,
        admit,
        (confinement.uid, confinement.gid),
        prepare,
        attempt.slot.spawn,
        attempt.worker.file_context,
    )
    attempt.watch.lap("fork", criu=seconds, release=admission)
