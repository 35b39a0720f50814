"""The gateway's watch, and its proof of freshness, on a real API server."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from unpin.gateway.objects import parse_actor
from unpin.gateway.watch import Watch
from unpin.kube.errors import Expired

KIND = "PausedActor"
TRUST_FOR = 3.0


async def until(look):
    async with asyncio.timeout(20):
        while not look():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


@asynccontextmanager
async def watching(kube):
    watch = Watch(kube, KIND, parse_actor, 1, TRUST_FOR)
    async with asyncio.TaskGroup() as group:
        task = group.create_task(watch.run())
        await until(lambda: watch.fresh)
        yield watch
        task.cancel()


async def create(kube, namespace, name):
    body = {"apiVersion": "unpin.dev/v1alpha1", "kind": KIND, "metadata": {"name": name}}
    await kube.create(KIND, namespace, body | {"spec": {"pool": "pool", "state": "Auto"}})


async def test_a_view_follows_changes_and_stays_fresh_when_there_are_none(kube, namespace):
    await create(kube, namespace, "alice")
    async with watching(kube) as watch:
        assert watch.objects[namespace, "alice"].auto
        await kube.delete(KIND, namespace, "alice")
        await until(lambda: (namespace, "alice") not in watch.objects)
        for _ in range(8):
            await asyncio.sleep(TRUST_FOR / 6)
            assert watch.fresh


async def test_a_view_behind_a_stalled_connection_goes_stale_and_then_catches_up(relayed, kube, namespace):
    client, relay = relayed
    async with watching(client) as watch:
        relay.stall_open_connections()
        await create(kube, namespace, "alice")
        await asyncio.sleep(TRUST_FOR)
        assert not watch.fresh
        await until(lambda: watch.fresh)
        assert (namespace, "alice") in watch.objects


async def test_a_watch_from_too_long_ago_says_so(kube):
    with pytest.raises(Expired):
        await anext(kube.watch(KIND, 1, 5))
