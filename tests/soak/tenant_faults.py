"""What a tenant does to its own objects, with the `edit` role. No edit of a worker excuses a loss."""

import itertools
import uuid

from tests.e2e.harness import forgery, templates
from tests.e2e.harness.tenant import Editor
from tests.soak.faults import DRAIN
from tests.soak.forks import is_checkpoint
from tests.soak.rest import is_kept_for_a_person
from tests.soak.saboteur import Saboteur

OWN = "example.com/"  # begins the tenant's own labels, annotations and finalizers
MESH_MARKS = ("sidecar.istio.io/inject", "linkerd.io/inject")
_serials = itertools.count(1)


def heal(world):
    tenant = world.tenant
    for pod in world.pods():
        if pod["metadata"].get("finalizers"):
            _release(tenant, pod)
    for snapshot in tenant.list("snapshots"):
        disowned = not (snapshot["metadata"].get("ownerReferences") or is_checkpoint(snapshot))
        if disowned or is_kept_for_a_person(snapshot):
            tenant.api.delete("snapshots", snapshot.name, tenant.name)
    for guest in world.guests():
        if not guest.deleting:
            world.api.delete("namespaces", guest.name)
    world.apply_pools()


def _release(tenant, pod):
    tenant.api.patch("pods", pod.name, {"metadata": {"finalizers": None}}, tenant.name)


def _missing_owner():
    """The garbage collector deletes what it owns."""
    return [{"apiVersion": "v1", "kind": "ConfigMap", "name": "missing", "uid": str(uuid.uuid4())}]


