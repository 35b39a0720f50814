"""When a paused actor expires."""

import pytest

from tests.unit.core.news import (
    BASE,
    FIRST,
    HOUR,
    NAMESPACE,
    NOW,
    Cluster,
    actor,
    ago,
    condition,
    copy,
    gateway,
    process,
    silent,
    snapshot,
)
from tests.unit.core.plans import effects, status_after, table
from unpin.core.actor.decide import decide_for_actor
from unpin.core.cluster.objects import key_of

DAY = 24 * HOUR


def paused(after="30m", wanted="Paused", age=2 * HOUR):
    """Alice has been paused for an hour, and has just been given the field."""
    conditions = [condition("Ready", "Paused"), condition("Paused", "Paused", True)]
    fields = {"spec": {"expire_after": after}, "metadata": {"age": age}, "conditions": conditions}
    return [snapshot(), actor("Paused", wanted, snapshot=FIRST, **fields)]


def decide_twice(*news, leads_for=HOUR):
    """The status that is written, and the effects of the decision that sees it."""
    cluster = Cluster(BASE, *news)
    view, alice = cluster.view, cluster.view.actor(NAMESPACE, "alice")
    view.synced_at = NOW - leads_for
    first = decide_for_actor(view, key_of(alice), NOW)
    assert "delete alice" not in effects(first)
    status = status_after(first, alice)
    cluster.observe(alice.but(status=status, metadata=alice.metadata.but(resource_version=10**6)))
    return status, effects(decide_for_actor(view, key_of(alice), NOW))


@pytest.mark.parametrize(
    ("after", "seconds"),
    [("7d", 7 * DAY), ("1d12h", 1.5 * DAY), ("0.5d", DAY / 2), ("999999d" * 4, 365_000 * DAY)],
)
def test_the_time_counts_from_the_pause_and_may_be_in_days(after, seconds):
    status, done = decide_twice(paused(after))
    assert (status.expires_at, done) == (ago(HOUR - seconds), [])


@table(
    "news, deleted",
    {
        "paused for long enough": ([paused()], True),
        "in state Auto too": ([paused(wanted="Auto"), gateway()], True),
        "a request waits for it": ([paused(wanted="Auto"), gateway(alice={"held": 1})], False),
        "it was just restored with its status": ([paused(age=60)], False),
    },
)
def test_whether_it_is_deleted(news, deleted):
    assert ("delete alice" in decide_twice(news)[1]) == deleted


@table(
    "news, words",
    {
        "it has paused since": (copy("b", id="alice-5"), "node b has state of it that is newer"),
        "it runs": (process(id="alice-5"), "node a has state of it that is newer"),
        "its node does not answer": (silent("a"), "no node that answers confirms"),
        "a gateway is not heard": ([paused(wanted="Auto"), gateway(reports=False)], "may hold a request"),
    },
)
def test_an_actor_that_may_have_been_used_since_is_kept(news, words):
    status, done = decide_twice(paused(), news)
    assert (words in status.message("Ready"), done) == (True, [])


def test_a_new_leader_first_waits_for_reports():
    assert decide_twice(paused(), leads_for=5)[1] == []
