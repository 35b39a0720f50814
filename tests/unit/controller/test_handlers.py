"""When a Kopf handler runs its kind's reconcile, and when it leaves the key to the queue."""

import asyncio
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest

from tests.sim.harness.stage import Stage
from tests.support.agents import eventually
from unpin.api.names import API_VERSION
from unpin.controller.budget import WriteBudget
from unpin.controller.context import Context, Reconciler
from unpin.controller.dispatch import OUT_OF_TURN_EVERY, PLACES
from unpin.controller.handlers import RECONCILERS, actors, nodes, pools, snapshots, workers
from unpin.controller.queue import Urgency
from unpin.core.cluster.objects import Key, Kind
from unpin.core.settings import Settings

RATE = 100


def key(name):
    return Key(Kind.ACTOR, "team", name)


class Replica:
    """The real handler, queue and dispatcher on a clock that stands still. A reconcile only says who ran it.

    An actor's urgency is normal, unless its name is that of another urgency.
    """

    def __init__(self):
        self.runs, self.cancelled, self.may_end = [], [], asyncio.Event()
        self.may_end.set()
        self.budget, self._versions, self.term = WriteBudget(RATE, lambda: 0.0), count(1), None

        async def nothing(context, key):
            pass

        reconcilers = dict.fromkeys(RECONCILERS, Reconciler(nothing, lambda view, key: Urgency.BACKGROUND))
        reconcilers[Kind.ACTOR] = replace(
            actors.RECONCILER,
            reconcile=self.run_by("queue"),
            urgency=lambda view, key: Urgency.__members__.get(key.name.upper(), Urgency.NORMAL),
        )
        self.context = Context(reconcilers, None, None, None, None, Settings(), self.budget, lambda: 0.0)

    def run_by(self, starter):
        async def reconcile(context, key):
            self.runs.append((key.name, starter))
            try:
                await self.may_end.wait()
            except asyncio.CancelledError:
                self.cancelled.append(key.name)
                raise

        return reconcile

    async def lead(self):
        self.term = asyncio.create_task(self.context.dispatcher.run())
        await asyncio.sleep(0)

    async def step_down(self):
        self.term.cancel()
        await asyncio.wait([self.term])

    async def event(self, name, type_="MODIFIED", state="Running"):
        metadata = {
            "name": name,
            "namespace": "team",
            "uid": name,
            "resourceVersion": str(next(self._versions)),
            "creationTimestamp": "2026-01-01T00:00:00Z",
        }
        body = {"apiVersion": API_VERSION, "kind": Kind.ACTOR, "metadata": metadata}
        event = {"type": type_, "object": body | {"spec": {"pool": "pool", "state": state}}}
        await actors.on_actor_event(event=event, memo=SimpleNamespace(context=self.context))

    async def all_runs(self):
        await eventually(lambda: not len(self.context.queue))
        return self.runs


@pytest.fixture
async def standby(monkeypatch):
    replica = Replica()
    monkeypatch.setattr(actors, "pause_or_resume_actor", replica.run_by("handler"))
    yield replica
    if replica.term:
        await replica.step_down()


@pytest.fixture
async def leader(standby):
    await standby.lead()
    return standby


async def test_the_handler_runs_the_reconcile_and_the_queue_does_not_repeat_it(leader):
    await leader.event("alice")
    assert await leader.all_runs() == [("alice", "handler")]


async def test_before_a_term_the_handler_only_updates_the_view_and_the_key_waits(standby):
    await standby.event("alice")
    await asyncio.sleep(0)
    assert standby.context.view.get(key("alice"))
    assert (standby.runs, standby.context.queue.active) == ([], 0)

    await standby.lead()
    assert await standby.all_runs() == [("alice", "queue")]


async def test_a_listing_is_left_to_the_queue_and_shows_that_the_watch_started_again(leader):
    restarted = []
    leader.context.on_watch_restart = restarted.append
    for name, type_ in [("first", None), ("added", "ADDED"), ("again", None), ("more", None)]:
        await leader.event(name, type_)
        await leader.all_runs()
    assert [name for name, starter in leader.runs if starter == "handler"] == ["added"]
    assert restarted == [Kind.ACTOR]


