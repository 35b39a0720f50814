"""Fuzzes the manifest: any bytes, then any signed header, then any signed body, whose tree is made.

It needs root, to confine itself to a scratch directory. See docs/formats.md for the command.
"""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import atheris
from blake3 import blake3

with atheris.instrument_imports(include=["unpin.store"]):
    from unpin.store import Store, StoreError, tree
    from unpin.store.manifest import Keyring

from tests.unit.store.trees import KEY, odd_tree, privileged_tree, put

KEYRING = Keyring([KEY])
HEADER = b'{"namespace":"team","id":"s1","kind":"adopted","sizeBytes":0,"dataBytes":0,"bodyHash":"%s"}\n'


def signed(line, body):
    return KEYRING._signature(next(iter(KEYRING._keys)), line) + line + body


def examples(home):
    store = Store(home, [KEY])
    for number, files in enumerate([{}, {"a/b": b"c"}, odd_tree, privileged_tree]):
        whole = store.export_manifest(put(store, files))
        _, header, body = whole.split(b"\n", 2)
        for depth, part in enumerate((whole, header, body)):
            yield f"{number}-{depth}", bytes([depth]) + part
        store.delete("team", "s1")


def make(entries):
    root, before = b"/outside/root", tree.describe(b"/outside", b"victim")[0]
    with suppress(OSError):  # the file system has limits of its own
        for entry in entries:
            tree.make(root, entry)
        for entry in reversed(entries):
            if not entry.link:
                tree.set_metadata(root + b"/" + entry.path, entry)
    shutil.rmtree(root)
    assert sorted(os.listdir("/")) == ["corpus", "outside"]
    assert os.listdir("/outside") == ["victim"]
    assert tree.describe(b"/outside", b"victim")[0] == before


def check(data):
    os.chroot(".")  # not sooner, since the fuzzer loads its library as it starts
    depth, data = data[:1], data[1:]
    if depth == b"\1":
        data = signed(data + b"\n", b"")
    elif depth != b"\0":
        data = signed(HEADER % blake3(data).hexdigest().encode(), data)
    try:
        manifest = KEYRING.decode(data, "team", "s1", KEYRING.read_header(BytesIO(data), "team", "s1")[1])
    except StoreError:
        return
    for chunk in range(min(manifest.pages.chunk_count, 3)):
        manifest.pages.describe(chunk)
    assert all(entry.size == 0 or (entry.size > 0 and entry.path) for entry in manifest.entries)
    make(manifest.entries)


if __name__ == "__main__":
    jail = Path(tempfile.mkdtemp(prefix="fuzz-"))
    for name in ("corpus", "outside"):
        (jail / name).mkdir()
    (jail / "outside/victim").touch()
    with tempfile.TemporaryDirectory() as home:
        for name, example in examples(Path(home)):
            (jail / "corpus" / name).write_bytes(example)
    os.chdir(jail)
    atheris.Setup([*sys.argv, "corpus"], check)
    atheris.Fuzz()
