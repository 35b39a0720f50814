"""Fuzzes each end of a transfer with what the other end might send inside TLS. See docs/formats.md."""

import ssl
import sys
import tempfile
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["unpin.transfer", "unpin.store"]):
    from unpin.store import Store
    from unpin.transfer import TransferServer
    from unpin.transfer.bases import choose_bases
    from unpin.transfer.meter import unmetered
    from unpin.transfer.stream import Stream
    from unpin.transfer.wire import Ask, Connection, Hello, PeerError, Request

from tests.unit.store.trees import KEY, put

FILES = {"a": b"a" * 4096 + bytes(4096) + b"old" * 1000, "b": b"new"}


class Recording:
    """A socket whose peer has said these bytes and left."""

    def __init__(self, data=b""):
        self.recv_into, self.sent = BytesIO(data).readinto, bytearray()
        self.sendall = self.sent.extend


def serve(data):
    sock = Recording(data)
    with suppress(PeerError):
        (connection := Connection(sock)).greet()
        server._serve(connection, server._find(connection))
    assert server._store.copies() == [copy]
    return sock.sent


def pull(data):
    with suppress(PeerError):
        (connection := Connection(Recording(data))).greet()
        Stream(connection, partial, bases, unmetered).pull(iter([[0]]))
        written = {name: (partial.directory.files / name).read_bytes() for name in FILES}
        assert written == FILES
        return True
    return False


def requests(*asked):
    sock = Recording()
    with suppress(PeerError):
        (connection := Connection(sock)).greet()
    connection.send(Hello(namespace="team", id="s1", digest=copy.digest).model_dump_json().encode())
    connection.ask(*asked)
    return bytes(sock.sent)


def examples():
    yield b"s" + requests(Request(Ask.MANIFEST, compress=True))
    for compress in (False, True):
        for last_page in (3, 2):  # the wrong one leads to a request for the whole chunk
            pages = Request(Ask.PAGES, 0, np.arange(4) == last_page, compress)
            asked = requests(Request(Ask.HINTS), pages, Request(Ask.CHUNK, compress=compress))
            answers = bytes(serve(asked))
            assert pull(answers)
            yield from (b"s" + asked, b"t" + answers)


if __name__ == "__main__":
    home = Path(tempfile.mkdtemp(prefix="fuzz-"))
    source, target = Store(home / "source", [KEY]), Store(home / "target", [KEY])
    copy = put(source, FILES)
    put(target, {"a": FILES["a"]}, id="base")
    server = TransferServer(source, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    with target.receive("team", "s1", copy.digest, source.export_manifest(copy)) as partial:
        partial.prepare(lambda: None)
        bases = choose_bases(target, partial.manifest.header, ())
        (home / "corpus").mkdir()
        for number, example in enumerate(examples()):
            (home / "corpus" / str(number)).write_bytes(example)
        atheris.Setup(
            [*sys.argv, str(home / "corpus")], lambda data: (serve if data[:1] == b"s" else pull)(data[1:])
        )
        atheris.Fuzz()
