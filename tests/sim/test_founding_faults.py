"""The five faults that other systems have had, and that unpin is built against. test_mutations.py puts each in."""

import pytest

from tests.sim.harness.api_server import ACTOR
from tests.sim.harness.drains import Drain
from tests.sim.harness.faults import Fate
from tests.sim.harness.stage import ONE_COPY, SLOW_TO_COPY, Stage, reserves
from unpin.core.cluster.objects import Kind

# A: a paused actor is pinned to the node that holds its snapshot.


def test_a_paused_actor_resumes_on_another_node_when_its_own_is_full():
    stage = Stage().away_from_its_worker()
    stage.resume("alice")
    assert (stage.machine_of("alice").name, stage.lives("alice")) == ("node2", 2)
    stage.converge()


def test_a_snapshot_leaves_a_node_without_workers_and_survives_a_scale_to_zero():
    stage = Stage().open("alice", replicas=2, durability=ONE_COPY)
    first = stage.machine_of("alice")
    stage.pause("alice")
    first.room = 0
    stage.api.remove(*stage.workers(first.name))
    stage.until(lambda: first.name not in stage.holders("alice") | stage.guarded())
    stage.scale(0)
    stage.converge()
    stage.scale(1)
    stage.resume("alice")
    assert stage.lives("alice") == 2


def test_a_resume_straight_after_a_worker_drain_never_shows_no_capacity():
    stage = Stage(SLOW_TO_COPY).open("alice", replicas=2, durability=ONE_COPY)
    stage.shown.clear()
    stage.user.drain_worker(stage.worker_of("alice"))
    stage.converge()
    assert stage.shown["alice"] == ["Running", "Pausing", "SnapshotMigrating", "Restoring", "Running"]


# B: an assumption outlives its Node, and comes back as a fact.


def register_again(stage, machine, unseen=False):
    if unseen:
        stage.leader.watches[Kind.NODE].miss_events(0.05)
    machine.delete_node()
    machine.register()


@pytest.mark.parametrize("fate", [Fate.LOST, Fate.ANSWER_LOST, Fate.CRASH_AFTER])
def test_a_slot_chosen_on_a_node_that_registers_again_is_chosen_anew(fate):
    stage = Stage().open("alice", replicas=1)
    machine = stage.machine_of("alice")
    stage.pause("alice")
    stage.calls.clear()
    stage.at_next(reserves("alice"), lambda: register_again(stage, machine) or fate)
    stage.resume("alice")
    landed = fate is not Fate.LOST
    assert (len(stage.calls_of("CancelRun")), len(stage.calls_of("StartRun"))) == (landed, 1)
    run = stage.actor("alice").status["run"]
    assert (run["number"], run["nodeUid"], stage.lives("alice")) == (2 + landed, machine.node.uid, 2)
    stage.pause("alice")
    stage.converge()
    assert stage.pool().status["freeSlots"] == 1


@pytest.mark.parametrize("unseen", [False, True])
def test_a_resume_in_mid_copy_to_a_node_that_registers_again_is_placed_anew(unseen):
    stage = Stage(SLOW_TO_COPY).eagerly().away_from_its_worker()
    stage.want("alice", "Running")
    stage.until(lambda: "30%" in stage.actor("alice").message())
    stage.calls.clear()
    register_again(stage, machine := stage.machines["node2"], unseen)
    stage.until_shown("alice", "Running")
    run = stage.actor("alice").status["run"]
    assert run["number"] in (3, 4)  # the old Node's guard may be replaced under the first new placement
    assert (run["nodeUid"], len(stage.calls_of("StartRun")), stage.lives("alice")) == (machine.node.uid, 1, 2)
    stage.pause("alice")
    stage.converge()
    assert stage.pool().status["freeSlots"] == 1


def test_a_node_that_registers_again_keeps_the_run_and_the_copies_that_its_agent_confirms():
    stage = Stage().open("alice", replicas=2)
    stage.pause("alice")
    stage.resume("alice")
    machine = stage.machine_of("alice")
    stage.calls.clear()
    register_again(stage, machine, unseen=True)
    stage.converge()
    assert stage.actor("alice").status["run"]["nodeUid"] == machine.node.uid
    assert machine.node.uid in [copy["nodeUid"] for copy in stage.snapshot("alice").status["copies"]]
    assert not stage.calls_of("StartRun") + stage.calls_of("FetchCopy")


