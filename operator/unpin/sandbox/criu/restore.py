"""Brings an actor back from a snapshot with CRIU."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from google.protobuf.message import Message

from unpin.sandbox.criu import external_files, images, lazy_restore, left_pages, program, restored
from unpin.sandbox.criu.images import Image
from unpin.sandbox.criu.lazy_restore import LazyRestore
from unpin.sandbox.criu.messages import FileEntry, MountEntry
from unpin.sandbox.criu.program import CriuPaths
from unpin.sandbox.criu.record import SnapshotRecord
from unpin.sandbox.engine import LazySnapshot
from unpin.sandbox.linux import forking, labels, mounting, syscalls
from unpin.sandbox.linux.mounting import Flag
from unpin.sandbox.linux.process import Process
from unpin.sandbox.run.launch import Attempt
from unpin.sandbox.run.mounts import OWN_MOUNTS, Stage, StagedMounts
from unpin.sandbox.worker.confinement import Confinement


def _fit_images(
    snapshot: Path, saved: SnapshotRecord, staged: Stage, by_path: dict[str, str], replaced: dict[str, bytes]
) -> Path:
    """Mount a read-only view of CRIU's images, with edited copies over those that must name this pod's paths."""
    view = staged.directory / "images"
    view.mkdir()
    mounting.bind(snapshot / "images", view, Flag.RDONLY | Flag.INERT)
    for name in left_pages.DIRECTORIES:
        if (view / name).exists():
            mounting.bind(snapshot / name, view / name, Flag.RDONLY | Flag.INERT)

    def replace(name: str, content: bytes) -> None:
        (staged.directory / name).write_bytes(content)
        mounting.bind(staged.directory / name, view / name, Flag.RDONLY | Flag.INERT)

    @contextmanager
    def editing(original: Path, kind: type[Message]) -> Iterator[Image]:
        yield (image := Image.parse(original.read_bytes(), kind))
        replace(original.name, bytes(image))

    for name, content in replaced.items():
        replace(name, content)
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


@dataclass(frozen=True)
class Target:
    """Where CRIU restores."""

    stage: Stage  # with its root mounted
    confinement: Confinement
    streams: tuple[int, int, int]  # the init's output, log and status
    logs: Path  # for CRIU's own
    spawn: forking.Spawner
    lazy: LazyRestore | None = None


def run_criu(
    paths: CriuPaths,
    snapshot: Path,
    saved: SnapshotRecord,
    target: Target,
    while_traced: Callable[[Process], object],
    more_options: Iterable[str] = (),
) -> float:
    """Restore the processes, and return the seconds that CRIU worked. `while_traced` is as for `program.run`."""
    stage, confinement = target.stage, target.confinement
    inherited = external_files.reopen(saved.held, snapshot / "held", stage)
    inherited |= zip((saved.output, saved.log, saved.status), target.streams, strict=True)
    by_path = external_files.by_path(saved.held, saved.mounts, stage)
    view = _fit_images(snapshot, saved, stage, by_path, target.lazy.pagemaps() if target.lazy else {})
    options = [
        "--restore-detached",
        f"--root={stage.root}",
        f"--lsm-profile={confinement.label or 'none:'}",
        *(f"--external=mnt[{program.mount_key(path)}]:{place}" for path, place in stage.places.items()),
        *(f"--inherit-fd=fd[{fd}]:{key}" for key, fd in inherited.items()),
        *more_options,
        *([lazy_restore.OPTION] if target.lazy else []),
    ]

    def prepare() -> None:
        for fd in inherited.values():
            os.set_inheritable(fd, True)
        if target.lazy:
            lazy_restore.forbid_huge_pages()
        syscalls.leave_keyring()
        os.setgroups([])  # CRIU leaves its own to a process that had none
        os.unshare(os.CLONE_NEWNS)
        mounting.mount("proc", "/proc", Flag.NONE)  # of the PID namespace that CRIU is in

    owner = confinement.uid, confinement.gid
    return program.run(
        paths,
        "restore",
        view,
        target.logs,
        options,
        while_traced,
        owner,
        prepare,
        target.spawn,
        stage.context,
    )


def restore(
    paths: CriuPaths,
    attempt: Attempt,
    staged: StagedMounts,
    snapshot: Path,
    wait_for_permission: Callable[[], object],
    unchecked: LazySnapshot | None = None,
) -> None:
    """Make the layer from the snapshot's, have CRIU restore the processes, and check them before they run."""
    launch, confinement, saved = attempt.launch, attempt.confinement, SnapshotRecord.read(snapshot)
    attempt.check_snapshot(saved.confinement, saved.storage_used)
    lazy = None
    if unchecked:
        lazy = LazyRestore(paths, launch.home, snapshot, unchecked, attempt.memory.limit)
        lazy.start_loader()
        attempt.watch.lap("plan")
    attempt.make_layer(staged, snapshot)
    staged.mount_root(launch.run_id)
    attempt.watch.lap("layer")
    admission = 0.0

    def admit(restorer: Process) -> None:
        nonlocal admission
        began = time.perf_counter()
        init = attempt.restored = restored.init_below(restorer)
        restored.finish(init, staged, confinement, launch.actor, attempt.output)
        if lazy:
            lazy.hand_over(init)
        wait_for_permission()
        attempt.admit(init)
        admission = time.perf_counter() - began

    streams = attempt.output, attempt.log, attempt.status
    target = Target(staged, confinement, streams, launch.home, attempt.slot.spawn, lazy)
    seconds = run_criu(paths, snapshot, saved, target, admit)
    attempt.watch.lap("fork", criu=seconds, release=admission)
