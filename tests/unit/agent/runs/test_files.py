"""A run's files without its memory: kept after its end, saved, and started on."""

import pytest

from tests.support.agents import NAMESPACE, origin, restore_run
from unpin.api.agent import CheckpointRun, ForgetRun
from unpin.sandbox.engine import Ending, FilesDamaged

SAVE = CheckpointRun(namespace=NAMESPACE, id="files", run="one", attempt=1, files_only=True)


async def ended(node, ending=None):
    process = await node.running()
    process.files, process.ending = b"notes", ending
    process.end()
    await node.run_is("one", state="Ended")
    return process


async def test_they_outlive_the_process_and_the_agent_until_the_run_is_forgotten(node):
    process = await ended(node)
    await node.restart()
    assert node.runs["one"].has_files
    assert (await node.job(SAVE)).state == "Done"
    taken = node.copies["files"].origin
    assert (taken.files_only, taken.run) == (True, "one")
    await node.send(ForgetRun(namespace=NAMESPACE, id="one"))
    assert not process.run.home.exists()


async def test_they_are_not_trusted_after_a_restart_of_the_node(node):
    process = await ended(node)
    await node.reboot()
    assert not (node.runs["one"].has_files or process.run.home.exists())
    assert (await node.job(SAVE)).state == "Failed"


async def test_damaged_ones_are_not_offered(node):
    await ended(node, Ending(False, -9, "damaged", has_files=False))
    assert not node.runs["one"].has_files


@pytest.mark.parametrize("cause", ["the operator", "damage"])
async def test_they_can_go_before_the_record_does(node, cause):
    process = await ended(node)
    if cause == "damage":
        node.engine.failing["save_files"] = FilesDamaged("damaged")
        await node.job(SAVE)
    else:
        await node.send(ForgetRun(namespace=NAMESPACE, id="one", only_files=True))
    await node.restart()
    assert not (node.runs["one"].has_files or process.run.home.exists())


async def test_another_image_starts_on_them_and_none_restores_them(node):
    process = await node.running()
    process.files = b"notes"
    assert (await node.job(SAVE)).state == "Done"
    assert (process.frozen, process.ending) == (False, None)
    copy = node.copies["files"]

    await node.send(restore_run(copy, "bob", origin=origin("bob"), worker_uid="second"))
    assert "has only files" in (await node.run_is("bob", state="Ended")).message

    other = origin("carol").but(image="another", revision="another")
    await node.running(restore_run(copy, "carol", origin=other, worker_uid="third", files_only=True))
    assert (node.engine.launches[-1].files / "layer").read_bytes() == b"notes"
