"""Follows objects, and journals every version."""

import queue
import time
from collections import defaultdict
from http import HTTPStatus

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
        place = {
            "node": thing["spec"].get("nodeName"),
            **{key: metadata.get(key) for key in ("labels", "annotations")},
        }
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


def versions_since(version, latest, list_at):
    """Each version that led from a resourceVersion to the objects `latest`, by way of lists of the past."""
    found, things = [], latest
    while things and version_of(newest := max(things, key=version_of)) > version:
        found.append(newest)
        things = list_at(version_of(newest) - 1)
    return found[::-1]


class Watch:
    def __init__(self, api, journal, kind, namespace, listener=None):
        """`listener` gets the type of each change, the object, and the time."""
        self._api, self._journal, self._kind, self._namespace = api, journal, kind, namespace
        self._listener = listener
        self._version = None
        self._expired = False  # as after a restart of the API server, which then remembers nothing
        self._heard_at = 0.0
        self._known = {}  # by UID
        self._briefs = {}
        self._queues = defaultdict(list)

    def subscribe(self, name):
        """A queue that gets each version of an object, with the time when it was seen."""
        self._queues[name].append(versions := queue.SimpleQueue())
        return versions

    def follow(self, over):
        while not over.is_set():
            with self._journal.surviving(f"the watch of {self._kind}"):
                if self._expired:
                    self._catch_up()
                for change, thing in self._api.watch(self._kind, self._namespace, self._version):
                    if over.is_set():
                        return
                    if change == "ERROR":
                        self._expired = thing.get("code") == HTTPStatus.GONE
                        raise ConnectionError(thing.get("message"))
                    self._version, self._heard_at = thing["metadata"]["resourceVersion"], time.monotonic()
                    if change != "BOOKMARK":
                        self._take(change, thing)
            over.wait(0.2)

    def _catch_up(self):
        """What was missed counts as seen when the watch broke, since it may have happened from then on."""
        latest, version = self._api.list_at(self._kind, self._namespace)
        for thing in versions_since(int(self._version), latest, self._list_at):
            self._take("MODIFIED", thing)
        for uid in self._known.keys() - {thing.uid for thing in latest}:
            self._take("DELETED", self._known[uid])
        self._version, self._expired = version, False

    def _list_at(self, version):
        listed = self._api.list_at(self._kind, self._namespace, version)
        if not listed and (self._queues or self._listener):
            self._journal.report([Violation(Kind.HARNESS, self._kind, "the watch missed versions")])
        return listed[0] if listed else []

    def _take(self, change, thing):
        self._known[thing.uid] = thing
        if change == "DELETED":
            del self._known[thing.uid]
        if self._listener:
            self._listener(change, thing, time.monotonic())
        for versions in self._queues.get(thing.name, ()):
            versions.put((thing, self._heard_at))
        brief = {"gone": True} if change == "DELETED" else _brief(self._kind, thing)
        if self._briefs.get(thing.name) != brief:
            self._briefs[thing.name] = brief
            self._journal.write(self._kind, name=thing.name, **brief)
