import asyncio
import errno
import os
import socket
import ssl
import threading
import time

import pytest

from tests.unit.store.syncs import assert_synced_before_it_appeared, record_syncs
from tests.unit.store.trees import KEY, MIB, describe, flip, noise, odd_tree, put
from unpin.api.agent import Holding
from unpin.store import RefusedError, Space, Store
from unpin.transfer import TransferError, TransferServer, client

IMAGE = noise(24 * MIB)
SMALL = {"a": IMAGE[: 2 * MIB]}


@pytest.fixture
def deaf():
    """A socket that holds a port. It refuses connections until it listens, and never answers."""
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield sock, f"127.0.0.1:{sock.getsockname()[1]}"


def die_halfway(source, target):
    """Stop serving after 12 MiB, and drop the connections once 4 MiB are on the target's disk."""
    image = target.root / "store/partial/team.s1/files/image"

    def check():
        if source.served > 12 * MIB:
            deadline = time.monotonic() + 15
            while image.stat().st_blocks * 512 < 4 * MIB and time.monotonic() < deadline:
                time.sleep(0.005)
            raise ConnectionAbortedError

    source.on_traffic = check


async def test_each_failed_source_is_named_with_its_cause(source, target, node, deaf):
    copy, empty, other = put(source.store, SMALL), node(), node()
    put(other.store, {"b": b"b"})
    with pytest.raises(TransferError) as caught:
        await target.fetch(copy, deaf[1], "nonsense", empty, other)
    assert str(caught.value).split("; ") == [
        f"{deaf[1]}: the connection failed: Connection refused",
        "nonsense: it is not of the form host:port",
        f"{empty.address}: it has no such copy",
        f"{other.address}: its copy has another digest, {other.store.get('team', 's1').digest}",
    ]


async def test_a_silent_source_is_given_up(source, target, deaf, monkeypatch):
    monkeypatch.setattr("unpin.transfer.source.STALL_SECONDS", 0.1)
    deaf[0].listen()
    with pytest.raises(TransferError, match="did not answer in time"):
        await target.fetch(put(source.store, SMALL), deaf[1])


async def test_the_next_source_takes_over_where_one_died(source, target, node):
    original, second = put(source.store, {"image": IMAGE}), node()
    await second.fetch(original, source)
    source.sizes.clear()
    die_halfway(source, target)
    copy = await target.fetch(original, source, second)
    assert (copy.path / "image").read_bytes() == IMAGE
    assert 0 < second.served < len(IMAGE) - MIB


async def test_an_interrupted_transfer_continues_after_a_restart(source, target):
    def tree(root):
        odd_tree(root)
        (root / "image").write_bytes(IMAGE)

    original = put(source.store, tree)
    die_halfway(source, target)
    with pytest.raises(TransferError):
        await target.fetch(original, source)
    flip(target.root / "store/partial/team.s1/files/sparse", 4 * MIB)  # where there should be a hole
    os.truncate(target.root / "store/partial/team.s1/files/image", 20 * MIB)  # as a power cut may leave it
    target.store, source.on_traffic = Store(target.root, [KEY]), lambda: None
    assert target.store.copies() == []
    source.sizes.clear()
    copy = await target.fetch(original, source)
    assert describe(copy.path) == describe(original.path)
    assert source.served < len(IMAGE) + MIB  # the odd tree adds over 2 MiB to the image


async def test_progress_is_reported_and_cancelling_stops_every_thread(source, target, monkeypatch):
    monkeypatch.setattr(client, "PROGRESS_SECONDS", 0.01)
    original, release, moving = put(source.store, {"image": IMAGE}), threading.Event(), asyncio.Event()
    source.on_traffic = lambda: source.served > 8 * MIB and release.wait()
    task = asyncio.create_task(
        target.fetch(original, source, progress=lambda done: 0 < done < len(IMAGE) and moving.set())
    )
    try:
        await asyncio.wait_for(moving.wait(), 15)
        manifest = source.store.export_manifest(original)
        with pytest.raises(RefusedError, match="already being fetched"):
            target.store.receive("team", "s1", original.digest, manifest).__enter__()
    finally:
        task.cancel()
        await asyncio.wait([task])
        release.set()
    assert task.cancelled()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("unpin-stream")]
    target.store.delete("team", "s1")
    assert list(target.root.glob("store/*/*")) == []


@pytest.mark.parametrize(
    "spoil",
    [
        lambda root: flip(root / "a", MIB + 7),
        lambda root: os.truncate(root / "a", MIB),
        lambda root: os.unlink(root / "a"),
        lambda root: flip(root.parent / "manifest", 200),
    ],
)
async def test_a_source_learns_of_its_damage_and_another_is_used(source, target, node, spoil):
    original, good = put(source.store, SMALL), node()
    await good.fetch(original, source)
    spoil(original.path)
    with pytest.raises(TransferError, match="its copy is damaged"):
        await target.fetch(original, source)
    assert target.store.copies() == []
    assert source.damaged[0] == source.store.get("team", "s1")
    assert source.damaged[0].state is Holding.DAMAGED
    assert describe((await target.fetch(original, source, good)).path) == describe(
        good.store.copies()[0].path
    )


async def test_a_manifest_of_another_install_is_refused(target, node):
    foreign = node([b"another key"])
    with pytest.raises(TransferError, match="unknown key"):
        await target.fetch(put(foreign.store, SMALL), foreign)


async def test_a_verified_copy_is_never_replaced_by_another_snapshot(source, target):
    own = put(target.store, {"b": b"b"})
    with pytest.raises(TransferError, match="has the digest"):
        await target.fetch(put(source.store, SMALL), source)
    assert target.store.copies() == [own]


class TestDisk:
    async def test_a_copy_that_cannot_fit_is_refused_at_once(self, source, target, monkeypatch):
        monkeypatch.setattr(target.store, "space", lambda: Space(100 * MIB, MIB))
        with pytest.raises(TransferError, match="the disk is full"):
            await target.fetch(put(source.store, SMALL), source)
        assert source.served < 2000

    async def test_a_disk_that_fills_is_not_blamed_on_the_source(self, source, target, monkeypatch):
        def full(*_):
            raise OSError(errno.ENOSPC, "No space left on device")

        original = put(source.store, SMALL)
        monkeypatch.setattr(os, "pwrite", full)
        with pytest.raises(TransferError, match=r"^this node cannot store the copy: No space"):
            await target.fetch(original, source)
        assert source.damaged == list(target.root.glob("store/*/*")) == []

    @pytest.mark.parametrize("count", [3, 300])
    async def test_a_copy_is_on_disk_before_it_appears(self, source, target, monkeypatch, count):
        original = put(source.store, {f"upper/{n}": b"x" for n in range(count)})
        events = record_syncs(monkeypatch)
        assert_synced_before_it_appeared(events, await target.fetch(original, source))


class TestTls:
    async def test_a_client_with_no_certificate_gets_nothing(self, source, target, identity):
        anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        anonymous.load_verify_locations(identity.path)
        with pytest.raises(TransferError):
            await target.fetch(put(source.store, SMALL), source, tls=anonymous)
        assert source.served == 0

    async def test_a_server_is_trusted_only_with_a_known_certificate(self, source, target, stranger):
        original = put(source.store, SMALL)
        source.server.tls = stranger.server
        with pytest.raises(TransferError, match=r"TLS failed: self.signed"):
            await target.fetch(original, source)
        assert (await target.fetch(original, source, tls=stranger.client)).digest == original.digest

    def test_a_server_that_would_serve_anyone_is_refused(self, source):
        with pytest.raises(ValueError, match="require a client certificate"):
            TransferServer(source.store, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
