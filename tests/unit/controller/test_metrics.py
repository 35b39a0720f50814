"""The operator's metrics, over the real reconciles in a simulated cluster."""

import pytest
from prometheus_client import generate_latest

from tests.sim.harness.api_server import ACTOR
from tests.sim.harness.workload import Workload
from tests.sim.harness.world import World
from tests.support.monitoring import Scrape
from unpin.controller.metrics import Metrics
from unpin.core.cluster.objects import Kind
from unpin.core.cluster.totals import Totals


def scraper(world, replica=None):
    world.until(lambda: world.leader)
    metrics = Metrics((replica or world.leader).context, {}, lambda: world.now)
    return lambda: Scrape(generate_latest(metrics).decode())


def paused_actor(world):
    world.user.apply_actor("alice")
    world.until(lambda: world.actor("alice").phase == "Running")
    world.user.change(world.actor("alice"), state="Paused")
    world.until(lambda: world.actor("alice").phase == "Paused")
    world.run(30)
    return world.actor("alice")


def test_100_actors_that_wait_for_5_workers_show_as_100_by_cause():
    world = World()
    scrape = scraper(world)
    world.user.apply_pool(replicas=5)
    for number in range(105):
        world.user.apply_actor(f"actor{number}")
    world.user.apply_actor("stray", pool="absent")
    world.run(60)

    seen = scrape()
    assert seen.by("unpin_waiting_actors", "reason") == {"NoCapacity": 100, "PoolNotFound": 1}
    assert world.pool().status["waitingByReason"] == {"NoCapacity": 100}
    assert seen.by("unpin_actors", "phase") == {"Running": 5, "Pending": 101}
    assert (seen.total("unpin_ready_workers"), seen.total("unpin_free_slots")) == (5, 0)
    assert 50 < seen.total("unpin_longest_wait_seconds") <= 60

    # It finds the same with the actors and snapshots out of its sight.
    objects = world.leader.context.view.objects
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(objects, Kind.ACTOR)
        patch.delitem(objects, Kind.SNAPSHOT)
        assert scrape().samples == seen.samples

    for actor in world.api.all(ACTOR):
        if actor.phase == "Pending":
            world.user.change(actor, state="Paused")
    world.run(60)
    assert scrape().by("unpin_waiting_actors", "reason") == {}
    assert scrape().total("unpin_longest_wait_seconds") == 0


def test_an_only_copy_and_the_drain_that_it_holds_age_until_a_node_joins():
    world = World(nodes=1)
    scrape = scraper(world)
    world.user.apply_pool()
    size = world.snapshot_of(paused_actor(world)).status["sizeBytes"]
    world.machines["node1"].cordon(True)
    world.run(10)
    first = scrape()
    world.run(100)
    second = scrape()

    assert second.by("unpin_unprotected_snapshots", "reason") == {"NotEnoughNodes": 1}
    assert second.total("unpin_unprotected_bytes") == second.total("unpin_drain_remaining_bytes") == size > 0
    assert second.by("unpin_drains", "state") == {"held": 1}
    assert second.by("unpin_drain_held_seconds", "node") == {"node1": pytest.approx(100)}
    assert first.total("unpin_unprotected_age_seconds") == pytest.approx(40, abs=2)
    assert second.total("unpin_unprotected_age_seconds") == pytest.approx(140, abs=2)

    world.add_machine()
    world.add_machine()
    world.run(120)
    for name in ("unprotected_bytes", "unprotected_age_seconds", "drains", "drain_held_seconds"):
        assert scrape().total(f"unpin_{name}") == 0, name
    assert scrape().total("unpin_snapshot_bytes") == size


def test_an_agent_that_is_cut_off_shows_as_silent():
    world = World()
    scrape = scraper(world)
    world.run(30)
    world.machines["node3"].power_off()
    world.run(30)
    assert scrape().by("unpin_agents", "link") == {"connected": 2, "silent": 1}


def test_a_standby_reports_nothing_of_the_cluster():
    world = World(replicas=2)
    assert scraper(world)().total("unpin_leader") == 1
    [standby] = [replica for replica in world.replicas if replica is not world.leader]
    assert [(each.name, each.value) for each in scraper(world, standby)().samples] == [("unpin_leader", 0)]


def test_through_random_work_the_totals_always_equal_a_recount():
    world = World(seed=1)
    workload, most_unprotected = Workload(world), 0
    world.until(lambda: world.leader)
    workload.begin()
    for move in world.random.choices(list(workload.moves), list(workload.moves.values()), k=60):
        move()
        world.run(world.random.choice((0.1, 0.5, 3)))
        view, recount = world.leader.context.view, Totals()
        for kind in Kind:
            for each in view.objects[kind].values():
                recount.replace(None, each)
        assert vars(view.totals) == vars(recount)
        most_unprotected = max(most_unprotected, len(recount.unprotected_since))
    assert most_unprotected > 0
