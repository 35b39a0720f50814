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
)
from tests.support.ports import unused_port
from tests.unit.store.trees import MIB, noise
from unpin.api.agent import DeleteCopy, Priority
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


async def test_a_fetch_that_a_crash_cut_short_is_reported_until_it_is_done_or_deleted(node, other):
    copy, partials = await node.snapshot(), other.root / "store/partial"
    for id in ("one", "two"):
        (partials / f"{NAMESPACE}.{id}/files").mkdir(parents=True)
    await other.restart()
    await other.copy_is("two", state="Failed")

    await other.send(fetch_copy(copy, node.source))
    await other.copy_is("one", state="Verified")
    await other.send(DELETE.but(id="two"))
    assert (list(other.copies), list(partials.iterdir())) == (["one"], [])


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


class TestASourceThatDiesInMidTransfer:
    @pytest.fixture
    async def copy(self, node):
        return await node.snapshot(noise(32 * MIB))

    @pytest.fixture
    async def target(self, new_node):
        return await new_node().up(background_bandwidth=8 * MIB)

    async def kill_in_mid_transfer(self, source, target, command):
        def written():
            return sum(path.stat().st_blocks * 512 for path in target.root.rglob("pages.img"))

        await target.send(command)
        await eventually(lambda: written() >= 2 * MIB)
        await source.down()
        await target.send(command.but(priority=Priority.RESUME))  # which lifts the limit

    async def test_the_next_source_sends_the_rest(self, node, other, target, copy):
        await other.fetched(copy, node)
        await self.kill_in_mid_transfer(node, target, fetch_copy(copy, node.source, other.source))
        await target.copy_is("one", state="Verified")
        assert 0 < other.metric("unpin_transfer_sent_bytes_total") < 31 * MIB
        assert (await target.running(restore_run(copy))).memory == noise(32 * MIB)

    async def test_with_no_other_it_is_named_and_the_part_is_never_restored(self, node, target, copy):
        source = node.source
        await self.kill_in_mid_transfer(node, target, fetch_copy(copy, source))
        assert source in (await target.copy_is("one", state="Failed")).message
        await target.send(restore_run(copy))
        await target.run_is("two", cause="CopyUnusable")
        await target.send(DELETE)
        assert (target.copies, target.on_disk()) == ({}, [])
