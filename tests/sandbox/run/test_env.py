"""An actor's own variables: who gets them, and who never sees them."""

import json
import secrets
from pathlib import Path

import pytest

from tests.sandbox.actors import Actor
from unpin.sandbox.engine import LaunchFailed

TOKEN = "correct-horse-battery"
ODD = "$(HOSTNAME) 'ü'\n=x"


async def seen_by_a_command(actor):
    code = "import os, json; print(json.dumps(dict(os.environ)))"
    session = await actor.engine.attach(actor.run, ["python", "-c", code], tty=False)
    try:
        assert await session.wait() == 0
        with open(session.stdout, "rb", closefd=False) as output:  # noqa: ASYNC230
            return json.loads(output.readline())
    finally:
        await session.close()


async def test_the_process_its_commands_and_its_forks_have_them_and_a_fresh_start_does_not(
    engine, worker, tmp_path
):
    env = {"TOKEN": TOKEN, "ODD": ODD, "PATH": "/usr/local/bin:/bin"}
    alice = await Actor(engine, tmp_path, env=env).start(worker())
    assert env.items() <= (await alice.ask("dict(os.environ)")).items()
    await alice.move(worker())
    snapshot = await alice.pause()

    bob = Actor(engine, tmp_path, "bob")
    await bob.resume(worker(), snapshot)
    assert (env | {"HOSTNAME": "bob"}).items() <= (await seen_by_a_command(bob)).items()
    probe = await engine.execute(
        bob.run, ["sh", "-c", 'echo "$TOKEN, $0"; [ "$0" = "$TOKEN" ] && exit 7', "$(TOKEN)"], 20
    )
    assert (probe.status, probe.output) == (7, "***, ***\n")

    carol = await Actor(engine, tmp_path, "carol", files=snapshot).start(worker())
    assert "TOKEN" not in await seen_by_a_command(carol)


async def test_no_failure_quotes_a_value(engine, worker, tmp_path):
    actor, container = Actor(engine, tmp_path, env={"TOKEN": TOKEN}), worker()
    with pytest.raises(LaunchFailed, match=r'cannot run "\*\*\*"'):
        await actor.start(container, "$(TOKEN)")
    await actor.start(container, "sh", "-c", 'echo "bad key $TOKEN"; exit 3')
    assert (
        await engine.wait(actor.run)
    ).message == "the actor exited with status 3; its last output: bad key ***"


@pytest.mark.slow
async def test_no_program_of_the_node_is_run_with_them(engine, worker, tmp_path):
    """Any program with a dynamic loader that gets these variables leaves a file, in the root that it sees."""
    trace = f"loader-{secrets.token_hex(4)}"
    actor = Actor(engine, tmp_path, env={"LD_DEBUG": "statistics", "LD_DEBUG_OUTPUT": f"/tmp/{trace}"})
    await actor.start(worker(restricted=True))
    await actor.ask("1")
    await actor.move(worker(restricted=True))
    assert (await engine.execute(actor.run, ["true"], 20)).status == 0

    owners = await actor.ask(f"[each.stat().st_uid for each in Path('/tmp').glob('{trace}.*')]")
    assert owners == [await actor.ask("os.getuid()")] * 2  # the process, and the command
    assert not list(Path("/tmp").glob(f"{trace}.*"))  # noqa: ASYNC240
