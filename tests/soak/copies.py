"""Knows which copies a fault has destroyed, and which unpin cannot know to be deleted. No I/O."""

import re
from itertools import pairwise
from typing import NamedTuple

FINALIZER = "unpin.dev/protect"
# An operator could watch at a moment if it led for this long on both sides, and never paused for longer.
LEADS_FOR = 5.0


class Place(NamedTuple):
    shelf: str  # copies, partial or staging
    id: str
    inside: str  # the rest of a path that leads into the copy


def locate(path):
    """Where in a node's store a path is, or None."""
    match = re.search(r"/store/(copies|partial|staging)/[^./]+\.([^/]+)(.*)", path)
    return match and Place(*match.groups())


def whole_copies(paths):
    """The ids of the copies among (node, path) that are more than a cache."""
    places = ((locate(path), (node, f"{path}/cached") in paths) for node, path in paths)
    return {each.id for each, cached in places if each and each[::2] == ("copies", "") and not cached}


def is_stored(snapshot):
    return snapshot.status.get("objectStore", {}).get("state") == "Stored"


def _is_protected(thing):
    return FINALIZER in thing["metadata"].get("finalizers", [])


class Copies:
    def __init__(self):
        self.touched = set()  # the names of what the tenant has deleted or taken a finalizer from
        self._ids = {}  # by the Snapshot's name
        self._actors = {}  # whose state it is, by id
        self._names = {}  # of all objects, by UID
        self._stored = set()
        self._destroyed = set()
        self._stripped = set()  # UIDs, until their finalizer is seen to be back
        self._bare = set()  # UIDs that were last seen with no finalizer
        self._vanished = {}  # when they did, by UID and by id
        self._renewals = []  # of the leader's Lease: when, and in which term

    def tamper(self, thing):
        """The tenant is about to remove its finalizer."""
        self.touched.add(thing.name)
        self._stripped.add(thing.uid)

    def see_object(self, change, thing, now):
        self._names[thing.uid] = thing.name
        if change == "DELETED":
            if thing.uid in self._stripped:
                self._vanished |= dict.fromkeys({thing.uid, thing.status.get("id", thing.uid)}, now)
        elif not _is_protected(thing):
            self._bare.add(thing.uid)
        elif thing.uid in self._bare:
            self._bare.discard(thing.uid)
            self._stripped.discard(thing.uid)

    def see_snapshot(self, change, snapshot, now):
        self.see_object(change, snapshot, now)
        if id_ := snapshot.status.get("id"):
            self._ids[snapshot.name], self._actors[id_] = id_, snapshot["spec"].get("actor")
            (self._stored.add if is_stored(snapshot) and change != "DELETED" else self._stored.discard)(id_)

    def see_lease(self, _, lease, now):
        if lease.name == "unpin-operator" and (holder := lease["spec"].get("holderIdentity")):
            self._renewals.append((now, (holder, lease["spec"].get("acquireTime"))))

    def see_wipe(self, wiped, remaining):
        """Both are (node, path): of the copies that a wipe took, and of what the nodes have after it."""
        self._destroyed |= whole_copies(wiped) - whole_copies(remaining) - self._stored

    @property
    def destroyed_count(self):
        return len(self._destroyed)

    def is_destroyed(self, name):
        return self._ids.get(name) in self._destroyed

    def actor_of(self, id_):
        """The id of a pause's snapshot is its actor's UID and a number."""
        return self._actors.get(id_) or self._names.get(id_.rpartition("-")[0])

    def vanished_unseen(self, id_):
        """Whether its Snapshot, or its actor, lost its finalizer and vanished while no operator could watch."""
        times = (self._vanished.get(key) for key in (id_, id_.rpartition("-")[0]))
        return any(when is not None and not self._was_watched(when) for when in times)

    def _was_watched(self, when):
        renewals = self._renewals.copy()
        before = [each for each in renewals if each[0] < when - LEADS_FOR][-1:]
        after = [each for each in renewals if each[0] > when + LEADS_FOR][:1]
        around = [*before, *(each for each in renewals if abs(each[0] - when) <= LEADS_FOR), *after]
        steady = all(b[0] - a[0] <= LEADS_FOR and a[1] == b[1] for a, b in pairwise(around))
        return bool(before and after and steady)
