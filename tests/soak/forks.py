"""The user of a fork: checkpoints another actor, starts a fork of it, and deletes the checkpoint."""

import time

from tests.e2e.harness.kube import API_VERSION
from tests.soak.driver import Driver
from tests.soak.watches import version_of

_SUFFIX = "-origin"


def is_checkpoint(snapshot):
    return snapshot.name.endswith(_SUFFIX)


class ForkDriver(Driver):
    DELETED = 0.2

    def __init__(self, world, statuses, pool, on_worker_loss, number, origins):
        self._origins = origins
        super().__init__(world, statuses, pool, on_worker_loss, number)

    def _begin(self):
        super()._begin()
        self._checkpoint = self.name + _SUFFIX
        self._asked = None  # the origin's driver, its history, and its last answer before the checkpoint
        self._taken = self._released = False

    def _create(self):
        if self._taken:
            super()._create(fromSnapshot=self._checkpoint)
            return
        time.sleep(0.25)
        if self._asked:
            self._see_whether_it_is_taken()
        else:
            self._ask_for_checkpoint()

    def _ask_for_checkpoint(self):
        origin = self._random.choice(self._origins)
        history = origin.history
        if before := history.last_answer:
            self._asked = origin, history, before
            manifest = {"apiVersion": API_VERSION, "kind": "Snapshot", "metadata": {"name": self._checkpoint}}
            self._world.api.create(
                "snapshots", manifest | {"spec": {"actor": history.name}}, self._world.namespace
            )

    def _see_whether_it_is_taken(self):
        tenant, (origin, history, before) = self._world.tenant, self._asked
        snapshot, actor = tenant.get("snapshots", self._checkpoint), tenant.get("pausedactors", history.name)
        usable = snapshot and not snapshot.deleting and not self._world.copies.is_destroyed(self._checkpoint)
        if not (usable and actor and origin.history is history):
            self._doomed = True
        elif snapshot.holds("Ready") and self._has_caught_up(origin, actor):
            self.history, self._taken = history.fork(self.name, before), True
            self._world.journal.write("fork", name=self.name, origin=history.name, after=before.mark)

    def _has_caught_up(self, origin, actor):
        """The origin's history must know of any rollback before the checkpoint."""
        deadline = time.monotonic() + 5
        while origin.judged < version_of(actor) and time.monotonic() < deadline:
            time.sleep(0.05)
        return origin.judged >= version_of(actor)

    def _steer(self):
        world = self._world
        needs_origin = self._actor.status.get("snapshot") == self._checkpoint
        forced_out = needs_origin and self._checkpoint in world.copies.touched
        # With its origin deleted, a fork has nothing to go back to.
        if self._has_lost_its_snapshot() or (
            forced_out and not world.tenant.get("snapshots", self._checkpoint)
        ):
            self._doomed = True
            return
        if self._actor.status and not self._released:
            self._release_checkpoint()  # it must stay for as long as the fork needs it
        super()._steer()

    def _release_checkpoint(self):
        self._world.api.delete("snapshots", self._checkpoint, self._world.namespace)
        self._released = True

    def _delete(self):
        self._release_checkpoint()
        super()._delete()
