"""Several actors in one worker, and one after another."""

import asyncio
import json
import socket
from pathlib import Path

import pytest

from tests.sandbox.actors import PORT, Actor, eventually
from tests.sandbox.outside import ADDRESS, network_of
from unpin.sandbox.engine import LaunchFailed, WorkerUnusable

MIB = 1 << 20


@pytest.fixture
def pair(engine, tmp_path):
    async def start(pod, **settings):
        actors = [
            Actor(engine, tmp_path, name, slot=slot, slots=3, **settings)
            for slot, name in enumerate(("alice", "bob"))
        ]
        await asyncio.gather(*(actor.start(pod) for actor in actors))
        for actor in actors:
            await actor.ask(f"name = {actor.name!r}\n0")
        return actors

    return start


def call(connection, address, code="name"):
    connection.connect(address)
    connection.sendall(code.encode())
    connection.shutdown(socket.SHUT_WR)
    with connection.makefile() as answer:
        return json.load(answer)


async def test_each_has_its_own_port_on_the_pod_and_calls_out_as_the_pod(pair, worker, outside):
    world = outside(pod := worker(restricted=True))
    alice, bob = await pair(pod)
    for actor in (alice, bob):
        assert call(world.socket(), (pod.address, actor.run.port)) == actor.name
        for host in (pod.address, "127.0.0.1"):  # a sidecar, and kubectl port-forward
            assert call(world.socket(pid=pod.pid), (host, actor.run.port)) == actor.name
    public = f"c = socket.create_connection({(pod.address, bob.run.port)}, 5)"
    assert await alice.ask(f"{public}\nc.send(b'name'); c.shutdown(1)\nc.recv(9).decode()") == '"bob"'
    with pytest.raises(ConnectionRefusedError):  # the empty slot
        world.socket().connect((pod.address, bob.run.port + 1))

    (server := world.socket(socket.SOCK_DGRAM)).bind((ADDRESS, 53))
    await alice.ask(f"u = socket.socket(type=socket.SOCK_DGRAM)\nu.sendto(b'?', {(ADDRESS, 53)})")
    sender = server.recvfrom(9)[1]
    server.sendto(b"!", sender)
    assert (sender[0], await alice.ask("u.recv(9).decode()")) == (pod.address, "!")
    assert await alice.ask("socket.create_server(('', 80)).getsockname()[1]") == 80  # the pod's sysctl


async def test_neighbours_see_nothing_of_each_other(pair, worker, outside):
    world = outside(pod := worker())
    alice, bob = await pair(pod)
    address = await bob.ask(f"""
        Path('/tmp/secret').touch(); Path('/dev/shm/secret').touch()
        abstract = socket.socket(socket.AF_UNIX); abstract.bind('\\0bob'); abstract.listen()
        private = socket.create_server(('', 9000))
        u = socket.socket(type=socket.SOCK_DGRAM); u.connect({(ADDRESS, 53)})
        u.getsockname()[0]
    """)
    assert await alice.ask("os.listdir('/tmp') + os.listdir('/dev/shm')") == []
    assert await alice.ask("len(list(Path('/proc').glob('[0-9]*')))") == 2
    assert await alice.ask("socket.socket(socket.AF_UNIX).connect('\\0bob')") == "ECONNREFUSED"
    assert await alice.ask("socket.create_connection(('127.0.0.1', 9000))") == "ECONNREFUSED"
    direct = f"s = socket.socket(); s.settimeout(0.2)\ns.connect_ex({(address, 9000)}) == 0"
    assert await alice.ask(direct) is False
    assert await bob.ask(direct) is True

    # Even with the right to configure its own network, which the test uses for it, alice cannot pass for bob.
    (server := world.socket(socket.SOCK_DGRAM)).bind((ADDRESS, 53))
    inside = next(iter(pod.pids("unpin-slot-0")))
    (forged := world.socket(socket.SOCK_DGRAM, inside)).setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
    forged.bind((address, 0))
    forged.sendto(b"forged", (ADDRESS, 53))
    world.socket(socket.SOCK_DGRAM, inside).sendto(b"honest", (ADDRESS, 53))
    assert server.recv(9) == b"honest"


