"""Puts each founding fault into the core, and requires that it is caught."""

from dataclasses import replace

import pytest
from click.testing import CliRunner

from tests.sim import test_founding_faults as scenes
from tests.sim.__main__ import main
from tests.sim.harness.faults import Fate
from tests.sim.harness.model import Violation
from unpin.controller.handlers import nodes
from unpin.core.actor.facts import ActorFacts
from unpin.core.cluster.ledger import By, Ledger
from unpin.core.cluster.nodes import NodeFacts
from unpin.core.plan import without_finalizer
from unpin.core.pool import scaling
from unpin.core.pool.workers import workers_of


def pin_actors_to_their_snapshots(monkeypatch):
    def local_workers(facts):
        workers = workers_of(facts.view, facts.pool, facts.now, facts.actor) if facts.pool else []
        copies = [copy.node for copy in facts.snapshot.status.copies] if facts.snapshot else None
        return [worker for worker in workers if copies is None or worker.node.name in copies]

    monkeypatch.setattr(ActorFacts, "workers", property(local_workers))
    monkeypatch.setattr(scaling, "will_supply", lambda *_: False)


def keep_reservations_when_their_node_goes(monkeypatch):
    monkeypatch.setattr(Ledger, "drop_reservations", lambda *_: None)


def know_nodes_by_name_alone(monkeypatch):
    stands = ActorFacts.placement_stands

    def stands_by_name(facts):
        return stands(replace(facts, status=facts.status.but(run=facts.run.but(node_uid=facts.node.uid))))

    monkeypatch.setattr(ActorFacts, "placement_stands", stands_by_name)


def write_off_workers_that_are_starting(monkeypatch):
    plan_changes = scaling.plan_changes

    def without_them(view, pool, workers, now):
        return plan_changes(view, pool, [w for w in workers if w.pod.ready or not w.pod.node], now)

    monkeypatch.setattr(scaling, "plan_changes", without_them)


def cancel_without_looking(monkeypatch):
    decide = nodes.decide_for_node

    def release_a_guard_that_was_never_evicted(view, key, now):
        plan = decide(view, key, now)
        if key.name in view.notes and not view.node(key.name).leaving:
            for guard in view.pods(By.GUARDS_ON_NODE, key.name):
                evicted = replace(guard, metadata=guard.metadata.but(name="evicted"))
                plan.actions.insert(0, without_finalizer(evicted))
        return plan

    monkeypatch.setattr(nodes, "decide_for_node", release_a_guard_that_was_never_evicted)


def let_any_resync_clear_an_uncertain_write(monkeypatch):
    settle = Ledger.settle
    monkeypatch.setattr(Ledger, "settle", lambda ledger, key, _: settle(ledger, key, ledger.tick()))


def trust_nodes_that_never_reported(monkeypatch):
    monkeypatch.setattr(NodeFacts, "safe", property(lambda node: node.guarded and not node.leaving))


def test_actors_pinned_to_their_snapshots_are_caught(monkeypatch):
    pin_actors_to_their_snapshots(monkeypatch)
    with pytest.raises(Violation, match="invariant 5: alice is told NoCapacity"):
        scenes.test_a_paused_actor_resumes_on_another_node_when_its_own_is_full()


def test_a_reservation_that_outlives_its_node_is_caught(monkeypatch):
    keep_reservations_when_their_node_goes(monkeypatch)
    with pytest.raises(Violation, match=r"invariant 6: .* a reservation on a Node that has gone"):
        scenes.test_a_slot_chosen_on_a_node_that_registers_again_is_chosen_anew(Fate.LOST)


def test_a_placement_that_comes_back_as_a_fact_is_caught(monkeypatch):
    know_nodes_by_name_alone(monkeypatch)
    with pytest.raises(Violation, match="invariant 6: alice is launched on the strength of a reservation"):
        scenes.test_a_resume_in_mid_copy_to_a_node_that_registers_again_is_placed_anew(unseen=True)


def test_starting_workers_that_are_written_off_are_caught(monkeypatch):
    write_off_workers_that_are_starting(monkeypatch)
    with pytest.raises(AssertionError, match="workers were made twice"):
        scenes.test_five_actors_that_wait_minutes_for_workers_start_exactly_five()


def test_a_cancel_that_is_retried_for_ever_is_caught(monkeypatch):
    cancel_without_looking(monkeypatch)
    with pytest.raises(Violation, match="invariant 7: it never comes to rest"):
        scenes.test_a_drain_that_is_cancelled_before_any_eviction_replaces_nothing()


def test_an_uncertain_write_cleared_in_mid_resync_is_caught(monkeypatch):
    let_any_resync_clear_an_uncertain_write(monkeypatch)
    with pytest.raises(Violation, match=r"invariant 6: .* cleared by a read from before the write"):
        scenes.test_only_a_resync_that_began_after_an_uncertain_write_clears_it(point=2)


def test_a_reservation_on_an_unknown_node_is_caught(monkeypatch):
    trust_nodes_that_never_reported(monkeypatch)
    with pytest.raises(Violation, match=r"invariant 6: .* whose agent has never reported"):
        scenes.test_nothing_is_reserved_on_a_node_whose_agent_has_never_reported()


def test_a_failure_in_a_random_episode_prints_a_command_that_replays_it(monkeypatch):
    pin_actors_to_their_snapshots(monkeypatch)
    found = CliRunner().invoke(main, "--seeds 20 --first-failure")
    assert found.exit_code == 1
    failure, _, command = found.output.partition("make simulate ARGS=")
    replayed = CliRunner().invoke(main, command.split("'")[1])
    assert failure.startswith("seed ") and failure in replayed.output
