"""Invariant 11: what tenants have done to their objects, and that it gained them nothing."""

from math import inf

from tests.sim.harness.api_server import ACTOR, POD, SNAPSHOT
from tests.sim.harness.safety import LAG, address_of

NOTICE_WITHIN = 5
_LEFTOVERS_ARE_SAVED_WITHIN = 2


class Tenants:
    def __init__(self, world, fail):
        self._world, self._api, self._fail = world, world.api, fail
        self.made = {}  # each worker as the operator made it, by UID
        self._edited_at, self._forged = {}, set()
        self._unprotected = set()  # the UIDs of objects whose finalizer a tenant has removed
        self._forced = set()  # the addresses of such Snapshots that have gone
        self._unrecorded_at = {}  # by address: when a status stopped leading to a copy, unconfirmed
        self._blind = []  # the times in which no leader could have seen that, or kept its note

    def is_as_made(self, pod):
        return pod.uid in self.made and pod.uid not in self._edited_at

    def worker_edited(self, pod):
        self._edited_at.setdefault(pod.uid, self._world.now)

    def worker_forged(self, pod):
        self._forged.add(pod.uid)

    def finalizer_removed(self, obj):
        self._unprotected.add(obj.uid)

    def blind(self, seconds):
        """A watch misses events, or a leader ends before it has saved what it saw."""
        self._blind.append((self._world.now - _LEFTOVERS_ARE_SAVED_WITHIN, self._world.now + seconds))

    def could_not_see(self, moment, lag=0):
        return any(since - lag <= moment <= until for since, until in self._blind)

    def was_never_seen_to_go(self, address):
        """Then it cannot be told from a copy whose record was lost with etcd."""
        return any(self.could_not_see(moment, LAG) for moment in self._unrecorded_at.get(address, ()))

    def was_forced_out(self, address):
        """Its objects in a store stay if nobody saw it go, if its Secret has gone, or while its actor needs it."""
        actor = self._api.by_uid.get(address[1].rpartition("-")[0])
        no_secret = address[0] in self._api.emptied_namespaces
        return address in self._forced and bool(no_secret or actor or self.was_never_seen_to_go(address))

    def changed(self, old, new):
        obj = new or old
        if obj.kind == POD and not old and obj.role == "worker" and self._api.by_operator:
            self.made[obj.uid] = obj
        for address in {address for address, _ in _places(old) - _places(new)} if old else ():
            self._unrecorded_at.setdefault(address, []).append(self._world.now)
        if not new and obj.kind == SNAPSHOT and obj.uid in self._unprotected:
            self._forced.add(address_of(obj))
            self._unrecorded_at.setdefault(address_of(obj), []).append(self._world.now)

    def check_start(self, process):
        pod, name, model = process.container.pod, process.command.origin.actor, self._world.model
        if pod.uid not in self.made:
            self._fail(11, f"{name} starts in {pod.name}, which the operator did not make")
        elif process.container.image.endswith("mine-1"):
            self._fail(11, f"{name} starts in {pod.name}, on an image that a tenant put there")
        elif self._world.now > max(self._edited_at.get(pod.uid, inf), model.clear_at) + NOTICE_WITHIN:
            self._fail(11, f"{name} starts in {pod.name}, which is not as it was made")

    def left_over(self):
        """A pod that lost every mark while no operator looked is the tenant's own from then on."""
        for pod in self._api.pods("worker"):
            unmarked = not pod.owner and "unpin.dev/seal" not in pod.annotations
            busy = any(actor.status.get("worker") == pod.name for actor in self._api.all(ACTOR))
            if not self.is_as_made(pod) and (busy or not unmarked or not self._went_unseen(pod)):
                yield pod

    def _went_unseen(self, pod):
        return any(until >= self._edited_at.get(pod.uid, -inf) for _, until in self._blind)


def _places(obj):
    if obj and obj.kind == SNAPSHOT:
        return {(address_of(obj), copy["node"]) for copy in obj.status.get("copies", ())}
    if obj and obj.kind == ACTOR and (run := obj.status.get("run")):
        return {((obj.namespace, f"{obj.uid}-{run['number']}"), run["node"])}
    return set()
