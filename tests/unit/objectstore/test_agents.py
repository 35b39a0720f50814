"""Real agents and a real S3 server, behind a proxy that fails."""

import asyncio

import pytest

from tests.support.agents import NAMESPACE, delete_copy, eventually, fetch_copy, restore_run
from tests.support.lazy_engine import LazyFake
from tests.unit.store.trees import MIB, noise
from unpin.api.agent import Priority, PurgeStored, UploadCopy
from unpin.sandbox.engine import Loading

MEMORY = noise(MIB)


@pytest.fixture
async def node(new_node):
    return await new_node().up()


@pytest.fixture
async def other(new_node):
    return await new_node().up()


@pytest.fixture
async def copy(node):
    return await node.snapshot(MEMORY)


@pytest.fixture
def upload(proxy):
    return UploadCopy(
        namespace=NAMESPACE, id="one", attempt=1, store=proxy.access, priority=Priority.BACKGROUND
    )


@pytest.fixture
def purge(proxy):
    return PurgeStored(namespace=NAMESPACE, id="one", attempt=1, store=proxy.access)


async def test_after_a_503_the_copy_stays_and_a_retry_lets_the_node_go(proxy, node, other, copy, upload):
    proxy.refuse("PUT", 503)
    job = await node.job(upload)
    assert (job.state, node.copies["one"].state) == ("Failed", "Verified") and "503" in job.message
    proxy.fault, sent = None, node.metric("unpin_transfer_sent_bytes_total")
    assert (await node.job(upload.but(attempt=2))).state == "Done"
    assert node.metric("unpin_transfer_sent_bytes_total") - sent > MIB
    gone = node.source
    await node.down()
    await other.fetched(copy, sources=(gone,), store=proxy.access)
    assert other.metric("unpin_transfer_received_bytes_total", source="store") > MIB
    assert (await other.running(restore_run(copy))).memory == MEMORY


async def test_a_vital_download_passes_the_watermark(proxy, node, new_node, copy, upload):
    await node.job(upload)
    other = await new_node().up(keep_free_percent=100, keep_free_bytes=1 << 63)
    await other.send(fetch_copy(copy).but(store=proxy.access))
    assert "watermark" in (await other.copy_is("one", state="Failed")).message
    await other.fetched(copy, store=proxy.access, vital=True)


async def test_a_refused_delete_holds_up_no_new_snapshot(s3, prefix, proxy, node, copy, upload, purge):
    await node.job(upload)
    proxy.refuse("DELETE", 403)
    await node.send(delete_copy())
    assert "403" in (await node.job(purge)).message
    await node.snapshot(id="two")
    assert (await node.job(upload.but(id="two"))).state == "Done"
    proxy.fault = None
    assert (await node.job(purge.but(attempt=2))).state == "Done"
    assert {key.split("/")[2] for key in s3.objects(prefix)} == {"two"}


@pytest.mark.parametrize("finished", [True, False])
async def test_any_node_purges_an_upload_that_was_never_recorded(
    s3, prefix, proxy, node, other, copy, upload, purge, finished
):
    if not finished:
        proxy.refuse("PUT", 403, "manifest")
    await node.job(upload)
    await node.restart()
    assert node.jobs == {} and len(s3.objects(prefix)) == 1 + finished
    assert (await other.job(purge)).state == "Done"
    await node.send(delete_copy())
    assert (s3.objects(prefix), node.on_disk()) == ({}, [])


async def test_a_deletion_in_mid_upload_leaves_nothing(s3, prefix, proxy, node, other, copy, upload, purge):
    proxy.hold("PUT", "manifest")
    await node.send(upload)
    await proxy.held.wait()
    asyncio.get_running_loop().call_later(0.2, proxy.released.set)
    await node.send(delete_copy())
    assert "manifest" in proxy.names("PUT")
    assert (await other.job(purge)).state == "Done"
    assert (s3.objects(prefix), node.on_disk()) == ({}, [])


async def test_a_resume_during_a_stalled_upload_uses_a_node(proxy, node, other, copy, upload):
    proxy.hold("PUT", "manifest")
    await node.send(upload)
    await proxy.held.wait()
    await other.send(fetch_copy(copy, priority=Priority.RESUME).but(store=proxy.access))
    await other.copy_is("one", state="Failed", store_lacks_it=True)
    await other.fetched(copy, node, store=proxy.access, priority=Priority.RESUME)
    for each in (node, other):
        assert (await each.running(restore_run(copy))).memory == MEMORY
    assert node.jobs["one"].state == "Working"
    assert other.metric("unpin_transfer_received_bytes_total", source="store") == 0


async def test_a_fetch_leaves_a_stalled_store_once_a_peer_has_the_copy(proxy, node, other, copy, upload):
    await node.job(upload)
    proxy.hold("GET", "pack-000000")
    await other.send(fetch_copy(copy).but(store=proxy.access))
    await proxy.held.wait()
    await other.fetched(copy, node, store=proxy.access)


async def test_uploads_to_a_stalled_store_are_bounded_and_others_pass_them(s3, proxy, node, upload):
    def uploads(priority, state):
        return node.metric("unpin_transfers", priority=priority, state=state)

    proxy.hold("PUT", "")
    for id in "abcd":
        await node.snapshot(id=id)
        await node.send(upload.but(id=id))
    assert (uploads("background", "active"), uploads("background", "queued")) == (2, 2)
    await node.send(upload.but(id="d", priority=Priority.DRAIN))
    await eventually(lambda: uploads("drain", "active") == 1)
    assert node.jobs["d"].priority is Priority.DRAIN
    await node.snapshot()
    assert (await node.job(upload.but(store=s3.access("healthy")))).state == "Done"
    proxy.released.set()
    for id in "abcd":
        await node.job_is(id, state="Done")


async def test_a_large_actor_is_restored_before_its_packs_have_come_and_those_that_it_wants_come_first(
    proxy, node, new_node, upload
):
    copy, last = await node.snapshot(noise(64 * MIB)), 63
    await node.job(upload)
    (lazy := new_node()).engine = LazyFake()
    await lazy.up(background_bandwidth=16 * MIB)
    await lazy.send(fetch_copy(copy).but(store=proxy.access))
    await lazy.copy_is("one", state="Transferring", is_restorable=True)
    await lazy.running(restore_run(copy))

    lazy.engine.load = Loading(MIB, is_waiting=True, urgent=(last,))
    await eventually(lambda: lazy.engine.has(last))
    assert not lazy.engine.has(last - 8)
    await lazy.fetched(copy, store=proxy.access, priority=Priority.RESUME)
    assert all(map(lazy.engine.has, range(0, last, 8)))
