"""Chooses the decision for a key from the queue."""

from unpin.core.actor.decide import decide_for_actor
from unpin.core.cluster.chores import ChoreKind, Subject
from unpin.core.cluster.objects import Key, Kind
from unpin.core.cluster.view import View
from unpin.core.drain.decide import decide_for_node
from unpin.core.plan import Plan
from unpin.core.pool.changed_workers import decide_for_worker
from unpin.core.pool.decide import decide_for_pool
from unpin.core.snapshot import retention
from unpin.core.snapshot.decide import decide_for_snapshot

_FOR_OBJECTS = {
    Kind.ACTOR: decide_for_actor,
    Kind.SNAPSHOT: decide_for_snapshot,
    Kind.POOL: decide_for_pool,
    Kind.POD: decide_for_worker,
    Kind.NODE: decide_for_node,
}


def decide(view: View, subject: Subject, now: float) -> Plan:
    if isinstance(subject, Key):
        return _FOR_OBJECTS[subject.kind](view, subject, now)
    match subject.kind:
        case ChoreKind.COLLECT_LEFTOVER:
            return retention.collect_leftover(view, (subject.namespace, subject.name), now)
        case ChoreKind.SCAN_STORE:
            return retention.scan_store(view, subject.name, now)
        case ChoreKind.CLEAR_CACHE:
            return retention.clear_cache(view, subject.name)
