"""A worker that admits only certain callers."""

import socket

import pytest

from tests.sandbox.actors import Actor
from tests.sandbox.outside import ADDRESS, greeting, greets, ip
from unpin.api.ports import shared_port
from unpin.sandbox.engine import Gate, WorkerUnusable

GATEWAY, NEXT_GATEWAY, STRANGER = "192.0.2.251", "192.0.2.252", ADDRESS
SIDECAR = 9090


@pytest.fixture
def world(outside, pod):
    world = outside(pod)
    ip(world.pid, *(f"address add {address}/24 dev other" for address in (GATEWAY, NEXT_GATEWAY)))
    return world


@pytest.fixture
def pod(worker):
    return worker(restricted=True)


@pytest.fixture(params=["lone", "shared"])
async def alice(request, engine, tmp_path, pod, world):
    """An actor behind a gate. It greets its callers at the pod's port `greets_at`."""
    slots, gate = 1 if request.param == "lone" else 2, Gate((GATEWAY,), (SIDECAR,))
    alice = await Actor(engine, tmp_path, slots=slots, other_ports=(9000,), gate=gate).start(pod)
    await alice.ask(greets(9000))
    alice.greets_at = 9000 if slots == 1 else shared_port(0, 1)
    return alice


def socket_at(world, address, kind=socket.SOCK_STREAM, port=0):
    made = world.socket(kind)
    made.bind((address, port))
    return made


def admitted(world, pod, actor):
    callers = (GATEWAY, NEXT_GATEWAY, STRANGER)
    answers = {each: greeting(socket_at(world, each), pod.address, actor.greets_at) for each in callers}
    assert set(answers.values()) <= {"alice:9000", "refused"}
    return [each for each in callers if answers[each] != "refused"]


async def test_only_the_named_callers_and_the_pod_itself_connect_also_after_a_move(alice, world, pod):
    assert admitted(world, pod, alice) == [GATEWAY]
    await alice.move(pod)
    assert admitted(world, pod, alice) == [GATEWAY]
    for host in (pod.address, "127.0.0.1"):  # a sidecar, and kubectl port-forward
        assert greeting(world.socket(pid=pod.pid), host, alice.greets_at) == "alice:9000"

    (sidecar := world.socket(pid=pod.pid)).bind(("", SIDECAR))
    sidecar.listen()
    socket_at(world, STRANGER).connect((pod.address, SIDECAR))


async def test_an_actor_calls_out_and_gets_answers_but_no_strangers_datagram(alice, world, pod):
    (server := socket_at(world, STRANGER, port=443)).listen()
    await alice.ask(f"c = socket.create_connection({(STRANGER, 443)}, 5)\n0")
    with server.accept()[0] as accepted:
        accepted.send(b"hello")
        assert await alice.ask("c.recv(9).decode()") == "hello"

    resolver = socket_at(world, STRANGER, socket.SOCK_DGRAM, 53)
    await alice.ask(f"""
        u = socket.socket(type=socket.SOCK_DGRAM); u.settimeout(5); u.bind(('', 8080))
        u.sendto(b'?', {(STRANGER, 53)})
    """)
    asker = resolver.recvfrom(9)[1]
    socket_at(world, STRANGER, socket.SOCK_DGRAM).sendto(b"unasked", (pod.address, alice.run.port))
    resolver.sendto(b"answer", asker)
    assert await alice.ask("u.recv(9).decode()") == "answer"


async def test_the_callers_change_under_a_running_actor_whose_connections_go_on(alice, world, pod):
    (earlier := socket_at(world, GATEWAY)).connect((pod.address, alice.run.port))

    for callers in ((GATEWAY, NEXT_GATEWAY), (NEXT_GATEWAY,), ()):
        alice.settings["gate"] = Gate(callers)
        await alice.engine.renew_network(alice.launch(pod))
        assert admitted(world, pod, alice) == list(callers)

    earlier.sendall(b"6 * 7")
    earlier.shutdown(socket.SHUT_WR)
    assert earlier.recv(9) == b"42"


async def test_the_actors_of_one_worker_cannot_call_each_other(engine, tmp_path, pod, world):
    alice, bob = [
        await Actor(engine, tmp_path, name, slot=slot, slots=2, gate=Gate((GATEWAY,))).start(pod)
        for slot, name in enumerate(("alice", "bob"))
    ]
    await bob.ask("0")

    for host in (pod.address, "198.19.255.254"):  # the second is the pod's end of each actor's link
        assert await alice.ask(f"socket.create_connection({(host, bob.run.port)}, 5)") == "ECONNREFUSED"
    socket_at(world, GATEWAY).connect((pod.address, bob.run.port))


async def test_callers_with_ipv6_addresses_are_told_apart(actor, pod, world):
    own, gateway, stranger = "2001:db8::1", "2001:db8::2", "2001:db8::3"
    ip(pod.pid, f"address add {own}/64 dev eth0 nodad")
    ip(world.pid, *(f"address add {address}/64 dev other nodad" for address in (gateway, stranger)))
    actor.settings["gate"] = Gate((gateway,))
    await actor.start(pod)
    await actor.ask(greets(9000))

    for caller, answer in ((gateway, "alice:9000"), (stranger, "refused")):
        (connection := world.socket(family=socket.AF_INET6)).bind((caller, 0))
        assert greeting(connection, own, 9000) == answer


async def test_a_worker_that_has_gone_is_named(actor, pod):
    pod.remove()
    with pytest.raises(WorkerUnusable, match="not running"):
        await actor.engine.renew_network(actor.launch(pod))