@pytest.mark.parametrize(
    ("waiting", "order"),
    [
        ("resume", [("resume", "queue"), ("alice", "queue")]),
        ("normal", [("normal", "queue"), ("alice", "queue")]),
        ("background", [("alice", "handler"), ("background", "queue")]),
    ],
)
@pytest.mark.parametrize("on_a_deadline", [False, True])
async def test_the_handler_overtakes_only_work_that_is_less_urgent(leader, waiting, order, on_a_deadline):
    if on_a_deadline:
        leader.context.queue.add_at(key(waiting), 0.0, Urgency[waiting.upper()])
    else:
        leader.context.wake(key(waiting))
    await leader.event("alice")
    assert await leader.all_runs() == order


async def test_a_burst_of_events_starts_one_task_and_a_resume_at_its_end_goes_next(leader):
    tasks = len(asyncio.all_tasks())
    for number in range(200):
        await leader.event(f"actor{number}")
    await leader.event("resume")
    assert len(asyncio.all_tasks()) == tasks + 1
    runs = await leader.all_runs()
    assert (runs[:2], len(runs)) == ([("actor0", "handler"), ("resume", "queue")], 201)


async def test_an_endless_run_of_handlers_leaves_background_work_its_share(leader):
    leader.context.wake(key("background"))
    for _ in range(3 * OUT_OF_TURN_EVERY):
        await leader.event("resume")
        await asyncio.sleep(0)
    assert ("background", "queue") in leader.runs[:OUT_OF_TURN_EVERY]


async def test_with_the_budget_spent_a_handler_starts_only_a_resume(leader):
    for _ in range(RATE):
        leader.budget.book()
    await leader.event("alice")
    await leader.event("resume")
    await eventually(lambda: leader.runs)
    assert leader.runs == [("resume", "handler")]
    assert leader.context.queue.take_key(key("alice"), Urgency.NORMAL)


async def test_with_its_places_taken_a_handler_leaves_the_key_in_the_queue(leader):
    queue = leader.context.queue
    for number in range(PLACES[Urgency.NORMAL]):
        queue.add(key(str(number)), Urgency.NORMAL)
        queue.take(0.0)
    await leader.event("alice")
    assert queue.take_key(key("alice"), Urgency.NORMAL)


async def test_during_a_slow_reconcile_the_view_goes_on_and_the_key_is_not_started_twice(leader):
    leader.may_end.clear()
    await leader.event("alice")
    await eventually(lambda: leader.runs)
    await leader.event("alice", state="Paused")
    await asyncio.sleep(0)
    assert leader.context.view.get(key("alice")).spec.state == "Paused"
    assert leader.runs == [("alice", "handler")]

    leader.may_end.set()
    assert await leader.all_runs() == [("alice", "handler"), ("alice", "queue")]


async def test_a_handlers_reconcile_ends_with_the_term(leader):
    leader.may_end.clear()
    await leader.event("alice")
    await eventually(lambda: leader.runs)
    await leader.step_down()
    await leader.event("bob")
    assert (leader.cancelled, leader.context.queue.active) == (["alice"], 0)


async def test_a_key_whose_task_is_cancelled_before_it_begins_is_free_in_the_next_term(leader):
    leader.term.cancel()
    await leader.event("alice")
    await leader.step_down()
    assert leader.runs == []

    await leader.lead()
    leader.context.wake(key("alice"))
    assert await leader.all_runs() == [("alice", "queue")]


@pytest.mark.parametrize(
    ("module", "name", "cause"),
    [
        (pools, "reconcile_pool", lambda stage: stage.user.change(stage.pool(), replicas=2)),
        (actors, "pause_or_resume_actor", lambda stage: stage.want("alice", "Paused")),
        (snapshots, "migrate_snapshot", lambda stage: stage.user.apply_snapshot("golden", actor="alice")),
        (nodes, "drain_node", lambda stage: stage.machine_of("alice").cordon(True)),
        (
            workers,
            "replace_changed_worker",
            lambda stage: stage.tenant.edit(stage.worker_of("alice"), "no pool label"),
        ),
    ],
)
def test_each_kinds_handler_runs_the_function_that_the_queue_would(module, name, cause, monkeypatch):
    stage = Stage().open("alice", replicas=1)
    stage.run(5)
    reconcile, kinds = getattr(module, name), []

    async def from_the_handler(context, key):
        kinds.append(key.kind)
        await reconcile(context, key)

    monkeypatch.setattr(module, name, from_the_handler)
    cause(stage)
    stage.until(lambda: kinds, within=1)
    assert RECONCILERS[kinds[0]].reconcile is reconcile
