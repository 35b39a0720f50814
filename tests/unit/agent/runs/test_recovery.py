import asyncio

import pytest

from tests.support.agents import CRASH, restore_run, start_run
from unpin.api.agent import PauseRun
from unpin.pki import AGENT_SECRET


async def crash_at(node, step):
    node.engine.failing[step] = CRASH()
    await node.send(start_run())
    if "start" not in step:
        await node.run_is("one", state="Running")
        await node.pause()
    await node.engine.reached(step)


async def test_a_running_actor_is_adopted_and_stays_ready(node):
    process = await node.running()
    before, disk = await node.run_is("one", ready=True), node.report.disk
    await node.restart()
    assert (node.runs["one"], node.report.disk, process.ending) == (before, disk, None)
    await node.send(start_run("two"))
    assert node.runs["two"].cause == "WorkerUnusable"
    await node.pause()
    await node.run_is("one", state="Paused")


@pytest.mark.parametrize(("key", "state"), [(None, "Paused"), (b"another" * 5, "Running")])
async def test_a_run_without_an_actor_is_saved_only_under_the_key_that_it_began_with(node, key, state):
    await node.running()
    if key:
        node.secrets = node.secrets | {AGENT_SECRET: node.secrets[AGENT_SECRET] | {"install.key": key[:32]}}
    await node.restart()
    await node.send(PauseRun(namespace=node.runs["one"].namespace, id="one", attempt=9, orphaned=True))
    run = await node.run_is("one", state=state, pause_attempt=9)
    assert ("another install key" in run.pause_error) == bool(key)


async def test_an_actor_that_exited_meanwhile_has_ended_in_the_first_report(node):
    process = await node.running()
    await node.down()
    process.end("status 1")
    await node.up()
    assert (node.runs["one"].cause, node.runs["one"].message) == ("Exited", "status 1")


@pytest.mark.parametrize(
    ("step", "state", "ran"), [("start", "Ended", False), ("after start", "Running", True)]
)
async def test_a_crash_in_a_launch_is_settled_by_what_ran(node, step, state, ran):
    await crash_at(node, step)
    await node.restart()
    assert (node.runs["one"].state, node.runs["one"].ran) == (state, ran)


@pytest.mark.parametrize("step", ["checkpoint", "after checkpoint"])
async def test_a_pause_with_no_sealed_snapshot_is_undone(node, step):
    await crash_at(node, step)
    await node.restart()
    process, run = node.engine.processes["one"], node.runs["one"]
    assert (run.state, run.pause_attempt, node.copies) == ("Running", 1, {})
    assert "interrupted" in run.pause_error
    assert (process.frozen, process.ending) == (False, None)


@pytest.mark.parametrize("step", ["kill", "after kill"])
async def test_a_pause_with_a_sealed_snapshot_is_finished(node, step):
    await crash_at(node, step)
    await node.restart()
    assert node.runs["one"].state == "Paused"
    assert node.engine.processes["one"].ending
    assert (await node.running(restore_run(node.copies["one"]))).memory == b"new"


@pytest.mark.parametrize(
    ("step", "state", "cause"),
    [
        ("start", "Ended", "WorkerLost"),
        ("after checkpoint", "Ended", "WorkerLost"),
        ("kill", "Paused", None),
    ],
)
async def test_a_reboot_loses_all_but_sealed_snapshots(node, step, state, cause):
    await crash_at(node, step)
    await node.reboot()
    assert (node.runs["one"].state, node.runs["one"].cause, node.runs["one"].ran) == (state, cause, True)


async def test_a_run_with_an_unreadable_record_is_killed_and_the_others_go_on(node):
    lost, kept = await node.running(), await node.running(start_run("two", "bob"))
    await node.down()
    (node.root / "runs" / "team.one.json").write_text("{")
    await node.up()
    assert (node.runs["one"].cause, node.runs["two"].state) == ("WorkerLost", "Running")
    assert (bool(lost.ending), kept.ending) == (True, None)


async def test_shutting_down_finishes_a_pause_and_leaves_the_others_running(node):
    paused, kept = await node.running(), await node.running(start_run("two", "bob"))
    checkpointing = node.engine.hold("checkpoint")
    await node.pause()
    leaving = asyncio.create_task(node.down())
    assert not (await asyncio.wait([leaving], timeout=0.2))[0]
    checkpointing.set()
    await leaving
    assert (bool(paused.ending), kept.ending) == (True, None)
