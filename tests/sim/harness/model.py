"""The invariants, checked against what really exists. It shares no judgement with the core.

An actor's *head* is the newest state in which it has served. A fault may destroy a head, and then the
actor must say so. The operator may never destroy one.
"""

from math import inf

from tests.sim.harness import beliefs
from tests.sim.harness.api_server import ACTOR, NODE, POD, POOL, SNAPSHOT, unstamp
from tests.sim.harness.capacity import Capacity
from tests.sim.harness.safety import LAG, Safety
from tests.sim.harness.tenants import Tenants
from tests.sim.harness.truth import End
from tests.sim.harness.wishes import Wishes, is_being_reverted
from unpin.api.agent import StartRun


class Violation(AssertionError):
    def __init__(self, invariant, what):
        super().__init__(f"invariant {invariant}: {what}")
        self.invariant = invariant


class Model:
    def __init__(self, world):
        self._world, self._api = world, world.api
        self.safety, self._capacity = Safety(world, self.fail), Capacity(world, self.fail)
        self.tenants, self.wishes = Tenants(world, self.fail), Wishes(world, self.fail)
        self.heads = {}  # by the actor's UID
        self.running = {}  # the same
        self.processes = {}  # every one so far, by its run's id
        self.resting = False
        self.last_effect, self.last_effect_at = None, -inf
        self.clear_at = -inf  # until then, the operator's view may lag
        self._node_deleted_at = {}  # by UID
        self._failure = None
        self.copy_made, self.copy_deleted = self.safety.copy_made, self.safety.copy_deleted
        self.disk_destroyed, self.damage_found = self.safety.disk_destroyed, self.safety.damage_found
        self.purged = self.safety.purged
        world.api.watchers.append(self._changed)

    def fail(self, invariant, what):
        self._failure = self._failure or Violation(invariant, what)

    def check(self):
        self._capacity.check(self.clear_at)
        for replica in self._world.replicas:
            if replica.working:
                beliefs.check(replica, self.fail)
        if self._failure:
            raise self._failure

    def blur(self, seconds):
        self.clear_at = max(self.clear_at, self._world.now + seconds)

    def called(self, replica, call):
        if not call.has_effect:
            return
        self.last_effect, self.last_effect_at = (call.verb, *call.key), self._world.now
        if self.resting:
            self.fail(7, f"a new leader found something to do at rest: {self.last_effect}")
        if call.key[0] == NODE:
            self.fail(2, f"the operator writes to a Node: {self.last_effect}")

    def commanded(self, machine, command):
        if isinstance(command, StartRun) and (command.namespace, command.id) not in machine.disk.runs:
            self.safety.start_asked(machine, command)

    def process_started(self, process):
        uid, command, restored = process.actor_uid, process.command, process.restored
        name, actor = command.origin.actor, self._api.by_uid.get(uid)
        for other in self.running.get(uid, ()):
            if not self.safety.was_written_off(other.machine, other.started_at):
                self.fail(2, f"{name} runs on {other.machine.name} and starts on {process.machine.name}")
        self.running.setdefault(uid, []).append(process)
        self.processes[command.id] = process
        self.tenants.check_start(process)
        pod = self.tenants.made.get(process.container.pod.uid, process.container.pod)
        if (pod.namespace, pod.labels["unpin.dev/pool"]) != (command.namespace, command.origin.pool):
            self.fail(9, f"{name} starts in {pod.name}, a worker of another pool")
        if restored:
            self._check_restore(process, actor)
        head = self.heads.get(uid, ())
        current = actor and command.id == f"{uid}-{actor.status.get('run', {}).get('number')}"
        self.wishes.process_started(process, actor, current)
        if current and process.history[: len(head)] != head and not actor.holds("RolledBack"):
            self.fail(3, f"{name} goes back from {head[-1]} to {process.history[-2:-1]} and does not say so")
        elif current and process.history[: len(head)] != head:
            self.heads[uid] = process.history[:-1]

    def _check_restore(self, process, actor):
        content, name = process.restored, process.command.origin.actor
        own = content.origin and content.origin.actor_uid == process.actor_uid
        if content.namespace != process.command.namespace or not content.origin:
            self.fail(9, f"{name} is restored from adopted files, or from another namespace")
        elif content.origin.files_only:
            self.fail(10, f"{name} is restored from a snapshot that has no memory")
        elif not own and actor and not actor.spec.get("fromSnapshot") and not self._was_reverted(actor):
            self.fail(9, f"{name} is restored from the state of {content.origin.actor}")
        elif (content.image, content.security) != (process.container.image, process.security):
            self.fail(9, f"{name} is restored with another image or security context")
        elif not content.features <= set(process.machine.processor.cpu_features.split()):
            self.fail(9, f"{name} is restored on a processor that lacks a feature")

    def _was_reverted(self, actor):
        """It may then have the state of an earlier actor of its name."""
        return actor.uid in self.wishes.went_back_to

    def process_serves(self, process):
        actor = self._api.by_uid.get(process.actor_uid)
        if actor and process.command.id == f"{actor.uid}-{actor.status.get('run', {}).get('number')}":
            self.heads[actor.uid] = process.history

    def process_runs_on(self, process, snapshot_id):
        was_head = self.heads.get(process.actor_uid) == process.history
        process.history += (f"{process.command.id} after {snapshot_id}",)
        if was_head:
            self.heads[process.actor_uid] = process.history

    def process_ended(self, process):
        self.running[process.actor_uid].remove(process)
        self.wishes.process_ended(process)
        actor, machine = self._api.by_uid.get(process.actor_uid), process.machine
        if (
            not actor
            or self._api.is_ending(actor)
            or self.safety.was_written_off(machine, process.started_at - LAG)
        ):
            return
        worker = self._api.by_uid.get(process.container.pod.uid)
        asked = actor.spec.get("restart", 0) != actor.status.get("restart", 0) or is_being_reverted(actor)
        if process.ended is End.STOPPED and worker and worker.grace != 0 and not asked:
            self.fail(3, f"the operator kills {actor.name} on {machine.name}, with no snapshot and no cause")
        since = process.container.stopping_since
        if process.ended is End.GRACE_OVER and not machine.troubled_since(since):
            self.fail(3, f"{actor.name} was not saved in all its worker's grace, though nothing was wrong")
        if process.ended is End.GRACE_OVER and not machine.troubled_by_more_than_its_disk_since(since):
            others = (other for other in self._world.machines.values() if other is not machine)
            if roomy := [other.name for other in others if self.safety.stayed_fit_since(other, since)]:
                self.fail(3, f"{actor.name} is lost to a full disk, while {roomy} had room")

    def node_let_go(self, drain):
        self.safety.check_release(drain.machine, f"{drain.style} finishes its drain")

    def _changed(self, old, new):
        obj = new or old
        self._capacity.note_change()
        self.safety.changed(old, new)
        self.tenants.changed(old, new)
        self.wishes.changed(old, new)
        if obj.kind == NODE and not new:
            self._node_deleted_at[old.uid] = self._world.now
        if not self._api.by_operator:
            return
        if obj.kind == ACTOR and old and new:
            self._check_run(old, new)
            self._check_loss(old, new)
        elif obj.kind == SNAPSHOT and new:
            self.safety.check_record(old, new)
        elif (
            obj.kind == POD
            and obj.role == "worker"
            and old
            and not old.deleting
            and (not new or new.deleting)
        ):
            self._check_removal(old, new)
        elif obj.kind == POOL and old and not old.deleting and (not new or new.deleting):
            self.fail(8, f"the operator deletes {old.kind} {old.name}")

    def _check_removal(self, old, new):
        container = old.node and self._world.machines[old.node].kubelet.containers.get(old.uid)
        if container and container.processes and not (new and new.grace):
            self.fail(3, f"the operator removes {old.name} with no grace, while an actor runs in it")

    def _check_run(self, old, new):
        before, run = old.status.get("run", {}), new.status.get("run")
        if not run:
            return
        id_, same = f"{new.uid}-{run['number']}", before.get("number") == run["number"]
        if new.phase == "Running" and id_ not in self.processes:
            self.fail(6, f"{new.name} is shown as Running, and was never started")
        if run["launched"] and not (same and before["launched"]):
            deleted_at = self._node_deleted_at.get(run["nodeUid"], inf)
            if self._world.now > max(deleted_at, self.clear_at) + 1:
                self.fail(6, f"{new.name} is launched on the strength of a reservation on a deleted Node")
        if same and before["nodeUid"] != run["nodeUid"] and not self.safety.was_asked_to_start(id_):
            self.fail(6, f"{new.name}'s run passes to a new Node, with no agent's evidence")

    def _check_loss(self, old, new):
        """A loss that is reported must be a real one."""
        run = old.status.get("run")
        rolls_back = new.holds("RolledBack") and new.message("RolledBack") != old.message("RolledBack")
        if (
            not run
            or old.phase == "Lost"
            or new.reason("RolledBack") == "Reverted"
            or old.status.get("restart", 0) != new.status.get("restart", 0)
            or not (rolls_back or (new.phase == "Lost" and "run" in new.status))
        ):
            return
        machine, process = self._world.machines[run["node"]], self.processes.get(f"{new.uid}-{run['number']}")
        if process and process.ended not in (None, End.PAUSED):
            return
        if not machine.troubled_since(unstamp(run["since"]) - LAG):
            self.fail(8, f"{new.name} is said to have lost its state, though nothing befell {machine.name}")
