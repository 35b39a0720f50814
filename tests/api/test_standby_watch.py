"""A standby that takes over without a list, against a real API server. No other watch feeds its view."""

import time

import pytest

from unpin.api.names import API_VERSION
from unpin.controller import standby_watch
from unpin.controller.mirror import Mirror
from unpin.controller.standby_watch import MARK, StandbyWatch
from unpin.core.cluster.objects import Kind
from unpin.core.cluster.view import View
from unpin.core.settings import Settings
from unpin.core.updates.updater import ViewUpdater


class Standby:
    def __init__(self, kube, namespace):
        self._kube, self._namespace = kube, namespace
        self.mirror = Mirror(self, ViewUpdater(View(Settings()), lambda key: None), time.time)
        self.watch = StandbyWatch(kube, self.mirror, Kind.ACTOR)
        self.lists = 0

    def pages(self, kind, selector):
        self.lists += 1
        return self._kube.pages(kind, self._namespace)

    def states(self):
        actors = self.mirror.view.objects[Kind.ACTOR]
        return {
            key.name: actor.spec.state for key, actor in actors.items() if key.namespace == self._namespace
        }


async def apply(kube, namespace, name):
    body = {"apiVersion": API_VERSION, "kind": Kind.ACTOR, "metadata": {"name": name}, "spec": {"pool": "p"}}
    return await kube.create(Kind.ACTOR, namespace, body)


async def standing_by(kube, namespace):
    standby = Standby(kube, namespace)
    for name in "abc":
        standby.mirror.observe(Kind.ACTOR, await apply(kube, namespace, name))
    await standby.watch.follow()
    return standby


@pytest.fixture(autouse=True)
def three_is_large(monkeypatch):
    monkeypatch.setattr(standby_watch, "LARGE", 3)
    monkeypatch.setattr(standby_watch, "_MARK_ARRIVES_WITHIN", 60)


async def test_it_learns_every_write_of_the_last_leader_without_another_list(kube, namespace):
    standby = await standing_by(kube, namespace)
    await kube.patch(Kind.ACTOR, namespace, "b", {"spec": {"state": "Paused"}})
    await kube.delete(Kind.ACTOR, namespace, "c")
    await apply(kube, namespace, "d")

    assert await standby.watch.catch_up(7)
    assert (standby.states(), standby.lists) == ({"a": "Running", "b": "Paused", "d": "Running"}, 1)
    metadata = (await kube.get(Kind.ACTOR, namespace, "a"))["metadata"]
    assert (metadata["annotations"], metadata["generation"]) == ({MARK: "7"}, 1)
    assert not await standby.watch.catch_up(8), "a leader does not keep it up"


async def test_it_asks_for_a_list_if_the_mark_cannot_be_written(kube, namespace):
    standby = await standing_by(kube, namespace)
    await kube.delete(Kind.ACTOR, namespace, "a")
    assert not await standby.watch.catch_up(7)


async def test_it_asks_for_a_list_if_the_watch_ends_short_of_the_mark(kube, namespace, monkeypatch):
    standby, watch = await standing_by(kube, namespace), kube.watch
    await kube.patch(Kind.ACTOR, namespace, "b", {"spec": {"state": "Paused"}})

    async def one_event(*request):
        events = watch(*request)
        yield await anext(events)
        await events.aclose()

    monkeypatch.setattr(kube, "watch", one_event)
    assert not await standby.watch.catch_up(7)


async def test_a_small_kind_is_neither_followed_nor_marked(kube, namespace, monkeypatch):
    monkeypatch.setattr(standby_watch, "LARGE", 4)
    standby = await standing_by(kube, namespace)
    assert (await standby.watch.catch_up(7), standby.lists) == (False, 0)
    assert "annotations" not in (await kube.get(Kind.ACTOR, namespace, "a"))["metadata"]
