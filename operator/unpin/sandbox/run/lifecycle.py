"""Operations on a launched run. Each runs in a process of its own."""

from contextlib import suppress
from pathlib import Path

from unpin.sandbox.engine import Run
from unpin.sandbox.linux import files, syscalls
from unpin.sandbox.linux.process import Process
from unpin.sandbox.paths import NodePaths
from unpin.sandbox.run import freezer
from unpin.sandbox.run.records import RunRecord
from unpin.sandbox.worker.container import actors_among


def init_of(home: Path) -> Process | None:
    record = RunRecord.read(home)
    return Process.find(record.init) if record else None


def find(home: Path) -> Run | None:
    with suppress(FileNotFoundError), syscalls.locked(home):  # a launch may outlive the agent that began it
        if (record := RunRecord.read(home)) and record.init:
            if not record.released and (init := Process.find(record.init)) and init.stopped():
                init.continue_family()  # an agent of the first release holds a restored actor with SIGSTOP
            return record.run(home)
    return None


def thaw(paths: NodePaths, home: Path) -> None:
    with suppress(FileNotFoundError), syscalls.locked(home):
        if init := init_of(home):
            freezer.thaw(init, paths)


def kill(paths: NodePaths, home: Path) -> None:
    if not (record := RunRecord.read(home)):
        return
    init = Process.find(record.init)
    if not record.init and (idle := Process.find(record.worker)):  # its launch was cut short
        init = actors_among(idle.children()).get(record.run_id)
    if init:
        freezer.kill(init, paths)


def evict(paths: NodePaths, home: Path, kill_reason: str) -> None:
    with suppress(FileNotFoundError), syscalls.locked(home):
        if init_of(home):
            with suppress(OSError):  # the disk is full, and only this agent will know why
                (home / "verdict").write_text(kill_reason)
            kill(paths, home)


def discard(paths: NodePaths, home: Path) -> None:
    with suppress(FileNotFoundError), syscalls.locked(home):
        kill(paths, home)
        files.remove(home)
