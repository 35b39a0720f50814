"""Finds, thaws, kills and removes a launched run. All but `init_of` need a process of their own."""

from contextlib import suppress
from pathlib import Path

from unpin.sandbox.engine import Run
from unpin.sandbox.layer import layer
from unpin.sandbox.linux import files, syscalls
from unpin.sandbox.linux.process import Process
from unpin.sandbox.paths import NodePaths
from unpin.sandbox.run import freezer, loading
from unpin.sandbox.run.records import RunRecord
from unpin.sandbox.worker.container import actors_among


def init_of(home: Path) -> Process | None:
    """Return the run's init, or None if the run has ended or never began."""
    record = RunRecord.read(home)
    return Process.find(record.init) if record else None


def find(home: Path) -> Run | None:
    """Return the run that was launched in this home, or None if the actor's code never ran."""
    with suppress(FileNotFoundError), syscalls.locked(home):  # a launch may outlive the agent that began it
        layer.thaw(home)
        if (record := RunRecord.read(home)) and record.init:
            if not record.released and (init := Process.find(record.init)) and init.stopped():
                init.continue_family()  # an agent of the first release stops a restored actor with SIGSTOP
            return record.run(home)
    return None


def thaw(paths: NodePaths, home: Path) -> None:
    with suppress(FileNotFoundError), syscalls.locked(home):
        layer.thaw(home)
        # No checkpoint freezes an actor that is loading, but its loader may.
        if (init := init_of(home)) and not loading.read(home):
            freezer.thaw(init, paths)


def thaw_layer(home: Path) -> None:
    with suppress(FileNotFoundError), syscalls.locked(home):
        layer.thaw(home)


def kill(paths: NodePaths, home: Path) -> None:
    """Kill the run's processes, also those of a launch that was cut short."""
    if not (record := RunRecord.read(home)):
        return
    init = Process.find(record.init)
    if not record.init and (idle := Process.find(record.worker)):  # its launch was cut short
        init = actors_among(idle.children()).get(record.run_id)
    if init:
        freezer.kill(init, paths)


def evict(paths: NodePaths, home: Path, kill_reason: str) -> None:
    """Kill a run, and note the reason in its home for `ending.explain`."""
    with suppress(FileNotFoundError), syscalls.locked(home):
        if init_of(home):
            with suppress(OSError):  # the disk is full, and only this agent will know why
                (home / "verdict").write_text(kill_reason)
            kill(paths, home)


def discard(paths: NodePaths, home: Path) -> None:
    """Kill a run and remove its home."""
    with suppress(FileNotFoundError), syscalls.locked(home):
        layer.thaw(home)
        kill(paths, home)
        files.remove(home)
