"""The user of one actor: calls it, pauses it, resumes it, and releases it when it is held."""

import json
import queue
import random
import time
from http import HTTPStatus

from tests.e2e.harness.kube import API_VERSION
from tests.soak.history import History, position
from tests.soak.violation import Kind, Violation
from tests.soak.watches import version_of

CALL_EVERY = 1.0
SHORTEST_GAP = 0.05
CALL_TIMEOUT = 3
RUNS_FOR, SLEEPS_FOR = (2, 10), (0, 4)
IMPATIENT = 0.2  # the share of changes that do not wait for the last to be done


class Driver:
    """When its actor is deleted, or is caught in a violation, it goes on with a new one."""

    DELETED = 0.02  # the share of changes that are a deletion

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
        self.history = History(self.name, self._world.harmed, self._world.copies.is_destroyed)
        self.judged = 0  # the last version that the history has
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
        self._doomed |= self.name in world.dismissed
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
            self._delete()
            world.journal.write("delete", name=self.name)
            self._begin()
        else:
            time.sleep(0.25)

    def _delete(self):
        self._world.api.delete("pausedactors", self.name, self._world.namespace)

    def _create(self, **spec):
        api, namespace = self._world.api, self._world.namespace
        if not api.get("pausedactors", self.name, namespace):
            manifest = {"apiVersion": API_VERSION, "kind": "PausedActor", "metadata": {"name": self.name}}
            api.create("pausedactors", manifest | {"spec": self._spec | spec}, namespace)
        self._take_versions(wait=5)

    def _take_versions(self, wait):
        while True:
            try:
                self._actor, self._changed_at = self._versions.get(timeout=wait)
            except queue.Empty:
                return
            self._world.actors[self._number] = self._actor
            if self._actor.reason("Ready") in ("Pausing", "Restoring", "Starting"):
                self._world.busy_at[self._actor.status.get("node")] = self._changed_at
            pauses, wait = len(self.history.pauses), 0
            self._world.journal.report(self.history.see_status(self._actor, self._changed_at))
            self.judged = version_of(self._actor)
            if (worker := self._actor.status.get("run", {}).get("worker")) in self._world.forged:
                self._world.journal.report(
                    [Violation(Kind.FORGED_WORKER, self.name, f"it was given {worker}")]
                )
            if len(self.history.pauses) > pauses:
                self._world.journal.write("paused", name=self.name, run=self.history.pauses[-1])

    def _plan_change(self, span):
        self._next_change = time.monotonic() + self._random.uniform(*span)
        self._impatient = self._random.random() < IMPATIENT

    def _has_lost_its_snapshot(self):
        copies, name = self._world.copies, self._actor.status.get("snapshot")
        forced_out = name in copies.touched and "has been deleted" in self._actor.message("Resumable")
        return copies.is_destroyed(name) or forced_out

    def _owes_a_pause(self):
        """Only a later pause replaces a snapshot that a wipe took, and what a lost run has left."""
        history = self.history
        return self._has_lost_its_snapshot() or history.last_pause_is_destroyed or history.lost_a_run

    def _steer(self):
        actor, stormy = self._actor, not self._world.calm.is_set()
        if stormy and time.monotonic() < self._next_change:
            return
        current = actor.condition("Ready").get("observedGeneration") == actor["metadata"]["generation"]
        # SnapshotLost is released only after a wipe. Any other disk returns, and the snapshot must return with it.
        may_go_on = actor.reason("Ready") != "SnapshotLost" or self._has_lost_its_snapshot()
        if current and may_go_on and actor.status.get("phase") in ("Lost", "Failed"):
            self._patch(retry=actor["spec"]["retry"] + 1)
            self._plan_change(RUNS_FOR)
        else:
            self._change(stormy, current)

    def _change(self, stormy, current):
        actor = self._actor
        running = actor["spec"]["state"] == "Running"
        answered = actor.holds("Ready") and self.answered_at > self._patched_at
        reached = current and (answered if running else actor.holds("Paused"))
        wanted = stormy or not running or self._owes_a_pause()
        if wanted and (reached or (stormy and self._impatient)):
            self._doomed = stormy and self._random.random() < self.DELETED
            self._patch(state="Paused" if running else "Running")
            self._plan_change(SLEEPS_FOR if running else RUNS_FOR)

    def _patch(self, **spec):
        world = self._world
        world.journal.write("patch", name=self.name, **spec)
        patched = world.api.patch("pausedactors", self.name, {"spec": spec}, world.namespace)
        assert patched, f"{self.name} does not exist"
        self._written, self._patched_at = patched["metadata"]["generation"], time.monotonic()

    def _is_callable(self):
        return "address" in self._actor.status

    def _send(self, path):
        """Return the status and the text of the answer."""
        world, status = self._world, self._actor.status
        target = f"{status['worker']}:{status['address'].rpartition(':')[2]}"
        proxy = f"/api/v1/namespaces/{world.namespace}/pods/{target}/proxy"
        try:
            return world.api.request("POST", proxy + path, timeout=CALL_TIMEOUT)
        except TimeoutError:
            return None, "no answer"

    def _call(self):
        world, before, sent_at = self._world, self._actor, time.monotonic()
        if not self._is_callable():
            return
        self._called_at = sent_at
        old, new = self.history.next_step()
        code, text = self._send(f"/{self.name}/{old}/{new}")
        if code != HTTPStatus.OK:
            world.journal.write("unanswered", name=self.name, code=code, text=text[:200])
            return
        body, latest = json.loads(text), position(self._catch_up())
        rollbacks = self.history.rollbacks
        world.journal.write("answer", name=self.name, runs=[position(before), latest], **body)
        world.journal.report(self.history.see_answer(body, position(before), latest))
        if self.history.rollbacks > rollbacks:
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
