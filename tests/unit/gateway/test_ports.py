"""PORT-ACTOR.NAMESPACE, and actors in state Running."""

import pytest

from tests.unit.gateway.rig import reason_of, until


async def test_a_declared_port_is_reached_unless_an_actor_has_that_name(rig):
    second, namesake = await rig.new_backend(), await rig.new_backend()
    rig.worker(rig.backend.port, second.port)
    await rig.seen("Running")
    for port in (second.port, rig.backend.port):
        assert (await rig.call(host=f"{port}-alice.home.example.com")).status == 200
    await rig.seen("Running", name=f"{second.port}-alice", port=namesake.port)
    assert (await rig.call(host=f"{second.port}-alice.home")).status == 200
    assert [len(each.requests) for each in (rig.backend, second, namesake)] == [1, 1, 1]


async def test_the_longest_name_takes_a_port_too(rig):
    await rig.seen("Running", name="a" * 63)
    assert (await rig.call(host=f"{rig.backend.port}-{'a' * 63}.home")).status == 200


async def test_in_a_shared_worker_the_port_is_that_of_the_actors_slot(start, monkeypatch):
    rig = await start(hold_timeout=0.1)
    second = await rig.new_backend()
    monkeypatch.setattr("unpin.api.ports.FIRST_SHARED_PORT", second.port - 107)
    ports = 80, {"containerPort": 53, "protocol": "UDP"}, 9000
    rig.worker(*ports, slots=8)
    await rig.seen("Running", slot=7, port=second.port - 100)
    assert (await rig.call(host="9000-alice.home")).status == 200
    assert len(second.requests) == 1
    assert reason_of(await rig.call(host="53-alice.home")) == (404, "PortNotDeclared")

    rig.worker(80, second.port, slots=1)  # a label that the actor's address belies
    await rig.seen("Running", slot=7, port=second.port - 100)
    assert reason_of(await rig.call(host=f"{second.port}-alice.home")) == (503, "Unreachable")


async def test_a_port_that_no_revision_has_wakes_nothing_and_the_actors_own_revision_decides(rig):
    rig.pool(ports=[9000], old_ports=[rig.backend.port])
    await rig.seen("Paused")
    assert reason_of(await rig.call(host="22-alice.home")) == (404, "PortNotDeclared")
    assert rig.gateway.tracker.sequence == 0

    new, old = (rig.call(host=f"{port}-alice.home") for port in (9000, rig.backend.port))
    await rig.held(2)
    rig.actor("Running")
    assert (reason_of(await new), (await old).status) == ((404, "PortNotDeclared"), 200)


async def test_a_held_request_does_not_fall_to_a_port_when_its_actor_is_deleted(rig):
    name = f"{rig.backend.port}-alice"
    await rig.seen("Paused", name=name)
    call = rig.call(host=f"{name}.home")
    await rig.held(1)
    rig.kube.delete("PausedActor", "home", name)
    assert (await call).status == 404


@pytest.mark.parametrize(
    "serve_running, state, status", [(False, "Running", 409), (True, "Running", 200), (True, "Paused", 409)]
)
async def test_a_pool_can_have_its_running_actors_served(rig, serve_running, state, status):
    rig.pool(serve_running=serve_running)
    await rig.seen("Running", state=state)
    assert (await rig.call()).status == status


async def test_such_an_actors_move_is_acknowledged_and_its_requests_wait(rig):
    rig.pool(serve_running=True)
    await until(lambda: rig.gateway.view.pools.objects["home", "pool"].serve_running)
    await rig.seen("Pausing", state="Running", attempt=1)
    assert rig.traffic().pausing == (1, 1)
    call = rig.call()
    await rig.held(1)
    rig.actor("Running", state="Running", run=2)
    assert (await call).status == 200
