"""The ports on which callers reach the actors of a shared worker."""

import socket

from tests.sandbox.actors import PORT, Actor
from tests.sandbox.outside import greeting, greets
from unpin.api.ports import MAX_PORTS, MAX_SLOTS, shared_port


async def test_every_declared_port_leads_to_its_own_actor_and_no_other_does(
    engine, tmp_path, worker, outside
):
    world, declared = outside(pod := worker()), (9000, PORT, 80)  # a template may repeat a port
    for slot, name in enumerate(("alice", "bob")):
        actor = await Actor(engine, tmp_path, name, slot=slot, slots=2, other_ports=declared).start(pod)
        await actor.ask(greets(9000, 80, 9001))

    for slot, name in enumerate(("alice", "bob")):
        for index, port in ((1, 9000), (3, 80)):
            assert greeting(world.socket(), pod.address, shared_port(slot, index)) == f"{name}:{port}"
    assert greeting(world.socket(pid=pod.pid), "127.0.0.1", shared_port(1, 1)) == "bob:9000"
    for port in (9000, 9001, shared_port(0, 4), shared_port(2, 1)):
        assert greeting(world.socket(), pod.address, port) == "refused"


async def test_the_last_slot_has_as_many_ports_as_the_limit(engine, tmp_path, worker, outside):
    world, last = outside(pod := worker()), MAX_SLOTS - 1
    others = tuple(range(9001, 9001 + MAX_PORTS))
    actor = await Actor(engine, tmp_path, slot=last, slots=MAX_SLOTS, other_ports=others).start(pod)
    await actor.ask(greets(*others[-2:]))

    assert greeting(world.socket(), pod.address, shared_port(last, MAX_PORTS - 1)) == f"alice:{others[-2]}"
    assert greeting(world.socket(), pod.address, shared_port(last, MAX_PORTS)) == "refused"


async def test_a_worker_that_had_only_first_ports_gets_the_others_and_keeps_its_connections(
    actor, worker, outside
):
    world = outside(pod := worker())
    actor.settings |= {"slots": 2}
    await actor.start(pod)
    await actor.ask(greets(9000))
    assert greeting(world.socket(), pod.address, shared_port(0, 1)) == "refused"
    (earlier := world.socket()).connect((pod.address, actor.run.port))

    actor.settings |= {"other_ports": (9000,)}
    await actor.engine.renew_network(actor.launch(pod))

    assert greeting(world.socket(), pod.address, shared_port(0, 1)) == "alice:9000"
    earlier.sendall(b"6 * 7")
    earlier.shutdown(socket.SHUT_WR)
    assert earlier.recv(9) == b"42"
