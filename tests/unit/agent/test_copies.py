import asyncio
import threading
from pathlib import Path

import pytest

from tests.support.agents import (
    HOST,
    NAMESPACE,
    eventually,
    fetch_copy,
    flip_a_byte,
    restore_run,
    unused_port,
)
from unpin import transfer
from unpin.api.agent import CopyReport, DeleteCopy, Priority
from unpin.store import Space, Store
from unpin.store.pages import PageFiles

DELETE = DeleteCopy(namespace=NAMESPACE, id="one")


async def test_an_actor_resumes_on_another_node_after_the_first_is_gone(node, other):
    copy = await node.snapshot(b"three")
    await other.send(fetch_copy(copy, node.source))
    await other.copy_is("one", state="Verified", digest=copy.digest, origin=copy.origin)
    await node.down()
    assert (await other.running(restore_run(copy))).memory == b"three"


async def test_a_failure_names_its_source_and_a_repeat_tries_again(node, other):
    copy, dead = await node.snapshot(), f"{HOST}:{unused_port()}"
    await other.send(fetch_copy(copy, dead))
    assert dead in (await other.copy_is("one", state="Failed")).message
    await other.send(fetch_copy(copy, dead, node.source))
    await other.copy_is("one", state="Verified", message="")


async def test_fetching_a_verified_copy_does_nothing(node):
    copy = await node.snapshot()
    assert (await node.send(fetch_copy(copy))).copies == ()


async def test_damage_found_while_serving_is_reported_and_mended_from_a_good_copy(new_node, node, other):
    copy = await node.snapshot(b"three" * 5000)
    await other.send(fetch_copy(copy, node.source))
    await other.copy_is("one", state="Verified")
    flip_a_byte(Path(copy.path, "pages.img"))
    third = await new_node().up()
    await third.send(fetch_copy(copy, node.source))
    await third.copy_is("one", state="Failed")
    await node.copy_is("one", state="Damaged")
    await node.send(fetch_copy(copy, other.source))
    await node.copy_is("one", state="Verified")
    assert (await node.running(restore_run(copy))).memory == b"three" * 5000


async def test_a_deleted_copy_is_gone_on_return(node):
    await node.snapshot()
    await node.send(DELETE)
    assert (node.copies, list(node.root.rglob("pages.img"))) == ({}, [])


async def test_a_deletion_waits_for_a_peer_that_is_reading(node, other, monkeypatch):
    copy = await node.snapshot()
    reading, go_on, enter = threading.Event(), threading.Event(), PageFiles.__enter__

    def slow_on_the_source(files):
        if threading.current_thread().name.startswith("unpin-serve"):
            reading.set()
            go_on.wait(10)
        return enter(files)

    monkeypatch.setattr(PageFiles, "__enter__", slow_on_the_source)
    await other.send(fetch_copy(copy, node.source))
    await eventually(reading.is_set)
    deleting = asyncio.create_task(node.send(DELETE))
    assert not (await asyncio.wait([deleting], timeout=0.2))[0]
    assert list(node.root.rglob("pages.img"))
    go_on.set()
    await deleting
    assert not list(node.root.rglob("pages.img"))


async def test_a_cached_copy_is_restored_only_after_a_fetch(node):
    copy = await node.snapshot(b"three")
    await node.send(DELETE.but(keep_cached=True))
    assert node.copies["one"].state == "Cached"
    await node.send(restore_run(copy))
    await node.run_is("two", cause="CopyUnusable")
    await node.send(fetch_copy(copy))
    await node.copy_is("one", state="Verified")
    assert (await node.running(restore_run(copy, "three"))).memory == b"three"


async def test_a_full_disk_takes_no_new_copy(node, other, monkeypatch):
    copy = await node.snapshot()
    monkeypatch.setattr(Store, "space", lambda _: Space(total_bytes=1 << 30, free_bytes=1 << 20))
    await other.send(fetch_copy(copy, node.source))
    assert "watermark" in (await other.copy_is("one", state="Failed")).message
    assert other.report.disk_full


class TestQueue:
    @pytest.fixture
    def under_way(self, monkeypatch):
        """Transfers that stall after ten bytes, as their sources by id."""
        transfers = {}

        async def stall(store, tls, namespace, id, digest, sources, *, progress, **_):
            transfers[id] = sources
            try:
                progress(10)
                await asyncio.Future()
            finally:
                del transfers[id]

        monkeypatch.setattr(transfer, "fetch", stall)
        return transfers

    async def fetch(self, node, id, priority, *sources):
        copy = CopyReport(id=id, namespace=NAMESPACE, state="Verified", digest="d", size_bytes=99)
        await node.send(fetch_copy(copy, *sources, priority=priority))

    async def test_a_resume_never_waits_and_a_drain_goes_before_background_copies(self, node, under_way):
        drains = [f"drain{n}" for n in range(node.limits.concurrent_copies)]
        for id in drains:
            await self.fetch(node, id, Priority.DRAIN)
        for id, priority in [("idle", 2), ("wanted", 2), ("late", 1), ("wanted", 0)]:
            await self.fetch(node, id, Priority(priority))
        await node.copy_is("wanted", state="Transferring", done_bytes=10)
        await eventually(lambda: set(under_way) == {*drains, "wanted"})
        await node.send(DELETE.but(id="drain0"))
        assert "drain0" not in node.copies
        await eventually(lambda: set(under_way) == {*drains[1:], "wanted", "late"})

    async def test_a_transfer_leaves_a_source_that_is_no_longer_named(self, node, under_way):
        await self.fetch(node, "one", Priority.RESUME, "dead")
        await node.copy_is("one", done_bytes=10)
        await self.fetch(node, "one", Priority.RESUME, "live")
        await eventually(lambda: under_way == {"one": ("live",)})
