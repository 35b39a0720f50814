"""Follows objects, and journals every version."""

import queue
import time
from collections import defaultdict

from tests.soak.violation import Kind, Violation


def version_of(thing):
    return int(thing["metadata"]["resourceVersion"])


def _brief(kind, thing):
    metadata, status = thing["metadata"], thing.status
    brief = {
        key: metadata[key] for key in ("generation", "deletionTimestamp", "finalizers") if key in metadata
    }
    if kind == "pods":
        containers = [
            {key: each.get(key) for key in ("ready", "restartCount", "state")}
            for each in status.get("containerStatuses", [])
        ]
        place = {"node": thing["spec"].get("nodeName"), "annotations": metadata.get("annotations")}
        return brief | place | {"phase": status.get("phase"), "containers": containers}
    if kind == "nodes":
        return brief | {"taints": thing["spec"].get("taints"), "ready": thing.holds("Ready")}
    if kind == "leases":
        return {"holder": thing["spec"].get("holderIdentity")}
    conditions = {
        each["type"]: f"{each['status']} {each['reason']} {each.get('message', '')}".strip()
        for each in status.get("conditions", [])
    }
    spec = {key: value for key, value in thing["spec"].items() if key != "template"}
    status = {key: value for key, value in status.items() if key not in ("revisions", "origin", "waiting")}
    return brief | {"spec": spec} | status | {"conditions": conditions}


class Watch:
    def __init__(self, api, journal, kind, namespace):
        self._api, self._journal, self._kind, self._namespace = api, journal, kind, namespace
        self._version = None
        self._briefs = {}
        self._queues = defaultdict(list)

    def subscribe(self, name):
        """A queue that gets each version of an object, with the time when it was seen."""
        self._queues[name].append(versions := queue.SimpleQueue())
        return versions

    def follow(self, over):
        while not over.is_set():
            with self._journal.surviving(f"the watch of {self._kind}"):
                for change, thing in self._api.watch(self._kind, self._namespace, self._version):
                    if over.is_set():
                        return
                    self._take(change, thing)
            over.wait(0.2)

    def _take(self, change, thing):
        if change == "ERROR":
            if thing.get("code") == 410:
                self._version = None
                if self._queues:
                    self._journal.report([Violation(Kind.HARNESS, self._kind, "the watch missed versions")])
            raise ConnectionError(thing.get("message"))
        self._version = thing["metadata"]["resourceVersion"]
        if change == "BOOKMARK":
            return
        for versions in self._queues.get(thing.name, ()):
            versions.put((thing, time.monotonic()))
        brief = {"gone": True} if change == "DELETED" else _brief(self._kind, thing)
        if self._briefs.get(thing.name) != brief:
            self._briefs[thing.name] = brief
            self._journal.write(self._kind, name=thing.name, **brief)
