"""What a user does with kubectl."""

from base64 import b64encode
from copy import deepcopy

from tests.sim.harness.api_server import ACTOR, POOL, SNAPSHOT
from tests.sim.harness.wishes import SECRET_MARK
from unpin.api import names

HOME = "default"


def from_secret(name):
    """A spec.env whose variable KEY is read from that Secret."""
    return [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": name, "key": "key"}}}]


def _spec(fields):
    return {name: value for name, value in fields.items() if value is not None}


class User:
    def __init__(self, world):
        self._world, self._api = world, world.api

    def apply_pool(self, name="pool", namespace=HOME, image="app:1", **spec):
        container = {"name": "actor", "image": image, "command": ["run"], "ports": [{"containerPort": 8080}]}
        spec = {"template": {"spec": {"containers": [container]}}, **_spec(spec)}
        return self._api.create(POOL, namespace, {"metadata": {"name": name}, "spec": spec})

    def apply_actor(self, name, pool="pool", namespace=HOME, **spec):
        spec = {"pool": pool, "state": "Running", "retry": 0, **_spec(spec)}
        return self._api.create(ACTOR, namespace, {"metadata": {"name": name}, "spec": spec})

    def apply_snapshot(self, name, namespace=HOME, **spec):
        return self._api.create(SNAPSHOT, namespace, {"metadata": {"name": name}, "spec": _spec(spec)})

    def apply_secret(self, name, namespace=HOME):
        """Give it a new value, and return that."""
        value = f"{SECRET_MARK}/{namespace}/{self._world.new_id()}"
        self._api.secrets[namespace, name] = {"key": b64encode(value.encode()).decode()}
        return value

    def change(self, obj, **spec):
        self._api.edit(obj, {"spec": spec})

    def change_container(self, pool, **fields):
        template = deepcopy(pool.spec["template"])
        template["spec"]["containers"][0] |= fields
        self.change(pool, template=template)

    def retry(self, actor):
        self.change(actor, retry=actor.spec["retry"] + 1)

    def restart(self, actor):
        self.change(actor, restart=actor.spec.get("restart", 0) + 1)

    def revert(self, actor, name):
        self.change(actor, revertTo=name, retry=actor.spec["retry"] + 1)

    def drain_worker(self, pod, drain=True):
        self._api.edit(
            pod, {"metadata": {"annotations": {names.DRAIN_ANNOTATION: "true" if drain else None}}}
        )

    def delete_namespace(self, namespace, slowest_pod=0):
        """Its pods go first. One that is not unpin's takes `slowest_pod` seconds."""
        self._api.closed_namespaces.setdefault(namespace, self._world.now)
        for replica in self._world.replicas:
            replica.tell_of_namespaces()
        for pod in self._api.pods():
            if pod.namespace == namespace:
                self._api.remove(pod)
        self._world.clock.after(slowest_pod, lambda: self._empty(namespace))

    def _empty(self, namespace):
        self._api.emptied_namespaces.add(namespace)
        for obj in list(self._api.by_uid.values()):
            if obj.namespace == namespace:
                self._api.remove(obj)
