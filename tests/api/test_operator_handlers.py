"""The operator's handlers under the real Kopf, on a real API server."""

import asyncio
from pathlib import Path

from tests.api.test_operator_replicas import is_answered, kubeconfig, until  # noqa: F401
from unpin.controller import replica
from unpin.controller.handlers import actors
from unpin.core.cluster.objects import Kind
from unpin.core.settings import Settings


async def test_a_handler_reconciles_and_the_view_sees_later_events_meanwhile(kube, monkeypatch):
    reconcile, started, may_go_on = actors.pause_or_resume_actor, [], asyncio.Event()

    async def slow_reconcile(context, key):
        """Only the handler calls this. The queue keeps the real function."""
        started.append((context.view, key))
        await may_go_on.wait()
        await reconcile(context, key)

    async def has_started():
        """A busy queue would take the event from the handler, so cause another until one gets through."""
        if not started:
            touched = (await kube.get(Kind.ACTOR, "default", "alice"))["metadata"]["resourceVersion"]
            await kube.patch(Kind.ACTOR, "default", "alice", {"metadata": {"labels": {"touched": touched}}})
        return started

    async def sees_the_pause():
        return view.get(key).spec.state == "Paused"

    async def is_paused():
        return (await kube.get(*key))["status"]["phase"] == "Paused"

    operator = asyncio.create_task(replica.run("one", Settings(), Path("absent"), 0, 0, 0, write_rate=200))
    try:
        await is_answered(kube, "alice")
        monkeypatch.setattr(actors, "pause_or_resume_actor", slow_reconcile)
        [(view, key)] = await until("the handler to reconcile", has_started)

        await kube.patch(*key, {"spec": {"state": "Paused"}})
        await until("the view to show the later event", sees_the_pause)
        assert not await is_paused(), "a second reconcile of the actor ran beside the first"

        may_go_on.set()
        await until("the actor to be paused", is_paused)
    finally:
        operator.cancel()
        await asyncio.wait([operator])
