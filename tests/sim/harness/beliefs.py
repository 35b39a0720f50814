"""Invariants 6 and 7, on the inside of a leader: its ledger and its assumptions."""

from unpin.core.cluster.ledger import Ledger
from unpin.core.cluster.objects import Key, Kind

_FACTS = vars(Ledger()).keys() - {"reservations", "uncertain", "_ticks"}


def check(replica, fail):
    view, world = replica.context.view, replica.world
    ledger = view.ledger
    for actor, reservation in ledger.reservations.items():
        node, inventory = view.node_object(reservation.node), view.inventories.get(reservation.node)
        if not node or node.metadata.uid != reservation.node_uid:
            fail(6, f"{actor} keeps a reservation on a Node that has gone")
        elif not inventory or not inventory.header:
            fail(6, f"{actor} has a reservation on {reservation.node}, whose agent has never reported")
        elif world.now > reservation.deadline + 30:
            fail(6, f"{actor} keeps a reservation past its deadline")
    for key, written in list(replica.unconfirmed.items()):
        key_ = Key(Kind(key[0]), *key[1:])
        known = view.get(key_)
        if written.uid not in world.api.by_uid or (
            known and known.metadata.resource_version >= written.version
        ):
            del replica.unconfirmed[key]
        elif key_ not in ledger.uncertain:
            fail(6, f"the uncertain write to {key_} is cleared by a read from before the write")
    objects = [obj for kind in view.objects.values() for obj in kind.values()]
    fingerprint = list(map(id, objects))
    if fingerprint != getattr(replica, "checked", (None,))[0]:
        replica.checked = fingerprint, objects  # keeps the objects alive, so that no id is used again
        _check_ledger(view, fail)


def _check_ledger(view, fail):
    rebuilt = Ledger()
    for objects in view.objects.values():
        for key, obj in objects.items():
            rebuilt.replace(key, None, obj)
    if any(getattr(rebuilt, part) != getattr(view.ledger, part) for part in _FACTS):
        fail(7, "the running ledger differs from one rebuilt from scratch")