async def test_a_slots_next_actor_inherits_no_connection(pair, worker, outside):
    world = outside(pod := worker())
    alice, bob = await pair(pod)
    (server := world.socket(socket.SOCK_DGRAM)).bind((ADDRESS, 53))
    listen = "u = socket.socket(type=socket.SOCK_DGRAM); u.settimeout(5); u.bind(('', {}))"
    senders = {}
    for actor, port in ((alice, 5000), (bob, 5001)):
        await actor.ask(f"{listen.format(port)}\nu.sendto(b'?', {(ADDRESS, 53)})")
        senders[actor] = server.recvfrom(9)[1]
    world.socket().connect((pod.address, alice.run.port))
    world.fall_silent()  # so the unfinished connection keeps alice's namespace
    await alice.engine.discard(alice.run.home)

    carol = await Actor(alice.engine, alice.directory, "carol", slots=3).start(pod)
    await carol.ask(f"{listen.format(5000)}\n0")
    with network_of(pod.pid):
        entries = Path("/proc/thread-self/net/nf_conntrack").read_text()  # noqa: ASYNC240
    assert ("=5001 " in entries, "=5000 " in entries, f"={alice.run.port} " in entries) == (
        True,
        False,
        False,
    )
    world.come_up()
    for sender in senders.values():
        server.sendto(b"late", sender)
    assert await bob.ask("u.recv(9).decode()") == "late"
    assert await carol.ask("u.setblocking(False)\nu.recv(9)") == "EAGAIN"
    assert call(world.socket(), (pod.address, carol.run.port), "socket.gethostname()") == "carol"


async def test_an_unfinished_connection_does_not_bar_a_lone_workers_next_actor(actor, worker, outside):
    world = outside(pod := worker())
    program = (
        f"import socket, time; s = socket.socket(); s.bind(('', {PORT})); s.listen(); print('up', flush=True)\n"
        "c = s.accept(); print('called', flush=True); time.sleep(600)"
    )
    await actor.start(pod, "python", "-c", program)
    await actor.logged("up")
    world.socket().connect((pod.address, PORT))
    await actor.logged("called")
    world.fall_silent()
    await actor.engine.discard(actor.run.home)
    with pytest.raises(OSError, match="in use"):
        world.socket(pid=pod.pid).bind(("", PORT))

    await actor.start(pod, "python", "-c", program)
    await actor.logged("up")


async def test_a_snapshot_moves_between_slots_and_lone_workers(actor, worker, outside):
    await actor.start(lone := worker(restricted=True))
    await actor.ask(f"name = 'kept'; u = socket.socket(type=socket.SOCK_DGRAM)\nu.connect({(ADDRESS, 53)})")
    world = outside(shared := worker(restricted=True))
    for slot in (2, 0):
        actor.name = f"fork{slot}"
        actor.settings |= {"slot": slot, "slots": 3}
        await actor.move(shared)
        address = (shared.address, actor.run.port)
        assert call(world.socket(), address, "name, socket.gethostname()") == ["kept", actor.name]
        await actor.ask("print('one', end='', flush=True)\nprint(' line', flush=True)")
        await eventually(lambda: asyncio.sleep(0, f"[{actor.name}] one line\n" in shared.output()))
    actor.settings |= {"slot": 0, "slots": 1}
    await actor.move(lone)
    assert (await actor.ask("print('plain', flush=True)\nname"), actor.run.port) == ("kept", PORT)
    await eventually(lambda: asyncio.sleep(0, lone.output() == "plain\n"))


async def test_a_slot_holds_one_actor_and_all_end_with_the_worker(pair, worker):
    alice, bob = await pair(pod := worker())
    for slot, reason in ((1, f"taken by run {bob.run.run_id}"), (3, "no slot 3")):
        with pytest.raises(WorkerUnusable, match=reason):
            await Actor(alice.engine, alice.directory, slot=slot, slots=3).start(pod)
    assert pod.pids("unpin-slot-1")
    await asyncio.to_thread(pod.remove)
    assert [(await actor.engine.wait(actor.run)).worker_lost for actor in (alice, bob)] == [True, True]
    assert not [
        path
        for top in ("", "*/")
        for path in Path("/sys/fs/cgroup").glob(f"{top}unpin-test-{pod.id}")  # noqa: ASYNC240
    ]


@pytest.mark.parametrize(("limit", "applied_mib"), [(None, 64), (48 * MIB, 48), (512 * MIB, 64)])
async def test_one_that_runs_out_of_memory_ends_alone(pair, worker, limit, applied_mib):
    alice, bob = await pair(pod := worker(memory=192 * MIB), memory_limit=limit)
    await bob.ask(f"ballast = b'x' * {30 * MIB}\n0")
    await alice.move(pod)
    await alice.request(f"len(b'x' * {70 * MIB})")
    ending = await alice.engine.wait(alice.run)
    assert not ending.worker_lost
    assert f"out of memory (OOMKilled) with a limit of {applied_mib} MiB" in ending.message
    probe = await bob.engine.execute(bob.run, ["cat", "/proc/self/cgroup"], 10)
    assert "/unpin-slot-1\n" in probe.output

    await alice.start(pod)
    await alice.engine.kill(alice.run)
    assert "memory" not in (await alice.engine.wait(alice.run)).message
    snapshot = await bob.pause()
    bob.settings["memory_limit"] = 20 * MIB
    with pytest.raises(LaunchFailed, match="out of memory"):
        await bob.resume(pod, snapshot)
