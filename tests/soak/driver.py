"""The user of one actor: calls it, pauses it, resumes it, and releases it when it is held."""

import json
import queue
import random
import time
from http import HTTPStatus

from tests.e2e.harness.kube import API_VERSION
from tests.soak.history import History, position
from tests.soak.watches import version_of

CALL_EVERY = 1.0
SHORTEST_GAP = 0.05
CALL_TIMEOUT = 3
RUNS_FOR, SLEEPS_FOR = (2, 10), (0, 4)
IMPATIENT = 0.2  # the share of changes that do not wait for the last to be done
DELETED = 0.02  # the share of changes that are a deletion


class Driver:
    """When its actor is deleted, or is caught in a violation, it goes on with a new one."""

    def __init__(self, world, statuses, pool, on_worker_loss, number):
        self._world, self._statuses = world, statuses
        self._spec = {"pool": pool, "onWorkerLoss": on_worker_loss}
        self._random = random.Random(f"{world.seed}/actor/{number}")
        self._number, self._successors = number, 0
        self._begin()

    def _begin(self):
        self.name = f"a{self._number}-{self._successors}"
        self.answered_at = 0.0
        self._successors += 1
        self._history = History(self.name, self._world.harmed)
        self._versions = self._statuses.subscribe(self.name)
        self._actor = None
        self._written = 0  # the generation of our last write
        self._doomed = False
        self._called_at = self._changed_at = self._patched_at = 0.0
        self._plan_change(RUNS_FOR)

    def drive(self, over):
        while not over.is_set():
            with self._world.journal.surviving(f"the driver of {self.name}"):
                self._turn()
                continue
            over.wait(0.5)

    def _turn(self):
        world = self._world
        if self._doomed or any(each.subject == self.name for each in world.journal.violations):
            self._replace()
        elif not self._actor:
            self._create()
        else:
            self._take_versions(wait=min(self._call_gap(), 0.25))
            if self._actor["metadata"]["generation"] >= self._written:
                self._steer()
            if time.monotonic() >= self._called_at + self._call_gap():
                self._call()

    def _call_gap(self):
        """Short as a pause begins, to catch an answer that is given after the checkpoint."""
        if self._actor.reason("Ready") != "Pausing":
            return CALL_EVERY
        return min(max((time.monotonic() - self._changed_at) / 4, SHORTEST_GAP), CALL_EVERY)

    def _replace(self):
        world = self._world
        # The evidence is saved first.
        if self._doomed or self.name in world.examined:
            world.api.delete("pausedactors", self.name, world.namespace)
            world.journal.write("delete", name=self.name)
            self._begin()
        else:
            time.sleep(0.25)

    def _create(self):
        api, namespace = self._world.api, self._world.namespace
        if not api.get("pausedactors", self.name, namespace):
            manifest = {"apiVersion": API_VERSION, "kind": "PausedActor", "metadata": {"name": self.name}}
            api.create("pausedactors", manifest | {"spec": self._spec}, namespace)
        self._take_versions(wait=5)

    def _take_versions(self, wait):
        while True:
            try:
                self._actor, self._changed_at = self._versions.get(timeout=wait)
            except queue.Empty:
                return
            if self._actor.reason("Ready") in ("Pausing", "Restoring", "Starting"):
                self._world.busy_at[self._actor.status.get("node")] = self._changed_at
            pauses, wait = len(self._history.pauses), 0
            self._world.journal.report(self._history.see_status(self._actor, self._changed_at))
            if len(self._history.pauses) > pauses:
                self._world.journal.write("paused", name=self.name, run=self._history.pauses[-1])

    def _plan_change(self, span):
        self._next_change = time.monotonic() + self._random.uniform(*span)
        self._impatient = self._random.random() < IMPATIENT

    def _steer(self):
        actor, stormy = self._actor, not self._world.calm.is_set()
        spec, running = actor["spec"], actor["spec"]["state"] == "Running"
        current = actor.condition("Ready").get("observedGeneration") == actor["metadata"]["generation"]
        due = not stormy or time.monotonic() >= self._next_change
        answered = actor.holds("Ready") and self.answered_at > self._patched_at
        reached = current and (answered if running else actor.holds("Paused"))
        # SnapshotLost is never released: every disk returns, and the snapshot must return with it.
        stopped = actor.status.get("phase") in ("Lost", "Failed") and actor.reason("Ready") != "SnapshotLost"
        if due and current and stopped:
            self._patch(retry=spec["retry"] + 1)
            self._plan_change(RUNS_FOR)
        elif due and (reached or (stormy and self._impatient)) and (stormy or not running):
            self._doomed = stormy and self._random.random() < DELETED
            self._patch(state="Paused" if running else "Running")
            self._plan_change(SLEEPS_FOR if running else RUNS_FOR)

    def _patch(self, **spec):
        world = self._world
        world.journal.write("patch", name=self.name, **spec)
        patched = world.api.patch("pausedactors", self.name, {"spec": spec}, world.namespace)
        assert patched, f"{self.name} does not exist"
        self._written, self._patched_at = patched["metadata"]["generation"], time.monotonic()

    def _call(self):
        world, before, sent_at = self._world, self._actor, time.monotonic()
        if not (address := before.status.get("address")):
            return
        self._called_at = sent_at
        target = f"{before.status['worker']}:{address.rpartition(':')[2]}"
        path = "/".join([f"/api/v1/namespaces/{world.namespace}/pods", target, "proxy", self.name])
        old, new = self._history.next_step()
        try:
            code, text = world.api.request("POST", f"{path}/{old}/{new}", timeout=CALL_TIMEOUT)
        except TimeoutError:
            code, text = None, "no answer"
        if code != HTTPStatus.OK:
            world.journal.write("unanswered", name=self.name, code=code, text=text[:200])
            return
        body, latest = json.loads(text), position(self._catch_up())
        rollbacks = self._history.rollbacks
        world.journal.write("answer", name=self.name, runs=[position(before), latest], **body)
        world.journal.report(self._history.see_answer(body, position(before), latest))
        if self._history.rollbacks > rollbacks:
            world.journal.write("rollback", name=self.name)
        self.answered_at = sent_at

    def _catch_up(self):
        """Read the actor, and see every version up to that. It tells which runs may have answered."""
        actor = self._world.api.get("pausedactors", self.name, self._world.namespace)
        assert actor, f"{self.name} does not exist"
        deadline = time.monotonic() + 30
        while version_of(self._actor) < version_of(actor):
            assert time.monotonic() < deadline, "the watch is behind"
            self._take_versions(wait=1)
        return actor
