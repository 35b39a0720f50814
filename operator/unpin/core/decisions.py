"""The one way into the core."""

from unpin.core import actor, changed_workers, node, pool, retention, snapshot
from unpin.core.objects import Key, Kind, cache_key, leftover_key, upkeep_key
from unpin.core.plan import Plan
from unpin.core.view import View


def decide(view: View, key: Key, now: float) -> Plan:
    match key.kind:
        case Kind.ACTOR:
            return actor.decide(view, key, now)
        case Kind.SNAPSHOT:
            return snapshot.decide(view, key, now)
        case Kind.POOL:
            return pool.decide(view, key, now)
        case Kind.POD:
            return changed_workers.decide(view, key, now)
        case _ if key.namespace == leftover_key("", "").namespace:
            namespace, _, id_ = key.name.partition("/")
            return retention.collect(view, (namespace, id_), now)
        case _ if key == upkeep_key(key.name):
            return retention.upkeep(view, key, now)
        case _ if key == cache_key(key.name):
            return retention.clear_cache(view, key.name)
        case _:
            return node.decide(view, key, now)
