"""Writes an actor's state to a directory with CRIU."""

import os
from collections.abc import Callable
from pathlib import Path

from unpin.sandbox.changes import maps
from unpin.sandbox.changes.saver import Saver
from unpin.sandbox.criu import external_files, images, program, trial
from unpin.sandbox.criu.deadlock import DeadlockWatch
from unpin.sandbox.criu.external_files import ExternalFile
from unpin.sandbox.criu.images import Image
from unpin.sandbox.criu.left_pages import LeftPages
from unpin.sandbox.criu.messages import FileEntry
from unpin.sandbox.criu.program import CriuPaths
from unpin.sandbox.criu.record import SnapshotRecord
from unpin.sandbox.engine import CheckpointFailed
from unpin.sandbox.layer import layer
from unpin.sandbox.linux import files, forking, labels, mounting, namespaces
from unpin.sandbox.linux.namespaces import ForeignNamespace, Namespaces
from unpin.sandbox.linux.process import Process
from unpin.sandbox.run import freezer, strays
from unpin.sandbox.run.checkpoint import storage_used
from unpin.sandbox.run.mounts import borrowed
from unpin.sandbox.run.records import RunRecord

_ATTEMPTS = 5
_MOST_WATCHABLE = 1000  # entries of the root directory; each is an argument of CRIU
_COMMAND_MEMORY = "images/mm-2.img"  # the command is the init's first child, and so has pid 2


def _namespaces_of(init: Process) -> Namespaces:
    """Open the init's namespaces, and refuse any that the actor made itself.

    A restore would make those anew as root, with whatever the actor had put there.
    """
    try:
        found = Namespaces(init, *namespaces.ALL)
        namespaces.check_user(init)
    except ForeignNamespace as namespace:
        raise CheckpointFailed(f"the actor's init has moved to {namespace}") from None
    return found


def dump(
    paths: CriuPaths, home: Path, record: RunRecord, init: Process, into: Path, saver: Saver | None = None
) -> None:
    """Write CRIU's images, the external files, the layer and the record, try them, and leave the actor frozen."""
    inside = _namespaces_of(init)
    mounts = [mount.path for mount in borrowed(inside.mounts)]
    log, status = (external_files.external_key(init.proc / "fd" / fd) for fd in "34")
    left = LeftPages(init, saver)
    options = [
        f"--tree={init.pid}",
        "--leave-running",  # but frozen
        *program.DUMP,
        *left.options(),
        *(f"--irmap-scan-path={path}" for path in _watchable(init)),
        *(f"--external=mnt[{path}]:{program.mount_key(path)}" for path in mounts),
        *(f"--external={key}" for key in (log, status)),
    ]
    output = os.readlink(init.proc / "fd/1")

    def save_files(external: dict[ExternalFile, Path]) -> None:
        if not (into / _COMMAND_MEMORY).exists():  # such a snapshot would replace a good one, and never run
            raise CheckpointFailed("the actor has ended")
        used = storage_used(home, record, init)
        external_files.save(external, into / "held")
        _make_portable(into / "images/files.img")
        saved = SnapshotRecord(record.confinement, mounts, list(external), output, log, status, used)
        saved.write(into, maps.FORMAT if saver else layer.FORMAT if layer.is_image(home) else 1)
        left.prepare(into)
        with forking.meanwhile(lambda: trial.try_restore(paths, home, init, inside, into)):
            layer.save(home, into, saver)
            left.save(into)

    into.mkdir(mode=0o700, parents=True, exist_ok=True)
    _run_criu(paths, record, init, inside, into / "images", options, save_files)


def _make_portable(listing: Path) -> None:
    image = Image.parse(listing.read_bytes(), FileEntry)
    images.unbind_pod_addresses(image)
    images.move_watches(image, external_files.portable)
    listing.write_bytes(bytes(image))


def _watchable(init: Process) -> list[str]:
    """List the paths under which CRIU looks for the targets of inotify watches: overlayfs cannot name them."""
    with os.scandir(init.proc / "root") as entries:
        found = [
            each for each in entries if each.name not in ("proc", "sys", "dev") and not each.is_symlink()
        ]
    found.sort(key=lambda entry: not entry.is_dir(follow_symlinks=False))
    names = sorted((entry.name for entry in found[:_MOST_WATCHABLE]), key=lambda name: name == "usr")
    return [f"/{name}" for name in names]


def _run_criu(
    paths: CriuPaths,
    record: RunRecord,
    init: Process,
    inside: Namespaces,
    directory: Path,
    options: list[str],
    save_files: Callable[[dict[ExternalFile, Path]], None],
) -> None:
    """Have CRIU dump the actor, freeze the actor, and call `save_files` with its external files.

    That call comes before CRIU ends, while each open file that has lost its name has a link that CRIU made.

    CRIU must be told of the external files before it stops the actor, so this goes again if the actor opened one
    meanwhile.
    """
    late: set[ExternalFile] = set()

    def share_namespaces() -> None:  # CRIU leaves out those that it shares with the actor
        for kind in ("net", "cgroup"):
            os.setns(inside.fds[kind])

    def freeze_and_save(_: Process) -> None:
        nonlocal late
        _namespaces_of(init)  # only now can it no longer move
        if any(strays.find(init, paths)):
            raise CheckpointFailed("a command that is no child of the actor keeps running inside it")
        freezer.freeze(init, paths)
        external = external_files.survey(init, inside.mounts, record.stage_device)
        if not (late := set(external) - declared):
            save_files(external)

    for process in strays.find(init, paths):
        process.kill()
    work = mounting.memory_directory()  # the home's disk may be full
    owner = (record.confinement.uid, record.confinement.gid)
    context = labels.file_context(inside.mounts["/"])
    declared = set(external_files.survey(init, inside.mounts, record.stage_device))
    for _ in range(_ATTEMPTS):
        directory.mkdir()
        externals = [f"--external={each.key}" for each in declared]
        arguments = [*options, *externals]
        program.run(
            paths,
            "dump",
            directory,
            work,
            arguments,
            freeze_and_save,
            owner,
            share_namespaces,
            context=context,
            is_stuck=DeadlockWatch(init).is_stuck,
        )
        if not late:
            return
        declared |= late
        freezer.thaw(init, paths)
        files.remove(directory)
    raise CheckpointFailed(f"the actor keeps opening other files in its volumes, last {late.pop().path}")
