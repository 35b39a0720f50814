"""Makes one real decision about a cluster that has heard some news."""

from typing import NamedTuple

from tests.unit.core.news import BASE, FIRST, NAMESPACE, NOW, POOL, Cluster
from tests.unit.core.plans import actions, status_after
from unpin.core.actor.decide import decide_for_actor
from unpin.core.cluster.objects import Key, Kind, node_key
from unpin.core.cluster.view import NodeNotes
from unpin.core.drain.decide import decide_for_node
from unpin.core.plan import NoteNode, Plan
from unpin.core.pool.decide import decide_for_pool
from unpin.core.snapshot.decide import decide_for_snapshot


class Outcome(NamedTuple):
    plan: Plan
    status: object  # once the plan is carried out; for a node, its notes


def _decide(decision, key, news):
    view = Cluster(*news).view
    plan, obj = decision(view, key, NOW), view.get(key)
    return Outcome(plan, obj and status_after(plan, obj))


def for_actor(*news, name="alice", base=BASE):
    return _decide(decide_for_actor, Key(Kind.ACTOR, NAMESPACE, name), [base, *news])


def for_snapshot(*news, name=FIRST, base=BASE):
    return _decide(decide_for_snapshot, Key(Kind.SNAPSHOT, NAMESPACE, name), [base, *news])


def for_pool(*news, base=BASE[:2]):
    """Decide for the pool. Only the two nodes are given, so the news must have the pool and its workers."""
    return _decide(decide_for_pool, POOL, [base, *news])


def for_node(*news, base=BASE[:3]):
    """Decide for node `a`. The two nodes and the pool are given, and no worker."""
    view = Cluster(base, *news).view
    plan = decide_for_node(view, node_key("a"), NOW)
    noted = [note.notes for note in actions(plan, NoteNode)]
    return Outcome(plan, noted[0] if noted else view.notes.get("a", NodeNotes()))
