"""A power cut cannot be staged, so these record the real calls and check their order."""

import os
from pathlib import Path

from unpin.store import disk


def record_syncs(monkeypatch):
    events = []

    def spy(module, name, event):
        real = getattr(module, name)

        def recorded(*arguments):
            result = real(*arguments)
            events.append(event(*arguments))
            return result

        monkeypatch.setattr(module, name, recorded)

    spy(os, "fsync", lambda fd: ("sync", os.fstat(fd).st_ino))
    spy(os, "rename", lambda _, target: ("rename", Path(os.fsdecode(target))))
    spy(os, "pwrite", lambda fd, *_: ("write", os.fstat(fd).st_ino))
    spy(disk, "sync_file_system", lambda _: ("sync all", None))
    return events


def assert_synced_before_it_appeared(events, copy):
    directory = copy.path.parent
    appeared = events.index(("rename", directory))
    for path in (directory, *directory.rglob("*")):
        inode = path.stat().st_ino
        own = [kind for kind, subject in events[:appeared] if subject == inode or kind == "sync all"]
        assert own[-1:] in (["sync"], ["sync all"]), path
    assert ("sync", directory.parent.stat().st_ino) in events[appeared:]
