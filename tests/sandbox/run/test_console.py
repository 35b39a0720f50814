import asyncio
import os

import pytest

from tests.sandbox.actors import eventually
from unpin.sandbox.engine import SandboxError


async def read(fd, until=None):
    """Up to the text, or else to the end."""
    text = ""

    async def arrived():
        nonlocal text
        try:
            more = os.read(fd, 1 << 16)
        except BlockingIOError:
            return False
        text += more.decode()
        return until in text if until else not more

    await eventually(arrived)
    return text


async def test_a_command_has_its_own_streams_and_the_actors_user(actor, worker):
    await actor.start(worker(restricted=True), "sleep", "600")
    script = "cat; id -u; echo '$(GREETING)' > /dev/stderr; ls /proc/self/fd; exit 4"
    session = await actor.engine.attach(actor.run, ["sh", "-c", script], tty=False)
    os.write(session.stdin, b"in\n")
    session.close_stdin()
    assert await session.wait() == 4
    assert (await read(session.stdout)).split() == ["in", "1000", "0", "1", "2", "3"]
    assert await read(session.stderr) == "$(GREETING)\n"
    await session.close()

    await actor.engine.kill(actor.run)
    with pytest.raises(SandboxError, match="has ended"):
        await actor.engine.attach(actor.run, ["sh"], tty=True)


async def test_a_checkpoint_ends_a_shell_on_a_terminal_with_its_jobs(actor, worker):
    await actor.start(worker(restricted=True))
    await actor.ask("0")
    session = await actor.engine.attach(actor.run, ["sh"], tty=True)
    session.resize(31, 97)
    os.write(session.stdin, b"sleep 600 &\ntty; stty size < /dev/tty\n")
    assert "/dev/pts/0" in await read(session.stdout, "31 97")
    await actor.move(worker(restricted=True))
    assert await session.wait() == 137
    await session.close()
    assert "sleep\n" not in await actor.ask("[p.read_text() for p in Path('/proc').glob('[0-9]*/comm')]")


async def test_closing_a_session_kills_its_command_and_leaks_nothing(actor, worker):
    await actor.start(worker())
    await actor.ask("0")
    await asyncio.sleep(0)  # for closed transports to let go
    before = os.listdir("/proc/self/fd")
    session = await actor.engine.attach(actor.run, ["sh", "-c", "echo up; exec sleep 600"], tty=False)
    await read(session.stdout, "up")
    await session.close()
    assert await actor.ask("len(list(Path('/proc').glob('[0-9]*')))") == 2
    await asyncio.sleep(0)
    assert len(os.listdir("/proc/self/fd")) == len(before)


CHATTY = "sh -c 'while echo out && echo err >&2; do echo >> /tmp/ticks; sleep 0.01; done'"
QUIET = "sh -c 'while echo >> /tmp/ticks; do sleep 0.01; done'"
BEGUN = "until test -s /tmp/ticks; do sleep 0.01; done; echo begun"


async def ticks_on(actor):
    size = "os.path.getsize('/tmp/ticks')"
    before = await actor.ask(size)

    async def ticked():
        return await actor.ask(size) > before + 5

    await eventually(ticked)


@pytest.mark.parametrize(
    ("script", "tty"),
    [
        pytest.param(f"nohup {CHATTY} &", False, id="nohup"),
        pytest.param(f"setsid {CHATTY} &", False, id="setsid"),
        pytest.param(f"{QUIET} >/dev/null 2>&1 &", False, id="plain"),
        pytest.param(f"cd /tmp; nohup {CHATTY} &", True, id="nohup on a terminal"),
        pytest.param(f"set -m; cd /tmp; nohup {CHATTY} &", True, id="nohup with job control"),
        pytest.param(f"setsid {QUIET} &", True, id="setsid on a terminal"),
    ],
)
async def test_a_detached_job_outlives_its_command_and_moves_with_the_actor(actor, worker, script, tty):
    await actor.start(worker())
    session = await actor.engine.attach(actor.run, ["sh", "-c", f"{script} {BEGUN}"], tty=tty)
    assert await session.wait() == 0
    await session.close()
    await ticks_on(actor)
    for _ in range(2):
        await actor.move(worker())
        await ticks_on(actor)


@pytest.mark.parametrize("tty", [False, True])
@pytest.mark.parametrize("detach", ["nohup", "setsid"])
async def test_a_pause_ends_a_command_and_its_jobs_but_for_detached_ones(actor, worker, detach, tty):
    await actor.start(worker())
    script = f"cd /tmp; tail -f /dev/null & {detach} {QUIET} & {BEGUN}; tail -f /dev/null"
    session = await actor.engine.attach(actor.run, ["sh", "-c", script], tty=tty)
    await read(session.stdout, "begun")
    await actor.move(worker())
    await session.close()
    await ticks_on(actor)
    assert await actor.ask("os.popen('cat /proc/[0-9]*/comm').read().split().count('tail')") == 0


async def test_the_reader_of_a_jobs_output_ends_with_the_job(actor, worker):
    await actor.start(worker(restricted=True))
    session = await actor.engine.attach(actor.run, ["sh", "-c", "sleep 600 & echo $!"], tty=False)
    job = int(await read(session.stdout, "\n"))
    await session.wait()
    await session.close()
    processes = "len(list(Path('/proc').glob('[0-9]*')))"
    assert await actor.ask(processes) == 4
    await actor.ask(f"os.kill({job}, 9)")

    async def gone():
        return await actor.ask(processes) == 2

    await eventually(gone)


async def test_a_log_is_followed_through_its_rotations_to_the_end(actor, worker):
    await actor.start(worker())
    followed = bytearray()

    async def follow():
        async for text in actor.engine.follow(actor.run):
            followed.extend(text)

    following, expected = asyncio.create_task(follow()), b""
    for letter in "abcd":  # a follower that lags may lose what a rotation drops, so the fourth part is small
        size = 20_000 if letter == "d" else 345_000
        await actor.ask(f"print('{letter}' * {size}, flush=True)")
        expected += letter.encode() * size + b"\n"
        await eventually(lambda: asyncio.sleep(0, len(followed) >= len(expected)))  # noqa: B023
    assert actor.run.log.stat().st_size < 200_000
    await actor.request("print('bye', flush=True); os._exit(3)\n0")
    await asyncio.wait_for(following, 20)
    assert followed == expected + b"bye\n"
    assert (await actor.engine.wait(actor.run)).status == 3
