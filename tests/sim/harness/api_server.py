"""The API server: versions, preconditions, finalizers and graceful deletion. Stored objects are never changed."""

from datetime import UTC, datetime

from unpin.api import names
from unpin.kube.errors import Conflict, NotFound, Rejected

NODE, POD, POOL, SNAPSHOT, ACTOR = KINDS = "Node", "Pod", "WorkerPool", "Snapshot", "PausedActor"


def stamp(now):
    return datetime.fromtimestamp(int(now), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def unstamp(text):
    return datetime.fromisoformat(text).timestamp()


def merged(target, patch):
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merged(result.get(name), value)
    return result


class Object(dict):
    """An object's JSON, with short ways to what is read often."""

    def __init__(self, body):
        super().__init__(body)
        metadata = self.metadata = self["metadata"]
        self.kind, self.name, self.uid = str(self["kind"]), metadata["name"], metadata["uid"]
        self.namespace = metadata.get("namespace", "")
        self.key = self.kind, self.namespace, self.name
        self.version = int(metadata["resourceVersion"])
        self.spec, self.status = self.get("spec", {}), self.get("status", {})
        self.labels, self.annotations = metadata.get("labels", {}), metadata.get("annotations", {})
        self.finalizers = metadata.get("finalizers", [])
        self.deleting = "deletionTimestamp" in metadata
        # What it really is, whatever its labels say by now.
        in_system = self.namespace == names.SYSTEM_NAMESPACE
        self.role = self.labels.get(names.ROLE_LABEL) if in_system else "worker" if self.kind == POD else None
        self.node = self.spec.get("nodeName", "")
        self.owner = next((owner["uid"] for owner in metadata.get("ownerReferences", ())), None)
        self.conditions = {condition["type"]: condition for condition in self.status.get("conditions", ())}

    def matches(self, selector):
        return not selector or (selector.lstrip("!") in self.labels) != selector.startswith("!")

    def holds(self, condition):
        return self.conditions.get(condition, {}).get("status") == "True"

    def reason(self, condition="Ready"):
        return self.conditions.get(condition, {}).get("reason", "")

    def message(self, condition="Ready"):
        return self.conditions.get(condition, {}).get("message", "")

    @property
    def phase(self):
        return self.status.get("phase")

    @property
    def finished(self):
        return self.phase in ("Failed", "Succeeded")

    @property
    def grace(self):
        return self.metadata.get("deletionGracePeriodSeconds")

    @property
    def taints(self):
        return [taint["key"] for taint in self.spec.get("taints", ())]


class ApiServer:
    def __init__(self, world):
        self._world = world
        self.objects = {kind: {} for kind in KINDS}
        self.by_uid = {}
        self.version = 1
        self.watchers = []  # called with (old, new); either may be None
        self.closed_namespaces = {}  # being deleted: since when
        self.emptied_namespaces = set()  # those whose pods have gone, so that all else is deleted now
        self.secrets = {}  # their data, by namespace and name. Nobody watches them
        self.leftovers = ()  # the operator's ConfigMap
        self.by_operator = False  # who makes the change that watchers are being told of

    def find(self, kind, namespace, name):
        return self.objects[kind].get((namespace, name))

    def get(self, kind, namespace, name):
        if kind == "Secret" and (namespace, name) in self.secrets:
            return {"data": self.secrets[namespace, name]}
        if kind != "Secret" and (found := self.find(kind, namespace, name)):
            return found
        raise NotFound(f"{kind} {name} not found")

    def is_ending(self, obj):
        return obj.deleting or obj.namespace in self.closed_namespaces

    def all(self, kind):
        return list(self.objects[kind].values())

    def pods(self, role=None, node=None):
        pods = self.objects[POD].values()
        return [pod for pod in pods if role in (None, pod.role) and node in (None, pod.node)]

    def create(self, kind, namespace, body):
        name = body["metadata"]["name"]
        if namespace in self.closed_namespaces:
            raise Rejected(f"namespace {namespace} is being terminated")
        if self.find(kind, namespace, name):
            raise Conflict(f"{kind} {name} already exists")
        metadata = body["metadata"] | {
            "uid": self._world.new_id(),
            "generation": 1,
            "creationTimestamp": stamp(self._world.now),
            **({"namespace": namespace} if namespace else {}),
        }
        return self._store(None, body | {"kind": kind, "metadata": metadata})

    def replace_status(self, kind, namespace, name, body):
        old = self._checked(kind, namespace, name, body.get("metadata", {}))
        return self._update(old, old | {"status": body["status"]})

    def patch(self, kind, namespace, name, patch):
        old = self._checked(kind, namespace, name, patch.get("metadata", {}))
        body = merged(old, patch)
        if old.deleting and set(body["metadata"].get("finalizers", ())) - set(old.finalizers):
            raise Rejected("no new finalizers can be added if the object is being deleted")
        if body.get("spec") != old.get("spec"):
            body = merged(body, {"metadata": {"generation": old.metadata["generation"] + 1}})
        return self._update(old, body)

    def edit(self, obj, patch):
        """A patch by someone who does not mind if the object has gone."""
        return self.patch(*obj.key, patch) if obj.uid in self.by_uid else None

    def delete(self, kind, namespace, name, uid=None, grace=None, version=None):
        preconditions = {"uid": uid, "resourceVersion": version and str(version)}
        old = self._checked(kind, namespace, name, {k: v for k, v in preconditions.items() if v})
        if kind != POD or not old.node or old.finished:
            grace = 0
        elif grace is None:
            grace = old.spec.get("terminationGracePeriodSeconds", 30)
        if old.deleting and old.grace <= grace:
            return old
        asked_at = unstamp(old.metadata["deletionTimestamp"]) - old.grace if old.deleting else self._world.now
        marks = {
            "deletionTimestamp": stamp(asked_at + grace),
            "deletionGracePeriodSeconds": grace,
            "generation": old.metadata["generation"] + (not old.deleting),
        }
        self._update(old, merged(old, {"metadata": marks}))
        return self.by_uid.get(old.uid)

    def remove(self, obj, grace=None):
        """A deletion by someone who does not mind if the object has gone."""
        if obj.uid in self.by_uid:
            self.delete(*obj.key, grace=grace)

    def finish_deletion(self, obj):
        """End a deletion that found no finalizer when it began. It does not look again."""
        old = self.by_uid.pop(obj.uid)
        del self.objects[old.kind][old.namespace, old.name]
        self.version += 1
        for watcher in list(self.watchers):
            watcher(old, None)

    def _checked(self, kind, namespace, name, precondition):
        old = self.get(kind, namespace, name)
        for field in ("uid", "resourceVersion"):
            if precondition.get(field, old.metadata[field]) != old.metadata[field]:
                raise Conflict(f"{kind} {name} has another {field}")
        return old

    def _update(self, old, body):
        return old if body == old else self._store(old, body)

    def _store(self, old, body):
        self.version += 1
        new = Object(body | {"metadata": body["metadata"] | {"resourceVersion": str(self.version)}})
        gone = new.deleting and not new.finalizers and not new.grace
        if gone:
            del self.objects[new.kind][new.namespace, new.name], self.by_uid[new.uid]
        else:
            self.objects[new.kind][new.namespace, new.name] = self.by_uid[new.uid] = new
        for watcher in list(self.watchers):
            watcher(old, None if gone else new)
        return new