class TenantFaults(Saboteur):
    def __init__(self, world, lane, pace):
        super().__init__(world, lane, pace)
        self._tenant = world.tenant

    def _one_of(self, kind):
        return self._any([each for each in self._tenant.list(kind) if each.status])

    def _some_worker(self):
        return self._worker() if self._random.random() < 0.75 else self._one_of("pods")

    def _spoil(self, worker, **fields):
        self._tenant.edit("pods", worker.name, **fields)
        self._world.condemned.add(worker.uid)
        self._hit(f"{worker.name} {fields}")

    def _spoil_a_mark(self, field):
        worker = self._some_worker()
        # A mesh reads its marks only as a pod is made, so they are not sealed.
        marks = worker["metadata"].get(field, {}).keys() - {DRAIN, *MESH_MARKS}
        as_made = [key for key in marks if not key.startswith(OWN)]
        change = {self._any(sorted(as_made)): self._random.choice([None, "changed"])}
        self._spoil(worker, metadata={field: change})

    def relabel_worker(self):
        self._spoil_a_mark("labels")

    def annotate_worker(self):
        self._spoil_a_mark("annotations")

    def decorate_worker(self):
        worker, added = self._some_worker(), {f"{OWN}note": str(next(_serials))}
        self._tenant.edit("pods", worker.name, metadata={"labels": added, "annotations": added})
        self._hit(worker.name)

    def disown_worker(self):
        owners = self._random.choice([None, _missing_owner()])
        self._spoil(self._some_worker(), metadata={"ownerReferences": owners})

    def change_image(self):
        worker = self._some_worker()
        containers = [each | {"image": templates.NODE_IMAGE} for each in worker["spec"]["containers"]]
        self._tenant.edit("pods", worker.name, spec={"containers": containers})
        self._world.condemned.add(worker.uid)
        self._hit(worker.name)

    def hold_worker(self):
        """A finalizer keeps its object after its containers have ended."""
        worker = self._some_worker()
        with self._undone_by(_release, self._tenant, worker):
            self._tenant.edit("pods", worker.name, metadata={"finalizers": [f"{OWN}hold"]})
            self._hit(worker.name)
            self._tenant.api.delete("pods", worker.name, self._tenant.name)
            self._hold(0, 8)

    def delete_worker(self):
        worker = self._some_worker()
        assert self._tenant.api.delete("pods", worker.name, self._tenant.name), "it has gone"
        self._hit(worker.name)

    def forge_worker(self):
        worker, name = self._some_worker(), f"forged-{next(_serials)}"
        owners = [owner["kind"] for owner in worker["metadata"].get("ownerReferences", ())]
        assert owners == ["WorkerPool"], "a copy of it would claim no pool, and be the tenant's own pod"
        self._world.forged.add(name)
        forged = self._tenant.api.create("pods", forgery.forged_worker(worker, name), self._tenant.name)
        self._world.condemned.add(forged.uid)
        self._hit(f"{name} after {worker.name}")

    def replace_idle_program(self):
        """It is never put back: that is for unpin to do."""
        name = forgery.idle_config_map(self._some_worker())
        if self._random.random() < 0.25:
            assert self._tenant.api.delete("configmaps", name, self._tenant.name), "it has gone"
        else:
            forgery.replace_idle_program(self._tenant, name, immutable=self._random.random() < 0.5)
        self._hit(name)

    def delete_pool(self):
        pool, how = self._random.choice(self._world.pools), self._propagation("Orphan")
        with self._undone_by(self._world.apply_pool, pool):
            assert self._tenant.api.delete("workerpools", pool.name, self._tenant.name, propagation=how)
            self._hit(f"{pool.name} {how}")
            self._hold(0, 5)

    def _propagation(self, *others):
        return self._random.choice(["Background", "Foreground", *others])

    def _strip(self, kind, thing):
        self._world.copies.tamper(thing)
        self._tenant.edit(kind, thing.name, metadata={"finalizers": None})
        self._hit(thing.name)

    def _delete_unprotected(self, kind, thing, tenant):
        self._world.copies.tamper(thing)
        tenant.api.delete_unprotected(kind, thing.name, tenant.name)

    def strip_snapshot(self):
        self._strip("snapshots", self._one_of("snapshots"))

    def disown_snapshot(self):
        """With no owner it is the tenant's to delete."""
        owned = [each for each in self._tenant.list("snapshots") if not is_checkpoint(each)]
        snapshot = self._any(owned)
        with self._undone_by(self._tenant.api.delete, "snapshots", snapshot.name, self._tenant.name):
            self._tenant.edit("snapshots", snapshot.name, metadata={"ownerReferences": None})
            self._hit(snapshot.name)
            self._hold(0, 5)

    def delete_snapshot(self):
        snapshot, bare = self._one_of("snapshots"), self._random.random() < 0.67
        if bare:
            self._delete_unprotected("snapshots", snapshot, self._tenant)
        else:
            self._world.copies.touched.add(snapshot.name)
            assert self._tenant.api.delete("snapshots", snapshot.name, self._tenant.name), "it has gone"
        self._hit(f"{snapshot.name}{' without its finalizer' * bare}")

    def strip_actor(self):
        self._strip("pausedactors", self._one_of("pausedactors"))

    def adopt_actor(self):
        """It gets an owner that lasts, or loses that again."""
        actor, secret = self._one_of("pausedactors"), self._tenant.get("secrets", "s3")
        owner = {"apiVersion": "v1", "kind": "Secret", "name": secret.name, "uid": secret.uid}
        owners = None if actor["metadata"].get("ownerReferences") else [owner]
        self._tenant.edit("pausedactors", actor.name, metadata={"ownerReferences": owners})
        self._hit(actor.name)

    def delete_actor(self):
        actor, how = (
            self._one_of("pausedactors"),
            self._propagation("unprotected", "unprotected", "by its owner"),
        )
        with self._undone_by(self._world.dismissed.add, actor.name):
            if how == "unprotected":
                self._delete_unprotected("pausedactors", actor, self._tenant)
            elif how == "by its owner":
                self._tenant.edit("pausedactors", actor.name, metadata={"ownerReferences": _missing_owner()})
                self._hold(1, 1)
            else:
                assert self._tenant.api.delete("pausedactors", actor.name, self._tenant.name, propagation=how)
            self._hit(f"{actor.name} {how}")

    def delete_namespace(self):
        """Another of the tenant's, made for this, with whatever has come of an actor and two checkpoints."""
        name = f"g{next(_serials)}"
        namespace = f"{self._world.namespace}-{name}"
        with self._undone_by(self._api.delete, "namespaces", namespace):
            guest = Editor(self._cluster, namespace)
            guest.pool(self._world.template, workers=1, copies=2, wait=False)
            guest.actor(name, pool="pool")
            for number in (1, 2):
                guest.snapshot(f"{name}-{number}", actor=name)

            def taken():
                return [each for each in guest.list("snapshots") if each.holds("Ready")]

            self._wait_until(lambda: len(taken()) >= 2, 20)
            for snapshot in taken()[:1]:
                self._delete_unprotected("snapshots", snapshot, guest)
            assert self._api.delete("namespaces", namespace)
            self._hit(namespace)
