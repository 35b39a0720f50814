"""`unpin recover` for actors that were restored without their status, with the core's real decisions."""

import time

from tests.api.test_recover import ruins  # noqa: F401
from unpin.api import names
from unpin.core.actor.decide import decide_for_actor
from unpin.core.cluster.objects import Key, Kind, parse
from unpin.core.cluster.view import View
from unpin.core.plan import WriteStatus
from unpin.core.settings import Settings


async def reconcile(kube, namespace):
    """Writes the status that the operator would, and returns it."""
    view, body = View(Settings()), await kube.get(Kind.ACTOR, namespace, "alice")
    view.put(parse(Kind.ACTOR, body), time.time())
    for action in decide_for_actor(view, Key(Kind.ACTOR, namespace, "alice"), time.time()).actions:
        if isinstance(action, WriteStatus):
            body = await kube.replace_status(
                Kind.ACTOR, namespace, "alice", body | {"status": action.status.to_json()}
            )
    return parse(Kind.ACTOR, body).status


async def restore(kube, namespace):
    metadata = {"name": "alice", "finalizers": [names.FINALIZER]}
    body = {"apiVersion": names.API_VERSION, "kind": Kind.ACTOR, "metadata": metadata}
    spec = {"pool": "counters", "state": "Paused", "retry": 2}
    # The API server drops a status that comes with a new object.
    await kube.create(Kind.ACTOR, namespace, body | {"spec": spec, "status": {"phase": "Paused", "runs": 4}})
    assert (await reconcile(kube, namespace)).reason("Ready") == "RecoveryNeeded"


async def test_an_actor_that_waits_gets_its_newest_snapshot_and_says_so(ruins, kube, namespace):  # noqa: F811
    ruins.pause("node1", 3)
    ruins.pause("node2", 4)
    await restore(kube, namespace)

    complete, said = await ruins.recover()

    assert complete and "Actors recovered: 1." in said
    status = await reconcile(kube, namespace)
    assert (status.holds("RolledBack"), status.reason("RolledBack")) == (True, "Recovered")
    assert await ruins.ids() == {"alice": "uid-alice-4"}
    assert "alice: it exists" in (await ruins.recover())[1]


async def test_it_does_not_get_a_snapshot_that_another_record_stands_for(ruins, kube, namespace):  # noqa: F811
    other = await ruins.create("Snapshot", "other", actor="alice")
    other["status"] = {"id": ruins.pause("node1", 1).id}
    await kube.replace_status("Snapshot", namespace, "other", other)
    await restore(kube, namespace)

    assert "belongs to the Snapshot other" in (await ruins.recover())[1]
    assert (await reconcile(kube, namespace)).reason("Ready") == "RecoveryNeeded"
