"""Saves the pages of an actor that is running, as a base for its pause. It needs a process of its own."""

from pathlib import Path

from unpin.sandbox.changes import processes
from unpin.sandbox.changes.saver import Saver
from unpin.sandbox.engine import CheckpointFailed, Reuse, Unconfirmed
from unpin.sandbox.layer import layer
from unpin.sandbox.paths import NodePaths
from unpin.sandbox.run.checkpoint import outliving_the_agent, writing
from unpin.sandbox.run.commands import CALLER
from unpin.sandbox.run.lifecycle import init_of


def draft(paths: NodePaths, home: Path, into: Path, reuse: Reuse) -> Unconfirmed:
    if not (init := init_of(home)):
        raise CheckpointFailed("the actor has ended")
    with writing(into):
        into.mkdir(mode=0o700, parents=True, exist_ok=True)
        with outliving_the_agent(paths, home):  # which would otherwise leave the layer frozen
            spans = layer.spans_in_use(home)
        saver = Saver(paths, into, reuse, until=CALLER)
        layer.save_draft(home, into, spans, saver)
        for _, process in processes.with_pids(init, processes.large_ones(init, reuse.least_bytes)):
            saver.save_memory(process, processes.plain_mappings(process), is_running=True)
    return saver.unconfirmed
