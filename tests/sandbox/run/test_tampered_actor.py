"""A tenant has taken over its actor's init, or misleads CRIU."""

import asyncio
import os
import socket
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from tests.sandbox.actors import Actor, eventually
from tests.sandbox.containers import TOOLS, script
from tests.sandbox.outside import network_of
from unpin.sandbox.criu.engine import CriuEngine
from unpin.sandbox.criu.images import Image
from unpin.sandbox.criu.messages import Field, message_class
from unpin.sandbox.criu.restored import check_directories
from unpin.sandbox.engine import CheckpointFailed, LaunchFailed, SandboxError, WorkerUnusable
from unpin.sandbox.linux import forking, syscalls
from unpin.sandbox.linux.namespaces import Namespaces
from unpin.sandbox.run.lifecycle import init_of

MIB = 1 << 20
DEFAULTS = {"more_capabilities": ["SETFCAP", "SYS_CHROOT"]}  # a runtime gives these too
RELEASED = "os.read(5, 1); os.close(5); os.dup2(3, 1)\n"
THREAD, CREDENTIALS, EFFECTIVE_USER, PERMITTED = 5, 10, 3, 10  # fields of CRIU's core image


@pytest.fixture
async def under_own_init(paths, tmp_path):
    """Call it with the Python that the init is to run, and a worker."""
    async with AsyncExitStack() as engines:

        async def start(code, pod, **settings):
            (init := paths.init.with_name("own-init")).write_text(script(code))
            engine = await engines.enter_async_context(CriuEngine(replace(paths, init=init, **settings)))
            return await Actor(engine, tmp_path).start(pod)

        yield start


async def test_an_init_in_its_own_namespaces_is_not_saved_or_joined(under_own_init, engine, worker, tmp_path):
    actor = await under_own_init(f"{RELEASED}unshare(NEWNS); stay()", pod := worker(**DEFAULTS))
    await actor.logged("staying")
    with pytest.raises(CheckpointFailed, match="namespace of its own making"):
        await engine.checkpoint(actor.run, tmp_path / "snapshot")
    with pytest.raises(SandboxError, match="namespace of its own making"):
        await engine.execute(actor.run, ["true"], 10)
    with pytest.raises(WorkerUnusable, match="taken"):
        await Actor(engine, tmp_path).start(pod)


async def test_a_process_in_its_own_user_namespace_is_not_saved(actor, worker):
    await actor.start(worker(**DEFAULTS), "python", "-c", f"{TOOLS}unshare(0); stay()")
    await actor.logged("staying")
    with pytest.raises(CheckpointFailed, match="user namespace"):
        await actor.pause()


async def test_an_init_in_a_chroot_keeps_its_slot_and_leads_to_no_device(
    under_own_init, engine, worker, tmp_path
):
    (pod := worker(**DEFAULTS)).execute("mkdir -p /dev/own/dev/pts; mknod /dev/own/dev/pts/ptmx c 1 5")
    actor = await under_own_init(f"{RELEASED}os.chroot('/dev/own'); stay()", pod)
    await actor.logged("staying")
    with pytest.raises(SandboxError, match="/dev/pts is not what it was given"):
        await engine.attach(actor.run, ["sh"], tty=True)
    with pytest.raises(WorkerUnusable, match=f"taken by run {actor.run.run_id}"):
        await Actor(engine, tmp_path).start(pod)


async def test_an_init_that_never_answers_fails_the_launch(under_own_init, actor, worker):
    with pytest.raises(LaunchFailed, match="stopped before it ran its command"):
        await under_own_init("stay()", pod := worker(), step_timeout=2)
    await actor.start(pod)


async def test_what_an_init_writes_to_its_log_and_status_is_limited(under_own_init, worker):
    code = f"{RELEASED}os.write(4, b'-' + b'9' * {20 * MIB} + b'\\n'); stay()"
    actor = await under_own_init(code, worker())
    await actor.logged("staying")
    assert await anext(actor.engine.follow(actor.run)) == b"staying\n"
    assert await actor.engine.footprint(actor.run) > 17 * MIB


async def test_a_deleted_file_counts_in_another_mount_namespace_too(actor, worker):
    actor.settings["storage_limit"] = 8 * MIB
    code = f"unshare(NEWNS); f = open('/big', 'wb', 0); os.unlink('/big'); [f.write(bytes({MIB})) for _ in range(10)]"
    await actor.start(worker(**DEFAULTS), "python", "-c", TOOLS + code)
    assert "No space left" in (await asyncio.wait_for(actor.engine.wait(actor.run), 20)).message


@pytest.mark.parametrize(
    ("field", "values", "excess"),
    [(EFFECTIVE_USER, [0], "another user"), (PERMITTED, [1 << 21, 0], "more capabilities")],
)
async def test_forged_credentials_in_a_snapshot_never_run(actor, worker, field, values, excess):
    await actor.start(pod := worker(restricted=True))
    await actor.ask("import threading\nthreading.Thread(target=time.sleep, args=[600]).start()")
    snapshot = await actor.pause()
    credentials = Field(CREDENTIALS, {"forged": Field(field, "integer", repeated=True)})
    kind = message_class("Core", {"thread": Field(THREAD, {"credentials": credentials})})
    core = Image.parse((path := snapshot / "images/core-3.img").read_bytes(), kind)
    for thread in core.parts("thread"):
        thread.credentials.forged[:] = values
    path.write_bytes(bytes(core))

    with pytest.raises(LaunchFailed, match=f"more privilege than this worker: {excess}"):
        await actor.resume(pod, snapshot)


async def test_a_link_out_of_a_volume_is_not_followed_at_a_restore(actor, worker, tmp_path):
    for name in ("here/sub", "there"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "there/sub").symlink_to("/proc/self/root")
    await actor.start(worker(volumes={"/data": tmp_path / "here"}))
    await actor.ask("os.chdir('/data/sub')")
    await actor.move(worker(volumes={"/data": tmp_path / "there"}))
    assert await actor.ask("os.getcwd()") == "/data"


async def test_a_directory_of_the_node_is_found_among_an_actors_descriptors(actor, worker, tmp_path):
    """A link that is swapped in while CRIU runs would give it one. This test hands it over instead."""

    def check():
        init = init_of(actor.run.home)
        check_directories(init, Namespaces(init, "mnt"))

    await actor.start(pod := worker())
    await actor.ask(
        "s = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); s.bind('\\0in')\nos.open('/dev', 0)"
    )
    await asyncio.to_thread(forking.in_child, check)
    with network_of(pod.pid), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.connect("\0in")
        with syscalls.opened(tmp_path, os.O_RDONLY) as directory:
            socket.send_fds(sender, [b"."], [directory])
    await actor.ask("socket.recv_fds(s, 1, 1)[1]")
    with pytest.raises(SandboxError, match="leads out of its file system"):
        await asyncio.to_thread(forking.in_child, check)


async def test_a_command_that_the_actor_traces_still_ends(actor, worker):
    await actor.start(worker())
    command = asyncio.create_task(
        actor.engine.execute(actor.run, ["sh", "-c", "echo $$$$ >/pid; exec sleep 600"], 2)
    )
    await eventually(lambda: actor.ask("os.path.exists('/pid') and Path('/pid').read_text()"))
    assert await actor.ask("ctypes.CDLL(None).ptrace(0x4206, int(Path('/pid').read_text()), 0, 0)") == 0
    await asyncio.wait([command], timeout=20)
    assert isinstance(command.exception(), TimeoutError)
