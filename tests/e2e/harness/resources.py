"""Handles on pools, actors and snapshots. Each read is live."""

import json
from http import HTTPStatus

from tests.e2e.harness.waiting import eventually


class Resource:
    kind = ""

    def __init__(self, tenant, name):
        self.tenant = tenant
        self.name = name
        self._reference = f"{self.kind}.unpin.dev/{name}"

    def get(self):
        return self.tenant.get(self.kind, self.name)

    @property
    def status(self):
        return self.get().status

    def patch(self, **spec):
        self.tenant.kubectl("patch", self._reference, "--type=merge", "-p", json.dumps({"spec": spec}))

    def delete(self):
        self.tenant.kubectl("delete", self._reference, "--wait=false")

    def delete_unprotected(self):
        self.tenant.api.delete_unprotected(self.kind, self.name, self.tenant.name)

    def record(self):
        return self.tenant.api.record(self.kind, self.name, self.tenant.name)

    def wait_until(self, what, accept):
        __tracebackhide__ = True
        return eventually(f"{self._reference}: {what}", self.get, lambda state: state and accept(state))

    def wait_for(self, type_, holds=True, reason=None):
        """Wait for a condition that describes the present spec, and return the object."""
        __tracebackhide__ = True

        def reached(state):
            condition = state.condition(type_)
            return (
                condition.get("observedGeneration") == state["metadata"]["generation"]
                and condition["status"] == str(holds)
                and reason in (None, condition["reason"])
            )

        return self.wait_until(f"{type_}={holds} {reason or ''}", reached)

    def wait_until_gone(self):
        eventually(f"{self._reference} to go", self.get, lambda state: state is None)


class Pool(Resource):
    kind = "workerpools"

    def workers(self):
        pods = self.tenant.list("pods", f"unpin.dev/pool={self.name},unpin.dev/role=worker")
        return [pod for pod in pods if not pod.deleting]

    def scale(self, replicas):
        self.tenant.kubectl("scale", self._reference, f"--replicas={replicas}")

    def wait_for_free_slots(self, count):
        self.wait_until(f"{count} free slots", lambda pool: pool.status.get("freeSlots", 0) == count)

    def drain_of(self, node):
        """What the status says of a node's drain, or nothing."""
        drains = self.status.get("drains", [])
        return next((drain for drain in drains if drain["node"] == node and not drain.get("worker")), {})

    def wait_for_drain(self, node, phase):
        """A phase of None waits for the drain to leave the status."""
        return eventually(
            f"the drain of {node} to be {phase}",
            lambda: self.drain_of(node),
            lambda drain: drain.get("phase") == phase,
        )

    def actor(self, name="alice", **spec):
        """Create an actor, and wait until it is ready."""
        actor = self.tenant.actor(name, pool=self.name, **spec)
        actor.wait_for("Ready")
        return actor

    def actor_on(self, node, name="alice", **spec):
        """The same, on a chosen node: the others are cordoned meanwhile."""
        cluster = self.tenant.cluster
        others = {worker["spec"].get("nodeName") for worker in self.workers()} - {node, None}
        for other in others:
            cluster.cordon(other)
        actor = self.actor(name, **spec)
        for other in others:
            cluster.uncordon(other)
        assert actor.node == node
        return actor


class Snapshot(Resource):
    kind = "snapshots"

    def copies(self):
        """The verified copies: their directories, by node."""
        copies = self.status.get("copies", [])
        return {copy["node"]: copy["path"] for copy in copies if copy["state"] == "Verified"}

    def wait_for_copies(self, count):
        return eventually(f"{count} copies of {self.name}", self.copies, lambda copies: len(copies) == count)


class Actor(Resource):
    kind = "pausedactors"

    @property
    def node(self):
        return self.status["node"]

    @property
    def worker(self):
        return self.status["worker"]

    def proxy_path(self):
        """The way to status.address through the API server, since pods may be out of this machine's reach."""
        status = self.status
        host, port = status["address"].rsplit(":", 1)
        assert host.strip("[]") == self.tenant.get("pods", status["worker"]).status["podIP"]
        return f"/api/v1/namespaces/{self.tenant.name}/pods/{status['worker']}:{port}/proxy"

    def request(self, method, path, body=None):
        code, text = self.tenant.api.request(method, self.proxy_path() + path, body)
        assert code == HTTPStatus.OK, f"{self.name} is {self.status['phase']}, and answered {code}: {text}"
        return text

    def increment(self):
        return int(self.request("POST", "/"))

    def count_to(self, number):
        assert [self.increment() for _ in range(number)] == list(range(1, number + 1))

    def pause(self):
        self.patch(state="Paused")
        return Snapshot(self.tenant, self.wait_for("Paused").status["snapshot"])

    def resume(self):
        self.patch(state="Running")
        assert not self.wait_for("Ready").holds("RolledBack")

    def wait_for_rollback(self):
        """Wait until it serves again and says that it lost state, and return the object."""
        return self.wait_until("a rollback", lambda actor: actor.holds("RolledBack") and actor.holds("Ready"))

    def resume_away_from(self, node):
        self.tenant.cluster.cordon(node)
        self.resume()
        assert self.node != node
        self.tenant.cluster.uncordon(node)

    def move(self):
        """Pause, and resume on another node."""
        node = self.node
        self.pause()
        self.resume_away_from(node)
