"""Who goes first when there is more to write than the budget allows."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.support.agents import eventually
from unpin.controller.budget import WriteBudget
from unpin.controller.dispatch import OUT_OF_TURN_EVERY, Dispatcher
from unpin.controller.queue import Queue, Urgency
from unpin.core.cluster.objects import Key, Kind

PLACES = {Urgency.RESUME: 48, Urgency.NORMAL: 24, Urgency.BACKGROUND: 8}
RATE = 64


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def key(name, namespace="team"):
    return Key(Kind.ACTOR, namespace, str(name))


@asynccontextmanager
async def dispatching(queue, budget, stuck=lambda key: False):
    """Yields the keys as they are taken, each with how long its one write would have to wait."""
    taken = {}

    async def reconcile(key):
        taken[key] = budget.book()
        if stuck(key):
            await asyncio.Event().wait()
        queue.done(key)

    task = asyncio.create_task(Dispatcher(queue, budget, PLACES, reconcile).run())
    try:
        yield taken
    finally:
        task.cancel()
        await asyncio.wait([task])


def test_writes_beyond_a_seconds_worth_are_spaced_at_the_rate():
    budget = WriteBudget(RATE, Clock())
    waits = [budget.book() for _ in range(3 * RATE)]
    assert waits == [0] * RATE + [pytest.approx(number / RATE) for number in range(1, 2 * RATE + 1)]


def test_a_long_rest_saves_no_more_than_a_seconds_worth():
    budget = WriteBudget(RATE, clock := Clock())
    clock.now = 3600
    assert sum(budget.book() == 0 for _ in range(10 * RATE)) == RATE


async def test_background_work_leaves_a_resume_its_writes_and_goes_on_as_the_budget_refills():
    queue, budget = Queue(), WriteBudget(RATE, clock := Clock())
    for number in range(RATE):
        queue.add(key(number), Urgency.BACKGROUND)
    async with dispatching(queue, budget) as taken:
        await eventually(lambda: budget.closed_for(Urgency.BACKGROUND))
        queue.add(key("resume"), Urgency.RESUME)
        await eventually(lambda: key("resume") in taken)
        assert taken[key("resume")] == 0
        assert len(taken) <= RATE // 2 + 3

        clock.now += 1
        await eventually(lambda: not len(queue))


async def test_an_endless_run_of_resumes_leaves_a_share_to_each_other_kind_of_work():
    queue = Queue()
    for urgency in Urgency:
        for number in range(500):
            queue.add(key(number, urgency.name), urgency)
    async with dispatching(queue, WriteBudget(RATE, Clock())) as taken:
        await eventually(lambda: len(taken) >= 20 * OUT_OF_TURN_EVERY)
    first = [key.namespace for key in taken][: 20 * OUT_OF_TURN_EVERY]
    assert (first.count("NORMAL"), first.count("BACKGROUND")) == (10, 10)


async def test_background_work_that_hangs_never_takes_every_place():
    queue = Queue()
    for number in range(1000):
        queue.add(key(number, "hangs"), Urgency.BACKGROUND)
    async with dispatching(queue, WriteBudget(10**6), stuck=lambda key: key.namespace == "hangs") as taken:
        await eventually(lambda: queue.active >= PLACES[Urgency.BACKGROUND])
        for number in range(1000):
            queue.add(key(number), Urgency.RESUME)
        await eventually(lambda: key(999) in taken)
        assert queue.active < PLACES[Urgency.NORMAL]


def test_namespaces_take_turns_and_each_keeps_its_order():
    queue = Queue()
    for each in [*(key(number, "crowded") for number in range(100)), key("a", "quiet"), key("b", "quiet")]:
        queue.add(each, Urgency.RESUME)
    assert [queue.take(0).name for _ in range(6)] == ["0", "a", "1", "b", "2", "3"]


def test_a_key_that_becomes_urgent_moves_ahead_and_is_taken_once():
    queue = Queue()
    for name in "abc":
        queue.add(key(name), Urgency.BACKGROUND)
    queue.add(key("c"), Urgency.RESUME)
    queue.add(key("c"), Urgency.BACKGROUND)
    assert [each.name for each in iter(lambda: queue.take(0), None)] == ["c", "a", "b"]
