"""Snapshots that a user asks for: of a running actor, and of a paused one's copy."""

import asyncio
from pathlib import Path

import pytest

from tests.support.agents import (
    CRASH,
    NAMESPACE,
    delete_copy,
    flip_a_byte,
    origin,
    restore_run,
)
from tests.unit.store.trees import KEY, MIB, describe, noise, odd_tree, put
from unpin.api.agent import CheckpointRun, CloneCopy
from unpin.sandbox.engine import CheckpointFailed
from unpin.store import Store, cloning

CHECKPOINT = CheckpointRun(namespace=NAMESPACE, id="golden", run="one", attempt=1)
CLONE = CloneCopy(namespace=NAMESPACE, id="golden", original="one", attempt=1)


def fork(copy, actor):
    return restore_run(copy, actor, origin=origin(actor), worker_uid=f"worker-of-{actor}")


class TestOfARunningActor:
    async def test_it_stays_ready_and_forks_start_from_that_moment(self, node):
        process = await node.running()
        before = await node.run_is("one", ready=True)
        process.memory, go_on = b"three", node.engine.hold("after checkpoint")
        await node.send(CHECKPOINT)
        await node.engine.reached("after checkpoint")
        await node.send(CHECKPOINT)
        assert (node.runs["one"], node.copies) == (before, {})
        go_on.set()
        await node.job_is("golden", state="Done")
        assert (node.runs["one"], process.frozen, process.ending) == (before, False, None)
        process.memory = b"four"
        assert (await node.job(CHECKPOINT.but(attempt=2))).state == "Done"
        for actor in ("bob", "carol"):
            assert (await node.running(fork(node.copies["golden"], actor))).memory == b"three"
        assert node.engine.calls.count("checkpoint") == node.metric("unpin_checkpoint_seconds_count") == 1

    async def test_a_failure_thaws_it_and_needs_a_new_attempt(self, node):
        process = await node.running()
        node.engine.failing["after checkpoint"] = CheckpointFailed("it holds a raw socket")
        for _ in range(2):
            assert (await node.job(CHECKPOINT)).message == "it holds a raw socket"
        assert (process.frozen, node.on_disk()) == (False, [])
        assert (await node.job(CHECKPOINT.but(attempt=2))).state == "Done"

    async def test_a_run_that_is_not_there_is_named(self, node):
        assert "not running on this node" in (await node.job(CHECKPOINT)).message
        assert node.on_disk() == []

    async def test_a_pause_waits_for_the_one_under_way_and_goes_before_the_rest(self, node):
        await node.running()
        go_on = node.engine.hold("checkpoint")
        await node.send(CHECKPOINT)
        await node.engine.reached("checkpoint")
        await node.send(CHECKPOINT.but(id="late"))
        await node.pause()
        go_on.set()
        await node.run_is("one", state="Paused")
        await node.job_is("golden", state="Done")
        await node.job_is("late", state="Failed")
        assert node.on_disk() == ["copies/team.golden", "copies/team.one"]

    async def test_a_deletion_in_mid_checkpoint_leaves_nothing_and_the_actor_running(self, node):
        process = await node.running()
        go_on = node.engine.hold("after checkpoint")
        await node.send(CHECKPOINT)
        await node.engine.reached("after checkpoint")
        async with asyncio.TaskGroup() as group:
            deleting = group.create_task(node.send(delete_copy("golden")))
            assert not (await asyncio.wait([deleting], timeout=0.1))[0]
            go_on.set()
        assert (process.frozen, process.ending, node.copies, node.on_disk()) == (False, None, {}, [])

    async def test_a_crash_does_not_leave_it_frozen(self, node):
        process = await node.running()
        node.engine.failing["after checkpoint"] = CRASH()
        assert (await node.job(CHECKPOINT)).state == "Failed" and process.frozen
        await node.restart()
        await node.run_is("one", state="Running", ready=True)
        assert (process.frozen, node.copies) == (False, {})
        assert (await node.job(CHECKPOINT)).state == "Done"


class TestOfAPausedActor:
    @pytest.mark.parametrize(("deleted", "kept"), [("one", "golden"), ("golden", "one")])
    async def test_either_outlives_the_other_and_can_travel(self, node, other, deleted, kept):
        original = await node.snapshot(noise(MIB))
        assert (await node.job(CLONE)).state == "Done"
        clone = node.copies["golden"]
        assert clone.origin == original.origin and clone.digest != original.digest
        assert len({path.stat().st_ino for path in node.root.rglob("pages.img")}) == 1
        await node.send(delete_copy(deleted))
        copy = await other.fetched(node.copies[kept], node)
        assert (await other.running(fork(copy, "bob"))).memory == noise(MIB)

    async def test_damage_is_reported_and_not_signed_anew(self, node):
        flip_a_byte(Path((await node.snapshot()).path, "pages.img"))
        assert "does not match the manifest" in (await node.job(CLONE)).message
        assert (node.copies["one"].state, node.on_disk()) == ("Damaged", ["copies/team.one"])

    async def test_neither_a_deleted_copy_nor_another_namespaces_is_cloned(self, node):
        await node.snapshot()
        assert "no copy of rival/one" in (await node.job(CLONE.but(namespace="rival", id="theirs"))).message
        await node.send(delete_copy(keep_cached=True))
        assert "no copy of team/one" in (await node.job(CLONE)).message

    def test_every_kind_of_entry_is_cloned(self, tmp_path):
        store = Store(tmp_path, [KEY])
        original = put(store, odd_tree)
        clone = cloning.clone(store, "team", "golden", "s1", lambda: None)
        assert describe(clone.path) == describe(original.path)
        for copy in (original, clone):
            store.verify("team", copy.id, copy.digest)
