import asyncio
import os
import signal

import pytest

from tests.sandbox.actors import eventually
from unpin.client import CommandFailed, CommandTimeout, Interrupted, UnpinError

SLEEPERS = "sum(p.read_text() == 'sleep\\n' for p in Path('/proc').glob('[0-9]*/comm'))"


async def test_a_command_has_input_output_variables_and_limits(actor, worker, box):
    await actor.start(worker(restricted=True))
    noise = os.urandom(3 << 20)
    script = 'cat; echo "$A in $PWD as $(id -u)" >&2; exit 7'
    result = await box.run(script, stdin=noise, env={"A": "$(b) 'é'"}, cwd="/tmp")
    assert (result.exit_code, result.stdout_bytes) == (7, noise)
    assert result.stderr == "$(b) 'é' in /tmp as 1000\n"
    assert (await box.run(["true"], stdin=noise)).exit_code == 0
    assert (await box.run(["printf", "%s", "a b;$HOME"])).stdout == "a b;$HOME"

    with pytest.raises(CommandFailed, match='127: cannot run "nothing"'):
        await box.run(["nothing"], check=True)
    with pytest.raises(UnpinError, match="cannot enter the directory /nowhere: No such"):
        await box.run(["true"], cwd="/nowhere")
    with pytest.raises(CommandTimeout) as timed_out:
        await box.run("echo begun; sleep 600 & sleep 600", timeout=0.5)
    assert timed_out.value.result.stdout in ("begun\n", "")
    assert await actor.ask(SLEEPERS) == 0
    with pytest.raises(UnpinError, match="more than 1,000 bytes"):
        await box.run(["yes"], max_output=1000)

    async with box.stream(
        r"read a; printf '\303'; read b; printf '\251'; exec sleep 600", stdin=True
    ) as process:
        await process.write("\n")
        assert (await process.read()).text == ""
        await process.write("\n")
        assert (await process.read()).text == "é"

    async def none_is_left():
        return await actor.ask(SLEEPERS) == 0

    await eventually(none_is_left)


async def test_a_pause_interrupts_a_command_and_a_job_goes_on(actor, worker, box):
    await actor.start(worker(restricted=True))
    job = await box.start(
        "echo $A; until test -e /tmp/go; do sleep 0.02; done; echo no >&2; exit 3", env={"A": "a"}
    )
    endless = await box.start(["sleep", "600"])
    with pytest.raises(CommandFailed, match='cannot run "nothing"'):
        await box.start(["nothing"])

    waiting = asyncio.create_task(job.wait())
    async with box.stream("echo up; sleep 600") as process:
        await process.read()
        await actor.move(worker(restricted=True))
        with pytest.raises(Interrupted):
            await process.wait()
    assert await job.poll() is None and not waiting.done()

    await box.files.write("/tmp/go", "")
    assert await waiting == await box.job(job.id).poll() == 3
    assert await job.output() == "a\nno\n"
    with pytest.raises(UnpinError, match="still runs"):
        await endless.wait(timeout=0.01)
    await endless.kill(signal.SIGTERM)
    assert await endless.wait() == 128 + signal.SIGTERM
    await endless.kill()