def test_a_node_that_registers_again_with_an_empty_disk_keeps_nothing():
    stage = Stage().open("alice", replicas=1, durability=ONE_COPY)
    stage.pause("alice")
    stage.resume("alice")
    machine = stage.machine_of("alice")
    machine.power_off()
    machine.replace_disk()
    machine.delete_node()
    machine.power_on()
    stage.until_shown("alice", "SnapshotLost")
    assert (stage.snapshot("alice").status["copies"], stage.actor("alice").status.get("run")) == ([], None)


# C: workers that are still starting are written off.


def slow_down_starts(stage, seconds):
    for machine in stage.machines.values():
        machine.start_seconds = seconds


def five_waiting_actors(start_seconds):
    stage = Stage().open(autoscaling={"maxReplicas": 20})
    slow_down_starts(stage, start_seconds)
    for number in range(5):
        stage.user.apply_actor(f"actor{number}")
        stage.run(10)
    return stage


def test_five_actors_that_wait_minutes_for_workers_start_exactly_five():
    stage = five_waiting_actors(start_seconds=240)
    stage.converge()
    assert stage.workers_made() == 5, "workers were made twice"
    assert {tuple(shown) for shown in stage.shown.values()} == {("WorkersStarting", "Starting", "Running")}


def test_a_worker_past_its_start_deadline_is_replaced_once():
    stage = five_waiting_actors(start_seconds=10**6)
    deadline = stage.settings.worker_start_deadline
    stage.run(deadline - 60)
    assert stage.workers_made() == 5
    stage.run(3 * deadline)
    assert (stage.workers_made(), len(stage.workers()), stage.pool().reason()) == (10, 5, "WorkersFailing")


def test_five_idle_and_five_starting_workers_are_five_too_many():
    stage = Stage().open(replicas=5)
    idle = {pod.name for pod in stage.workers()}
    slow_down_starts(stage, 240)
    stage.scale(10)
    stage.until(lambda: len(stage.workers()) == 10)
    stage.scale(5)
    stage.run(5)
    assert {pod.name for pod in stage.workers()} == idle


# D: a cancel undoes what was never done, fails, and is retried for ever.


def busy_node():
    """Node1 runs bob and holds alice's only copy. Pauses and copies are slow enough to be caught in the act."""
    stage = Stage(SLOW_TO_COPY).away_from_its_worker()
    stage.pause_seconds = 3
    return stage, stage.machines["node1"]


def assert_serving_again(stage, machine):
    stage.converge()
    assert stage.drain_phases() == []
    assert stage.leader.context.view.node(machine.name).safe == bool(stage.api.pods("guard", machine.name))
    stage.scale(3)
    stage.resume("alice")
    assert [stage.actor(name).holds("RolledBack") for name in ("alice", "bob")] == [False, False]


def test_a_cordon_that_is_lifted_before_it_is_seen_causes_no_write():
    stage, machine = busy_node()
    stage.settle()
    stage.calls.clear()
    stage.leader.watches[Kind.NODE].miss_events(1)
    machine.cordon()
    machine.cordon(False)
    stage.converge()
    assert stage.effects() == []


def test_a_drain_that_is_cancelled_before_any_eviction_replaces_nothing():
    stage, machine = busy_node()
    pods = {pod.uid for pod in stage.api.pods(node=machine.name)}
    machine.cordon()
    stage.until(lambda: stage.drain_phases() == ["Draining"])
    machine.cordon(False)
    stage.converge()
    assert {pod.uid for pod in stage.api.pods(node=machine.name)} == pods
    assert (stage.holders("alice"), stage.lives("bob"), stage.drain_phases()) == ({"node1"}, 1, [])


