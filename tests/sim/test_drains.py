"""When a node is held, and when it is let go."""

from tests.sim.harness.api_server import SNAPSHOT
from tests.sim.harness.drains import Drain
from tests.sim.harness.stage import ONE_COPY, SLOW_TO_COPY, Stage
from unpin.api.agent import Priority
from unpin.core.cluster.objects import Kind
from unpin.kube.errors import Rejected


def only_copies(*names, **shape):
    """Each actor is paused, with its only copy on the node of a worker of its own."""
    stage = Stage(SLOW_TO_COPY, **shape).open(*names, replicas=len(names), durability=ONE_COPY)
    machines = [stage.machine_of(name) for name in names]
    stage.pause(*names)
    return stage, machines


def test_a_cordon_is_acted_on_though_the_watch_of_nodes_has_stalled():
    stage, [machine] = only_copies("alice")
    stage.leader.watches[Kind.NODE].stall(3600)
    machine.cordon()
    stage.until(lambda: stage.drain_phases() == ["Drained"], within=60)
    assert machine.name not in stage.holders("alice")


def test_after_a_failover_in_mid_drain_each_guard_covers_its_own_node_only():
    stage, [quick, slow] = only_copies("alice", "bob", replicas=2)
    slow.bandwidth /= 10
    first, second = Drain(quick), Drain(slow)
    stage.run(5)
    stage.leader.crash()
    stage.until(lambda: first.done or not stage.pool().holds("Draining"))
    assert first.done
    assert second.active
    assert (quick.name in stage.guarded(), slow.name in stage.guarded()) == (False, True)
    stage.converge()
    assert stage.holders("alice") == stage.holders("bob") == {"node3"}


def test_a_drain_that_was_cancelled_twice_stays_so_and_a_later_one_is_held():
    stage, [machine] = only_copies("alice")
    stage.scale(0)
    stage.converge()
    for _ in range(2):
        drain = Drain(machine)
        stage.run(8)
        drain.cancel()
        stage.converge()
        assert (stage.holders("alice"), stage.drain_phases()) == ({machine.name}, [])
    drain = Drain(machine)
    assert not stage.run(15, until=lambda: drain.done)
    stage.until(lambda: drain.done)


def test_a_node_whose_state_is_safe_elsewhere_has_nothing_that_holds_it():
    stage = Stage().open("alice", replicas=1)
    stage.pause("alice")
    stage.converge()
    [spare] = stage.holders("alice") - {stage.workers()[0].node}
    assert [pod.role for pod in stage.api.pods(node=spare)] == ["agent"]
    drain = Drain(stage.machines[spare], "autoscaler")
    stage.until(lambda: drain.done)
    assert stage.now == drain.evicted_at


def test_two_nodes_with_the_two_copies_both_wait_for_a_third():
    stage = Stage(SLOW_TO_COPY, nodes=2).open("alice", replicas=2)
    stage.pause("alice")
    drains = [Drain(machine) for machine in stage.machines.values()]
    stage.run(300)
    assert all(drain.active for drain in drains)
    assert "unpin.dev/abandon" in stage.pool().message("Draining")
    stage.add_machine()
    stage.converge()
    assert stage.holders("alice") == {"node3"}


def test_resumes_go_ahead_of_a_drains_copies_and_those_ahead_of_spare_ones():
    names = [f"actor{number}" for number in range(6)]
    stage = Stage(SLOW_TO_COPY).open(*names, replicas=1, actorsPerWorker=6, durability=ONE_COPY)
    stage.pause(*names)
    stage.scale(2)
    stage.run(10)
    stage.user.change(stage.pool(), durability={"copies": 2})
    stage.machines["node1"].cordon()
    stage.run(5)
    for name in names[:3]:
        stage.want(name, "Running")
    stage.run(1)
    priorities = {call.key: call.body.priority for call in stage.calls_of("FetchCopy")}  # the last of each
    for name in names:
        id_ = stage.snapshot(name).status["id"]
        first = Priority.RESUME if name in names[:3] else Priority.DRAIN
        assert sorted(p for key, p in priorities.items() if key[2] == id_) == [first, Priority.BACKGROUND]


def test_a_replica_that_leads_again_forgets_the_drains_of_its_last_term():
    stage, _ = only_copies("alice", "bob", replicas=2)
    first, drain = stage.leader, Drain(stage.machines["node2"])
    stage.run(10)
    assert stage.drain_phases() == ["Draining"]
    first.lose_lease_unawares(0)
    stage.run(5)
    drain.cancel()
    stage.converge()
    assert (stage.leader, stage.drain_phases()) == (first, [])


def test_a_new_leader_goes_on_showing_a_finished_drain():
    stage, [machine] = only_copies("alice", replicas=2)
    Drain(machine, keep=True)
    stage.converge()
    assert stage.drain_phases() == ["Drained"]


def test_a_drain_says_so_when_the_api_server_refuses_a_snapshot(monkeypatch):
    stage = Stage().open("alice", replicas=2)
    create = stage.api.create

    def over_quota(kind, *rest):
        if kind == SNAPSHOT:
            raise Rejected("exceeded quota")
        return create(kind, *rest)

    monkeypatch.setattr(stage.api, "create", over_quota)
    drain = Drain(stage.machine_of("alice"))
    stage.run(60)
    assert drain.active
    assert "exceeded quota" in stage.actor("alice").message("Paused")
    assert "exceeded quota" in stage.pool().message("Draining")
    monkeypatch.undo()
    stage.converge()
    assert stage.lives("alice") == 2


def test_the_eviction_of_a_guard_with_no_cordon_names_a_way_back_that_loses_nothing():
    stage, [machine] = only_copies("alice", nodes=1)
    stage.api.remove(*stage.api.pods("guard"))
    stage.until(lambda: "cordon it" in stage.pool().message("Draining"))
    machine.cordon()
    stage.run(3)
    machine.cordon(False)
    stage.resume("alice")
    stage.converge()
    assert (stage.lives("alice"), stage.drain_phases()) == (2, [])
