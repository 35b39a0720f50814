"""Invariant 12: an actor is reverted, expires and gets its variables as its user asked, and only so."""

from tests.sim.harness.api_server import ACTOR, POOL, SNAPSHOT, unstamp
from tests.sim.harness.capacity import content_of, starts_afresh

SECONDS = {"30s": 30, "5m": 300, "1d": 86400, "7d": 7 * 86400}
SECRET_MARK = "s3cret"  # in every value


def is_being_reverted(actor):
    return actor.status.get("revert", {}).get("state") == "Stopping"


def lacks_a_secret(world, actor):
    """Whether it must start afresh, and cannot be given its variables."""
    snapshot = world.snapshot_of(actor)
    afresh = starts_afresh(world, actor) if snapshot else not actor.status.get("snapshot")
    names = (each["valueFrom"]["secretKeyRef"]["name"] for each in actor.spec.get("env", ()))
    return afresh and any((actor.namespace, name) not in world.api.secrets for name in names)


class Wishes:
    def __init__(self, world, fail):
        self._world, self._api, self._fail = world, world.api, fail
        self._allowed = set()  # (UID, Snapshot): asked for, and not done since
        self._owed = {}  # by UID: the Snapshot of a request that the operator cannot have missed
        self.went_back_to = {}  # by UID: the content
        self._ran_until = {}  # by UID

    def changed(self, old, new):
        if not old or old.kind != ACTOR:
            return
        if not self._api.by_operator:
            self._note_request(old, new or old)
        elif not old.deleting and (not new or new.deleting):
            self._check_expiry(old)
        elif new:
            self._check_status(old, new)

    def _note_request(self, old, new):
        name, retried = new.spec.get("revertTo"), old.spec["retry"] != new.spec["retry"]
        if retried or name != old.spec.get("revertTo"):
            self._allowed.add((new.uid, name))
            self._owed[new.uid] = name if retried and old.conditions else None

    def _check_status(self, old, new):
        if SECRET_MARK in str(new.status):
            self._fail(12, f"the status of {new.name} shows the value of a variable")
        revert = new.status.get("revert")
        if not revert or revert == old.status.get("revert") or revert["state"] not in ("Done", "Refused"):
            return
        if self._owed.get(new.uid) == revert["to"]:
            del self._owed[new.uid]
        if revert["state"] == "Done":
            self._check_revert(new, revert["to"])

    def _check_revert(self, actor, name):
        if (actor.uid, name) not in self._allowed:
            self._fail(12, f"{actor.name} is reverted to {name} unasked, or twice")
        self._allowed.discard((actor.uid, name))
        if not actor.holds("RolledBack"):
            self._fail(3, f"{actor.name} is reverted to {name}, and does not say so")
        snapshot = self._api.find(SNAPSHOT, actor.namespace, name)
        if snapshot and snapshot.spec.get("actor") != actor.name and name != actor.spec.get("fromSnapshot"):
            self._fail(12, f"{actor.name} is reverted to {name}, which is another actor's")
        self.went_back_to[actor.uid] = content_of(self._world, actor)

    def _check_expiry(self, actor):
        after, created = actor.spec.get("expireAfter"), unstamp(actor.metadata["creationTimestamp"])
        idle = (
            self._world.now - self._ran_until.get(actor.uid, created) + 1
        )  # a condition's time is in seconds
        if not after or actor.phase != "Paused" or actor.spec["state"] == "Running" or idle < SECONDS[after]:
            self._fail(12, f"the operator deletes {actor.name}, which has not expired")

    def process_started(self, process, actor, is_current):
        command, expected = process.command, self.went_back_to.get(process.actor_uid)
        says_so = is_current and actor.reason("RolledBack") == "Reverted" and not is_being_reverted(actor)
        if says_so and expected and not (process.files and process.files.history == expected.history):
            self._fail(12, f"{actor.name} says that it was reverted, and runs on another state")
        if bool(command.env) != bool(command.origin.env and not process.restored):
            self._fail(12, f"{command.origin.actor} is started without its variables, or resumed with them")
        if any(not value.startswith(f"{SECRET_MARK}/{command.namespace}/") for value in command.env.values()):
            self._fail(9, f"{command.origin.actor} gets a Secret of another namespace")
        if command.origin.env and not process.machine.passes_env:
            self._fail(12, f"{command.origin.actor} is launched by an agent that knows of no variables")

    def process_ended(self, process):
        if not self._world.model.safety.was_written_off(process.machine, process.started_at):
            self._ran_until[process.actor_uid] = self._world.now

    def unmet(self):
        """What is still owed at rest."""
        for actor in self._api.all(ACTOR):
            name, after = actor.spec.get("revertTo"), actor.spec.get("expireAfter")
            if name and actor.reason("Reverted") == "Reverting":
                snapshot = self._api.find(SNAPSHOT, actor.namespace, name)
                has_pool = self._api.find(POOL, actor.namespace, actor.spec["pool"])
                if not snapshot or (snapshot.holds("Ready") and has_pool):
                    yield 12, f"{actor.name} is never reverted: {actor.message('Reverted')}"
            elif self._owed.get(actor.uid) or bool(name) != bool(actor.reason("Reverted")):
                yield 12, f"{actor.name} has no answer to its spec.revertTo"
            counts = after and actor.phase == "Paused" and "kept for now" not in actor.message()
            if counts and self._world.now > unstamp(actor.status["pausedSince"]) + SECONDS[after] + 60:
                yield 12, f"{actor.name} has expired, and is still there"
