"""Writing an actor's state to a directory. It runs in a process of its own."""

import os
from pathlib import Path

from unpin.sandbox import (
    cgroups,
    criu,
    files,
    freezer,
    held,
    images,
    labels,
    linux,
    namespaces,
    outsiders,
    storage,
)
from unpin.sandbox.engine import CheckpointFailed, NoRoom, SandboxError
from unpin.sandbox.held import Held
from unpin.sandbox.images import Image
from unpin.sandbox.namespaces import Foreign, Namespaces
from unpin.sandbox.node import NodePaths
from unpin.sandbox.process import Process
from unpin.sandbox.records import RunRecord, SnapshotRecord
from unpin.sandbox.stage import borrowed
from unpin.sandbox.unnamed import UnnamedFiles
from unpin.sandbox.worker import cgroups_of

_ATTEMPTS = 5
_COMMAND_MEMORY = "images/mm-2.img"  # the command is the init's first child, and so has pid 2


def checkpoint(paths: NodePaths, home: Path, into: Path) -> None:
    # A CRIU that is killed in a dump can take the actor with it, so this must outlive the agent and its pod.
    # The next agent waits for the lock.
    cgroups.leave_pod(cgroups_of(Process(os.getpid()), paths))
    with linux.locked(home):
        record = RunRecord.read(home)
        if not record or not (init := Process.find(record.init)):
            raise CheckpointFailed("the actor has ended")
        try:
            freezer.thaw(init, paths)  # CRIU cannot work in a frozen process
            _write(paths, home, record, init, into)
        except BaseException as error:
            full = _lacks_room(error, into)  # first, while the disk is as the failure left it
            freezer.thaw(init, paths)
            files.remove(into)
            if not isinstance(error, OSError | SandboxError):
                raise
            if init.ended():
                raise CheckpointFailed("the actor has ended") from None
            raise (NoRoom if full else CheckpointFailed)(str(error)) from None


def _lacks_room(error: BaseException, into: Path) -> bool:
    """Say whether a full disk caused the error. Its text is no evidence: it may name the actor's files."""
    if isinstance(error, CheckpointFailed):  # any other than NoRoom would be refused on any disk
        return isinstance(error, NoRoom)
    if isinstance(error, OSError) and error.errno in files.NO_ROOM:
        return True
    return files.disk_is_full(into)  # CRIU and cp give no errno


def _namespaces_of(init: Process) -> Namespaces:
    """A restore would make them anew as root, with whatever the actor had put there."""
    try:
        found = Namespaces(init, *namespaces.ALL)
        namespaces.check_user(init)
    except Foreign as namespace:
        raise CheckpointFailed(f"the actor's init has moved to {namespace}") from None
    return found


def _write(paths: NodePaths, home: Path, record: RunRecord, init: Process, into: Path) -> None:
    inside = _namespaces_of(init)
    mounts = [mount.path for mount in borrowed(inside.mounts)]
    log, status = (held.external_key(init.proc / "fd" / fd) for fd in "34")
    options = [
        f"--tree={init.pid}",
        "--leave-running",  # but frozen
        *criu.DUMP,
        *(f"--irmap-scan-path={path}" for path in _watchable(init)),
        *(f"--external=mnt[{path}]:{criu.mount_key(path)}" for path in mounts),
        *(f"--external={key}" for key in (log, status)),
    ]
    into.mkdir(mode=0o700, parents=True, exist_ok=True)
    holding = _dump(paths, record, init, inside, into / "images", options)
    if not (into / _COMMAND_MEMORY).exists():  # such a snapshot would replace a good one, and never run
        raise CheckpointFailed("the actor has ended")
    used = _storage_used(home, record, init)
    held.save(holding, into / "held")

    listing = into / "images/files.img"
    image = Image.parse(listing.read_bytes())
    images.unbind_pod_addresses(image)
    images.move_watches(image, held.portable)
    listing.write_bytes(bytes(image))

    files.copy_layer(home / "upper", into / "layer")
    output = os.readlink(init.proc / "fd/1")
    SnapshotRecord(record.confinement, mounts, list(holding), output, log, status, used).write(into)


def _storage_used(home: Path, record: RunRecord, init: Process) -> int:
    (unnamed := UnnamedFiles(init)).search()
    if (used := storage.used(home, unnamed.deleted_bytes)) > record.storage_limit:
        raise CheckpointFailed(storage.excess(used, record.storage_limit))
    return used


def _watchable(init: Process) -> list[str]:
    """Where CRIU looks for the targets of inotify watches: overlayfs cannot name them."""
    with os.scandir(init.proc / "root") as entries:
        names = {entry.name for entry in entries if entry.is_dir(follow_symlinks=False)}
    return [f"/{name}" for name in sorted(names - {"proc", "sys", "dev"}, key=lambda name: name == "usr")]


def _dump(
    paths: NodePaths,
    record: RunRecord,
    init: Process,
    inside: Namespaces,
    directory: Path,
    options: list[str],
) -> dict[Held, Path]:
    """CRIU must be told of held files before it stops the actor, so go again if it opened one meanwhile."""

    def share_namespaces() -> None:  # CRIU leaves out those that it shares with the actor
        for kind in ("net", "cgroup"):
            os.setns(inside.fds[kind])

    def freeze(_: Process) -> None:
        _namespaces_of(init)  # only now can it no longer move
        if any(outsiders.find(init, paths)):
            raise CheckpointFailed("a command that is no child of the actor keeps running inside it")
        freezer.freeze(init, paths)

    for process in outsiders.find(init, paths):
        process.kill()
    work = linux.memory_directory()  # the home's disk may be full
    owner = (record.confinement.uid, record.confinement.gid)
    context = labels.file_context(inside.mounts["/"])
    declared = set(held.survey(init, inside.mounts, record.stage_device))
    for _ in range(_ATTEMPTS):
        directory.mkdir()
        externals = [f"--external={each.key}" for each in declared]
        arguments = [*options, *externals]
        criu.run(paths, "dump", directory, work, arguments, freeze, owner, share_namespaces, context=context)
        holding = held.survey(init, inside.mounts, record.stage_device)
        if not (late := set(holding) - declared):
            return holding
        declared |= late
        freezer.thaw(init, paths)
        files.remove(directory)
    raise CheckpointFailed(f"the actor keeps opening other files in its volumes, last {late.pop().path}")
