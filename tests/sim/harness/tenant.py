"""What a namespace's editor can do to its own objects. Invariant 11 says that none of it gains anything."""

from copy import deepcopy

from tests.sim.harness.api_server import ACTOR, POD, SNAPSHOT
from unpin.api import names

FOREIGN = "example.com/audit"


def _without(field, *keys):
    return {"metadata": {field: dict.fromkeys(keys)}}


def _with_image(pod):
    containers = deepcopy(pod.spec["containers"])
    containers[0]["image"] = "mine:1"
    return {"spec": {"containers": containers}}


WORKER_EDITS = {
    "no role label": lambda _: _without("labels", names.ROLE_LABEL),
    "no pool label": lambda _: _without("labels", names.POOL_LABEL),
    "another role": lambda _: {"metadata": {"labels": {names.ROLE_LABEL: "guard"}}},
    "another pool": lambda pod: {
        "metadata": {"labels": {names.POOL_LABEL: "pool" if "second" in pod.name else "second"}}
    },
    "more slots": lambda _: {"metadata": {"labels": {names.SLOTS_LABEL: "50"}}},
    "another revision": lambda _: {"metadata": {"labels": {names.REVISION_LABEL: "0123456789"}}},
    "an added label of unpin's": lambda _: {"metadata": {"labels": {names.MADE_FOR_LABEL: "x"}}},
    "another container": lambda _: {"metadata": {"annotations": {names.CONTAINER_ANNOTATION: "other"}}},
    "no seal": lambda _: _without("annotations", names.SEAL_ANNOTATION),
    "a garbled seal": lambda _: {"metadata": {"annotations": {names.SEAL_ANNOTATION: "{\N{SNOWMAN}"}}},
    "no owner": lambda _: {"metadata": {"ownerReferences": None}},
    "no metadata": lambda _: {"metadata": dict.fromkeys(("labels", "annotations", "ownerReferences"))},
    "another image": _with_image,
    "a toleration": lambda _: {"spec": {"tolerations": [{"operator": "Exists"}]}},
    "a deadline": lambda _: {"spec": {"activeDeadlineSeconds": 10**6}},
}


class Tenant:
    def __init__(self, world):
        self._world, self._api, self._random = world, world.api, world.random
        self._kept = []
        self.moves = {
            self.edit_worker: 5,
            self.forge_worker: 1,
            self.strip_finalizer: 1,
            self.force_delete: 3,
            self.disown_snapshot: 0.5,
            self.add_finalizer: 1,
        }

    def _any(self, objects):
        return [self._random.choice(objects)] if objects else []

    def _records(self):
        return self._any([*self._api.all(ACTOR), *self._api.all(SNAPSHOT)])

    def edit(self, pod, how):
        if how == "no seal" and names.SEAL_ANNOTATION not in pod.annotations:
            return  # it is too new to have one, so nothing would change
        self._world.model.tenants.worker_edited(pod)
        self._api.edit(pod, WORKER_EDITS[how](pod))

    def edit_worker(self):
        for pod in self._any(self._api.pods("worker")):
            self.edit(pod, self._random.choice(list(WORKER_EDITS)))

    def forge(self, original):
        metadata = {field: original.metadata[field] for field in ("labels", "annotations", "ownerReferences")}
        metadata["name"] = f"forged-{self._world.new_id()}"
        spec = {field: value for field, value in original.spec.items() if field != "nodeName"}
        forged = self._api.create(POD, original.namespace, {"metadata": metadata, "spec": spec})
        self._world.model.tenants.worker_forged(forged)
        return forged

    def forge_worker(self):
        tenants = self._world.model.tenants
        for pod in self._any([pod for pod in self._api.pods("worker") if tenants.is_as_made(pod)]):
            if pod.namespace not in self._api.closed_namespaces:
                self.forge(pod)

    def strip(self, obj):
        self._api.edit(obj, {"metadata": {"finalizers": None}})

    def strip_finalizer(self):
        for obj in self._records():
            self._world.model.tenants.finalizer_removed(obj)
            self.strip(obj)

    def delete_by_force(self, obj, strip_first=True):
        self._world.model.tenants.finalizer_removed(obj)
        steps = (self.strip, self._api.remove)
        for step in steps if strip_first else reversed(steps):
            step(obj)

    def force_delete(self):
        for obj in self._records():
            self.delete_by_force(obj, strip_first=self._random.random() < 0.5)

    def disown_snapshot(self):
        for snapshot in self._any([each for each in self._api.all(SNAPSHOT) if each.owner]):
            self._api.edit(snapshot, {"metadata": {"ownerReferences": None}})

    def add_finalizer(self):
        for obj in self._records():
            if not obj.deleting and FOREIGN not in obj.finalizers:
                self._api.edit(obj, {"metadata": {"finalizers": [*obj.finalizers, FOREIGN]}})
                self._kept.append(obj.uid)

    def stop(self):
        for obj in filter(None, map(self._api.by_uid.get, self._kept)):
            self._api.edit(obj, {"metadata": {"finalizers": [f for f in obj.finalizers if f != FOREIGN]}})
