"""The work for an event does not depend on how many paused actors it leaves alone.

Work is counted in lines of the core that run: to take the event in, and to decide for each key that it wakes.
"""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

import unpin.core
from tests.sim.harness.world import World
from unpin.api.agent import Holding, Machine
from unpin.controller.handlers.chores import decide_for_chore
from unpin.core.actor.decide import decide_for_actor
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import Key, Kind, key_of
from unpin.core.cluster.revisions import current_revision
from unpin.core.drain.decide import decide_for_node
from unpin.core.pool.changed_workers import decide_for_worker
from unpin.core.pool.decide import decide_for_pool
from unpin.core.snapshot.decide import decide_for_snapshot
from unpin.core.updates.updater import ViewUpdater

CORE = str(Path(unpin.core.__file__).parent)
POOL = Key(Kind.POOL, "default", "pool")
DECISIONS = {
    Kind.ACTOR: decide_for_actor,
    Kind.SNAPSHOT: decide_for_snapshot,
    Kind.POOL: decide_for_pool,
    Kind.POD: decide_for_worker,
    Kind.NODE: decide_for_node,
}


def decide(view, key, now):
    return DECISIONS.get(key.kind, decide_for_chore)(view, key, now)


class Crowd:
    """A leader's view at rest, of three nodes with a worker each, and one paused actor many times over."""

    def __init__(self, size):
        world = World(nodes=3, room=1)
        world.user.apply_pool(replicas=3)
        world.user.apply_actor("alice")
        world.until(lambda: world.actor("alice").phase == "Running")
        world.user.change(world.actor("alice"), state="Paused")
        world.settle()
        self.view, self.now, self.woken = world.leader.context.view, world.now, {}
        self.updater = ViewUpdater(self.view, self.woken.setdefault)
        self.alice = self.view.actor("default", "alice")
        self.snapshot = self.view.snapshot("default", self.alice.status.snapshot)
        self.holder = self.snapshot.status.keeper
        [self.empty] = self.view.nodes.keys() - {copy.node for copy in self.snapshot.status.copies}
        self.copy = self.view.copy_on(self.holder, "default", self.snapshot.status.id)
        for number in range(size):
            self._clone(f"{number:05}-uid", f"actor{number}")
        assert len(self.view.pool_nodes(POOL)) == 3
        assert not any(decide(self.view, key, self.now).actions for key in self.woken), "it is not at rest"
        self.woken.clear()

    def _clone(self, uid, name):
        def cloned(model):
            text = model.model_dump_json().replace(f"alice-{old[:5]}", f"{name}-{uid[:5]}")
            text = text.replace(old, uid).replace(self.snapshot.metadata.uid, f"s{uid}")
            return type(model).model_validate_json(text.replace("alice", name))

        old = self.alice.metadata.uid
        self.updater.observe(cloned(self.alice), self.now)
        self.updater.observe(cloned(self.snapshot), self.now)
        for record in self.snapshot.status.copies:
            self.report(record.node, copies=(cloned(self.copy),))

    def report(self, node, **news):
        header = self.view.inventories[node].header
        self.updater.report(
            header.but(since=header.sequence, sequence=header.sequence + 1, **news), self.now, True
        )

    def change(self, obj, **changes):
        metadata = obj.metadata.but(resource_version=obj.metadata.resource_version + 1)
        changed = replace if key_of(obj).kind in (Kind.NODE, Kind.POD) else type(obj).but
        self.updater.observe(changed(obj, metadata=metadata, **changes), self.now)

    def delete(self, obj):
        self.updater.forget(key_of(obj), obj.metadata.uid, self.now)

    def lines_for(self, event):
        lines = 0

        def count(frame, _event, _argument):
            nonlocal lines
            if not frame.f_code.co_filename.startswith(CORE):
                return None
            lines += 1
            return count

        earlier = sys.gettrace()
        sys.settrace(count)
        try:
            event(self)
            for key in list(self.woken):
                decide(self.view, key, self.now)
        finally:
            sys.settrace(earlier)
        return lines


def an_actor_is_resumed(it):
    it.change(it.alice, spec=it.alice.spec.but(state=type(it.alice.spec.state).RUNNING))


def an_actor_with_a_cached_copy_is_deleted(it):
    it.report(it.holder, copies=(it.copy.but(id="older", state=Holding.CACHED),))
    it.delete(it.alice)


def a_copy_is_damaged(it):
    it.report(it.holder, copies=(it.copy.but(state=Holding.DAMAGED),))


def a_node_that_holds_them_all_sends_a_heartbeat(it):
    it.change(it.view.node_object(it.holder))
    it.report(it.holder)


def a_worker_beside_them_is_not_ready(it):
    it.change(it.view.pods(By.WORKERS_ON_NODE, it.holder)[0], ready=False)


def another_node_is_cordoned_and_uncordoned(it):
    it.change(it.view.node_object(it.empty), cordoned=True)
    it.change(it.view.node_object(it.empty), cordoned=False)


def another_node_loses_its_worker(it):
    it.delete(it.view.pods(By.WORKERS_ON_NODE, it.empty)[0])


def another_nodes_agent_reconnects(it):
    it.updater.lose_agent(it.empty, it.now)
    it.report(it.empty)


def another_kind_of_processor_appears(it):
    it.report(it.empty, machine=Machine(architecture="arm64", cpu_features="fp"))


def the_pool_is_scaled_down(it):
    pool = it.view.pool(POOL)
    it.change(pool, spec=pool.spec.but(replicas=1))


def the_pool_gets_a_new_image(it):
    pool = it.view.pool(POOL)
    container = pool.spec.template["spec"]["containers"][0] | {"image": "app:2"}
    pool = pool.but(spec=pool.spec.but(template={"spec": {"containers": [container]}}))
    it.change(pool, status=pool.status.but(revisions=(current_revision(pool), *pool.status.revisions)))


@pytest.mark.parametrize(
    "event",
    [
        an_actor_is_resumed,
        an_actor_with_a_cached_copy_is_deleted,
        a_copy_is_damaged,
        a_node_that_holds_them_all_sends_a_heartbeat,
        a_worker_beside_them_is_not_ready,
        another_node_is_cordoned_and_uncordoned,
        another_node_loses_its_worker,
        another_nodes_agent_reconnects,
        another_kind_of_processor_appears,
        the_pool_is_scaled_down,
        the_pool_gets_a_new_image,
    ],
)
def test_ten_times_the_actors_make_no_more_work(event):
    assert 0 < Crowd(50).lines_for(event) <= Crowd(5).lines_for(event)


def test_a_cordon_of_the_node_that_holds_them_does_look_at_each():
    def cordon(it):
        it.change(it.view.node_object(it.holder), cordoned=True)

    assert Crowd(50).lines_for(cordon) > 5 * Crowd(5).lines_for(cordon)
