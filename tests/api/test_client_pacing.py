"""A paced client, against a real API server."""

import asyncio

import pytest

from unpin.kube.errors import NotFound


async def test_every_write_waits_for_its_turn_and_no_read_does(kube, namespace):
    turns, asked = asyncio.Semaphore(0), asyncio.Queue()

    async def wait_for_a_turn():
        asked.put_nowait(None)
        await turns.acquire()

    paced, body = kube.paced(wait_for_a_turn), {"metadata": {"name": "map"}}
    creation = asyncio.create_task(paced.create("ConfigMap", namespace, body))
    await asked.get()
    with pytest.raises(NotFound):
        await paced.get("ConfigMap", namespace, "map")
    await kube.create("ConfigMap", namespace, {"metadata": {"name": "unpaced"}})

    for _ in range(4):
        turns.release()
    await creation
    await paced.replace("ConfigMap", namespace, "map", body)
    await paced.patch("ConfigMap", namespace, "map", {"data": {"a": "b"}})
    await paced.delete("ConfigMap", namespace, "map")
    assert asked.qsize() == 3
