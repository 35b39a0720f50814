"""A snapshot is restored on trial before its pause counts."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.sandbox.actors import Actor, eventually, layer_of, output_of
from unpin.sandbox.criu.engine import CriuEngine
from unpin.sandbox.engine import CheckpointFailed

MIB = 1 << 20
SPY = Path(__file__).parents[1] / "programs/trial_spy.py"
LARGE = f"""
    data = os.urandom({MIB}) * 64
    shared = mmap.mmap(-1, len(data)); shared.write(data)
    written = open('/written', 'w+b', 0); written.write(data); mapped = mmap.mmap(written.fileno(), 0)
    gone = open('/gone', 'wb', 0); gone.write(data); os.unlink('/gone')
    renamed = open('/old', 'wb', 0); renamed.write(data); os.link('/old', '/new'); os.unlink('/old')
    0"""


async def test_a_snapshot_that_would_not_restore_fails_the_pause_and_the_actor_runs_on(
    actor, worker, tmp_path
):
    await actor.start(worker())
    # CRIU saves such a socket, and then cannot bind it again.
    await actor.ask("""
        os.mkdir('/a'); s = socket.socket(socket.AF_UNIX); s.bind('/a/s'); s.listen()
        os.rename('/a', '/b'); Path('/a').touch()
        0""")
    with pytest.raises(CheckpointFailed, match=r"could not be resumed, as a trial showed: .*/a/s"):
        await actor.engine.checkpoint(actor.run, tmp_path / "snapshot")
    assert not (tmp_path / "snapshot").exists()

    await actor.ask("s.close()")
    await actor.move(worker())
    assert await actor.ask("os.listdir('/b')") == ["s"]


async def test_the_trial_changes_no_file_and_leaves_no_process(actor, worker, tmp_path):
    await actor.start(worker())
    await actor.ask(LARGE.replace("* 64", ""))
    await actor.ask("s = socket.socket(socket.AF_UNIX); s.bind('/s'); s.listen()\n0")

    def files():
        stats = {path.name: path.lstat() for path in layer_of(actor.run.home).iterdir()}
        return {name: (each.st_ino, each.st_size, each.st_mtime_ns) for name, each in stats.items()}

    async def nothing_has_the_trials_mounts():
        return not await output_of("sh", "-c", 'grep -ls "$0" /proc/[0-9]*/mountinfo', actor.run.home)

    before = files()
    await actor.engine.checkpoint(actor.run, tmp_path / "snapshot")
    assert files() == before
    await eventually(nothing_has_the_trials_mounts)
    await actor.engine.thaw(actor.run)
    assert await actor.ask("mapped[:] == shared[:] == data") is True


async def test_the_trial_holds_none_of_the_actors_memory_or_files_and_runs_no_instruction(
    paths, worker, tmp_path
):
    """The real CRIU runs, behind a script that looks at the trial's processes once they are all there."""
    spy, seen = tmp_path / "criu", tmp_path / "seen"
    spy.write_text(f'#!/bin/sh\nexec {sys.executable} {SPY} {paths.criu} {seen} "$@"')
    spy.chmod(0o755)
    async with CriuEngine(replace(paths, criu=spy)) as engine:
        actor = await Actor(engine, tmp_path).start(worker())
        await actor.ask(LARGE)
        with pytest.raises(CheckpointFailed):  # the script has answered CRIU in the agent's place
            await engine.checkpoint(actor.run, tmp_path / "snapshot")
    found = json.loads(seen.read_text())
    assert (found["states"], found["status"]) == (["t", "t"], 1)  # even with leave to go on
    assert max(found["memory"], found["files"]) < 8 * MIB
