"""Writes an actor's state to a directory. It needs a process of its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unpin.sandbox.changes.saver import Saver
from unpin.sandbox.engine import CheckpointFailed, FilesDamaged, NoRoom, Reuse, SandboxError, Unconfirmed
from unpin.sandbox.layer import layer
from unpin.sandbox.linux import cgroups, files, syscalls
from unpin.sandbox.linux.process import Process
from unpin.sandbox.paths import NodePaths
from unpin.sandbox.run import first_pages, freezer, loading, variables
from unpin.sandbox.run.checkpointer import Checkpointer, IncrementalCheckpointer
from unpin.sandbox.run.engine_record import EngineRecord
from unpin.sandbox.run.records import RunRecord
from unpin.sandbox.usage import storage
from unpin.sandbox.usage.unnamed import UnnamedFiles
from unpin.sandbox.worker.container import cgroups_of


def checkpoint(
    paths: NodePaths, checkpointer: Checkpointer, home: Path, into: Path, reuse: Reuse | None = None
) -> Unconfirmed:
    """Write a snapshot and leave the actor frozen. On a failure, thaw the actor and remove the snapshot."""
    saver = reuse and Saver(paths, into, reuse)
    with outliving_the_agent(paths, home):
        record = RunRecord.read(home)
        if not record or not (init := Process.find(record.init)):
            raise CheckpointFailed("the actor has ended")
        if unloaded := loading.read(home):  # a dump would take the missing pages for zeros
            raise CheckpointFailed(unloaded.failure or "the actor's memory is still being loaded")
        try:
            with writing(into):
                freezer.thaw(init, paths)  # a frozen process cannot be dumped
                if saver and isinstance(checkpointer, IncrementalCheckpointer):
                    checkpointer.dump_changes(home, record, init, into, saver)
                else:
                    checkpointer.dump(home, record, init, into)
                EngineRecord(checkpointer.name, checkpointer.version).write(into)
                first_pages.save(home, into)
                variables.carry(home, into)
        except BaseException as error:
            freezer.thaw(init, paths)
            if isinstance(error, CheckpointFailed) and (init.ended() or init.dying()):
                raise CheckpointFailed("the actor has ended") from None
            if isinstance(error, CheckpointFailed):  # it may name the actor's files or processes
                raise type(error)(variables.conceal(str(error), home)) from None
            raise
    return saver.unconfirmed if saver else {}


def save_files(paths: NodePaths, home: Path, into: Path) -> None:
    """Write a snapshot that has only the layer."""
    with outliving_the_agent(paths, home), writing(into):
        into.mkdir(mode=0o700, parents=True, exist_ok=True)
        layer.save(home, into)


@contextmanager
def outliving_the_agent(paths: NodePaths, home: Path) -> Iterator[None]:
    """Leave the agent's pod, since a dump that is killed can take the actor with it. The next agent waits for the
    lock.
    """
    cgroups.leave_pod(cgroups_of(Process(os.getpid()), paths))
    with syscalls.locked(home):
        yield


@contextmanager
def writing(into: Path) -> Iterator[None]:
    """If the block fails, remove the snapshot and raise CheckpointFailed."""
    try:
        yield
    except BaseException as error:
        full = _lacks_room(error, into)  # first, while the disk is as the failure left it
        files.remove(into)
        if isinstance(error, FilesDamaged) or not isinstance(error, OSError | SandboxError):
            raise
        raise (NoRoom if full else CheckpointFailed)(str(error)) from None


def _lacks_room(error: BaseException, into: Path) -> bool:
    """Say whether a full disk caused the error. Its text is no evidence: it may name the actor's files."""
    if isinstance(error, CheckpointFailed):  # any other than NoRoom would be refused on any disk
        return isinstance(error, NoRoom)
    if isinstance(error, OSError) and error.errno in files.NO_ROOM:
        return True
    return files.disk_is_full(into)  # a program that failed, such as cp, gives no errno


def storage_used(home: Path, record: RunRecord, init: Process) -> int:
    """Measure all of a frozen actor's files, and refuse the checkpoint if they exceed its limit."""
    unnamed = UnnamedFiles(init)
    if not layer.is_image(home):
        unnamed.search()
    if (used := storage.used(home, record.storage_limit, unnamed.deleted_bytes)) > record.storage_limit:
        raise CheckpointFailed(storage.excess(used, record.storage_limit))
    return used