MOMENTS = {
    "as the pods are evicted": lambda stage: stage.drains[0].evicted_at,
    "in mid-round": lambda stage: stage.calls_of("FetchDraft"),
    "in mid-pause": lambda stage: stage.calls_of("PauseRun"),
    "in mid-copy": lambda stage: "30%" in stage.actor("bob").message(),
    "as the actor is restored": lambda stage: stage.calls_of("StartRun"),
    "when it is drained": lambda stage: stage.drains[0].done,
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_node_drain_can_be_cancelled_in_any_state(moment):
    stage, machine = busy_node()
    stage.eagerly().calls.clear()
    stage.faults.rates["draft fails"] = moment == "in mid-copy"  # or little would be left to copy
    drain = Drain(machine, keep=True)
    stage.until(lambda: MOMENTS[moment](stage))
    drain.cancel()
    machine.cordon(False)
    assert_serving_again(stage, machine)


def test_a_drain_can_begin_and_be_cancelled_again_while_it_is_cancelling():
    stage, machine = busy_node()
    notes = stage.leader.context.view.notes
    for state in ("Draining", "Cancelling") * 2:
        if state == "Draining":
            drain = Drain(machine, keep=True)
            stage.run(1)
        else:
            drain.cancel()
        stage.until(lambda state=state: notes[machine.name].state == state, within=1)
    assert_serving_again(stage, machine)


@pytest.mark.parametrize(
    ("cancel_at", "lives"), [(None, 1), ("Pausing", 2), ("SnapshotMigrating", 2), ("Restoring", 2)]
)
def test_a_worker_drain_can_be_cancelled_in_any_state(cancel_at, lives):
    stage, machine = busy_node()
    worker = stage.worker_of("bob")
    if not cancel_at:
        stage.leader.watches[Kind.POD].miss_events(1)
    stage.user.drain_worker(worker)
    if cancel_at:
        stage.until_shown("bob", cancel_at)
    stage.user.drain_worker(worker, False)
    stage.converge()
    assert stage.lives("bob") == lives
    assert stage.pool().status["freeSlots"] == 1
    assert_serving_again(stage, machine)


def test_a_cancelled_drain_leaves_the_cordon_of_someone_else():
    stage, machine = busy_node()
    drain = Drain(machine, "autoscaler")
    stage.until(lambda: drain.evicted_at)
    machine.cordon()
    drain.cancel()
    stage.converge()
    assert machine.node.spec == {"unschedulable": True}
    assert machine.name not in stage.holders("alice")


def test_a_resume_that_wins_the_race_against_a_drain_is_moved_too():
    stage = Stage().open("alice", replicas=2)
    machine = stage.machine_of("alice")
    stage.pause("alice")
    stage.at_next(lambda call: call.verb == "StartRun", lambda: Drain(machine) and None)
    stage.want("alice", "Running")
    stage.converge()
    assert (machine.destroyed, stage.lives("alice")) == (True, 3)


# E: a resync clears a mark that was set after it began, and unknown nodes gather reservations.

AWAITS_OF_A_RESYNC = range(4)  # before the request, before each of two pages, and after the last


@pytest.mark.parametrize("point", AWAITS_OF_A_RESYNC)
def test_only_a_resync_that_began_after_an_uncertain_write_clears_it(point):
    stage = Stage().open(replicas=1)
    for number in range(10):
        stage.user.apply_actor(f"actor{number}", state="Paused")
    stage.run(5)
    mirror, watch = stage.leader.context.mirror, stage.leader.watches[Kind.ACTOR]
    ledger, pages, points = mirror.view.ledger, mirror._api.pages, iter(AWAITS_OF_A_RESYNC)

    def lose_the_answer_and_all_news():
        watch.close()
        stage.faults.script = lambda call: Fate.LOST if call.verb == "get" else None
        return Fate.ANSWER_LOST

    async def perhaps_reserve():
        if next(points, None) == point:
            stage.at_next(reserves("actor0"), lose_the_answer_and_all_news)
            stage.want("actor0", "Running")
            while not ledger.uncertain:
                await stage.clock.sleep(0.01)

    async def interrupted_pages(kind, **selection):
        if kind == ACTOR:
            await perhaps_reserve()
        async for page in pages(kind, **selection):
            if kind == ACTOR:
                await perhaps_reserve()
            yield page
        if kind == ACTOR:
            await perhaps_reserve()

    mirror._api.pages = interrupted_pages
    for assumptions in (1, 0):
        resync = stage.tasks.spawn(mirror.resync(Kind.ACTOR))
        stage.until(lambda resync=resync: resync.done)
        assert (len(ledger.uncertain), len(ledger.reservations)) == (assumptions, assumptions)
    stage.faults.script = None
    watch.open()
    stage.converge()
    assert stage.lives("actor0") == 1


def test_nothing_is_reserved_on_a_node_whose_agent_has_never_reported():
    stage = Stage(nodes=0)
    stage.add_machine().agent_start_seconds = 300
    stage.user.apply_pool(replicas=1)
    stage.user.apply_actor("alice")
    stage.run(290)
    assert stage.workers()[0].holds("Ready")
    assert (stage.shown["alice"], stage.actor("alice").status["runs"]) == (["WorkersStarting"], 0)
    stage.converge()
    assert stage.lives("alice") == 1
