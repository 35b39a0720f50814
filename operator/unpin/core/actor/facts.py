"""The facts about one actor, as its status moves through a decision."""

from dataclasses import dataclass
from functools import cached_property

from unpin.api.actor import ActorStatus, Needs, PausedActor, PreCopy, RevertState, Run, Waiting, WantedState
from unpin.api.agent import RunReport
from unpin.api.pool import WorkerPool
from unpin.api.reasons import Reason
from unpin.api.snapshot import Snapshot
from unpin.core.actor import env
from unpin.core.cluster.ids import is_own, needs_of, number_of, pool_key, run_id, snapshot_id, snapshot_name
from unpin.core.cluster.ledger import By
from unpin.core.cluster.nodes import NodeFacts
from unpin.core.cluster.objects import Pod, key_of
from unpin.core.cluster.view import EnvReading, View
from unpin.core.conditions import Verdict, moment
from unpin.core.plan import Plan
from unpin.core.pool import idling, room
from unpin.core.pool.workers import Standing, Worker, must_empty, standing_of, workers_of
from unpin.core.resume_machine import State, state_of
from unpin.core.snapshot import checkpoints, quota


@dataclass
class ActorFacts:
    """One actor and what the view knows of it. `status` changes as the machine takes its steps."""

    view: View
    actor: PausedActor
    now: float
    plan: Plan
    status: ActorStatus
    rolled_back: Verdict

    @property
    def namespace(self) -> str:
        return self.actor.metadata.namespace

    @property
    def state(self) -> State:
        return state_of(self.status)

    @property
    def wants_to_run(self) -> bool:
        """Whether it should be running: by `spec.state` or, in state Auto, by the requests for it."""
        if self.actor.spec.state is not WantedState.AUTO:
            return self.actor.spec.state is WantedState.RUNNING
        match self.state:
            case State.PAUSED | State.WAITING | State.PAUSING if self.status.interrupted:
                return True
            case State.PAUSED | State.WAITING:
                return self.view.requests.has_waiting(self.actor)
            case State.RUNNING | State.PRE_COPYING:
                return not self._is_idle()
            case State.PAUSING:
                # Otherwise the agent may have been asked, and a request let in now could be cut off.
                in_flight = self.view.requests.in_flight(self.actor)
                return in_flight and self.has_passed(self.pause_since + idling.WITHDRAW_AFTER)
        return True

    def _is_idle(self) -> bool:
        if self.pool is None:
            return False
        if self.has_passed(idling.idle_at(self.view, self.pool, self.actor)):
            return True
        if not self.view.ledger.waiters(key_of(self.pool)):
            return False
        workers = workers_of(self.view, self.pool, self.now)
        return key_of(self.actor) in idling.yielding(self.view, self.pool, workers, self.now)

    @property
    def pause_since(self) -> float:
        return (self.run.pause_since or self.run.since).timestamp()

    def requests_have_ended(self) -> bool:
        pausing = self.run.number, self.run.pause_attempt
        return self.has_passed(idling.quiet_at(self.view, self.actor, pausing, self.pause_since, self.worker))

    def over_quota(self) -> Verdict | None:
        if not quota.applies_to(self.view, self.actor, self.status.runs):
            return None
        return quota.refusal(self.view, self.namespace, self.now, self.plan)

    @property
    def is_ending(self) -> bool:
        return self.actor.metadata.deleting or self.view.is_in_ending_namespace(self.actor)

    @property
    def retry_changed(self) -> bool:
        return self.actor.spec.retry != self.status.retry

    @property
    def restart_changed(self) -> bool:
        return self.actor.spec.restart != self.status.restart

    @property
    def is_reverting(self) -> bool:
        """Whether a revert has been accepted, and only waits for the process to end."""
        return self.status.revert is not None and self.status.revert.state is RevertState.STOPPING

    @property
    def drops_its_memory(self) -> bool:
        """Whether the process is to be ended without a pause."""
        return self.restart_changed or self.is_reverting

    @property
    def starts_afresh(self) -> bool:
        """Whether it has a snapshot, and takes only the files of that."""
        return bool(self.snapshot and (self.status.files_only or checkpoints.has_only_files(self.snapshot)))

    @property
    def _runs_the_command(self) -> bool:
        """Whether its next launch restores no memory."""
        return not self.status.snapshot or self.starts_afresh

    @property
    def takes_env(self) -> bool:
        """Whether its next launch runs the command, and so needs the values of spec.env."""
        return bool(self.actor.spec.env) and self._runs_the_command

    @property
    def env_reading(self) -> EnvReading | None:
        return env.reading_of(self.view, self.actor) if self.takes_env else None

    @property
    def env_refusal(self) -> str:
        return self.env_reading.refusal if self.env_reading else ""

    @property
    def next_env(self) -> str | None:
        """The digest of the spec.env that the process of its next launch has."""
        if self._runs_the_command:
            return env.digest(self.actor)
        return self.snapshot.status.origin.env if self.snapshot and self.snapshot.status.origin else None

    def agent_lacks(self, node: NodeFacts) -> str:
        """What the node's agent is too old to do for the next launch, if anything."""
        if self.starts_afresh and not node.can_start_on(self.snapshot):
            return "read the actor's files"
        return "give the actor its own variables" if self.next_env and not node.passes_env else ""

    @cached_property
    def pool(self) -> WorkerPool | None:
        pool = self.view.pool(pool_key(self.actor))
        return pool if pool and not pool.metadata.deleting else None

    @cached_property
    def workers(self) -> list[Worker]:
        return workers_of(self.view, self.pool, self.now, leaver=self.actor) if self.pool else []

    @property
    def snapshot(self) -> Snapshot | None:
        return self.view.snapshot(self.namespace, self.status.snapshot)

    @property
    def snapshot_is_lost(self) -> bool:
        lost = (Reason.SNAPSHOT_LOST, Reason.SNAPSHOT_DAMAGED)
        if self.snapshot:
            return self.snapshot.status.reason("Ready") in lost
        # That of a pause is made again, and a fork's origin may yet be applied. A checkpoint is gone for good.
        name = self.status.snapshot
        return name is not None and name != self.actor.spec.from_snapshot and not is_own(self.actor, name)

    @property
    def needs(self) -> Needs | None:
        if self.snapshot is None or (origin := self.snapshot.status.origin) is None or self.starts_afresh:
            return None
        return needs_of(origin).but(room_bytes=room.to_resume(self.snapshot.status.size_bytes or 0))

    def snapshot_numbered(self, number: int) -> Snapshot | None:
        """The actor's own Snapshot of that number. Anyone in the namespace can make another of that name."""
        snapshot = self.view.snapshot(self.namespace, snapshot_name(self.actor, number))
        own = snapshot and snapshot_id(snapshot) == run_id(self.actor.metadata.uid, number)
        return snapshot if own else None

    @property
    def pause_number(self) -> int:
        """The number of the snapshot that ends this run."""
        handed_over = self.report.handed_over if self.report else None
        return number_of(handed_over) if handed_over else self.run.number

    @property
    def run(self) -> Run:
        assert self.status.run is not None
        return self.status.run

    @property
    def pre_copy(self) -> PreCopy:
        assert self.run.pre_copy is not None
        return self.run.pre_copy

    @property
    def run_id(self) -> str:
        return run_id(self.actor.metadata.uid, self.run.number)

    @property
    def node(self) -> NodeFacts:
        return self.view.node(self.run.node)

    @property
    def worker(self) -> Pod | None:
        return self.view.pod(self.namespace, self.run.worker, self.run.worker_uid)

    @property
    def worker_is_lost(self) -> bool:
        """Whether the worker is gone, or its grace period is over. Neither proves that the actor has stopped."""
        return self.worker is None or self.worker.grace_over

    @property
    def agent_is_connected(self) -> bool:
        """Whether an agent that can speak for the run is connected: that of the same disk, or the same Node."""
        node = self.node
        return node.connected and (node.disk == self.run.disk or node.uid == self.run.node_uid)

    @property
    def report(self) -> RunReport | None:
        return (
            self.view.inventories[self.run.node].runs.get((self.namespace, self.run_id))
            if self.agent_is_connected
            else None
        )

    def has_passed(self, deadline: float) -> bool:
        """Whether the deadline has passed. If it has not, the actor is looked at again when it does."""
        if self.now < deadline:
            self.plan.look_again(deadline)
        return self.now >= deadline

    def may_try_again(self) -> bool:
        setback = self.status.setback
        if setback is None or setback.generation != self.actor.metadata.generation:
            return True
        return self.has_passed(setback.retry_at.timestamp())

    def can_be_placed(self) -> bool:
        """Whether only a slot is missing."""
        restorable = self._snapshot_is_ready() and (
            self.snapshot is None or bool(self.snapshot.status.origin)
        )
        if self.takes_env and (self.env_reading is None or self.env_refusal):
            return False
        return self.pool is not None and restorable and self.may_try_again() and not self.over_quota()

    def placement_stands(self) -> bool:
        """Whether the choice of worker would still be a valid one."""
        same_node = (self.node.uid, self.node.disk) == (self.run.node_uid, self.run.disk)
        usable = (
            self.worker is not None and standing_of(self.view, self.worker, self.now)[0] is Standing.USABLE
        )
        has_env = self.run.env == self.next_env and not (self.env_refusal or self.agent_lacks(self.node))
        wanted = self.wants_to_run and not self.drops_its_memory and has_env
        return wanted and self.pool is not None and same_node and usable and self._snapshot_is_ready()

    def _snapshot_is_ready(self) -> bool:
        """Whether the snapshot to resume from can be read, if there is one."""
        return not self.status.snapshot or bool(self.snapshot and self.snapshot.status.holds("Ready"))

    def queue_entry(self) -> Waiting:
        since = self.status.waiting.since if self.status.waiting else moment(self.now)
        return Waiting(since=since, needs=self.needs)

    def pause_cause(self) -> str:
        """Why the running actor must be paused, or nothing if it need not be."""
        if not self.wants_to_run:
            return "it is idle" if self.actor.spec.state is WantedState.AUTO else "its state is Paused"
        return must_empty(self.worker, self.node) if self.worker else ""

    def node_is_gone(self) -> bool:
        return not self.agent_is_connected and self.has_passed(
            self.view.gone_at(self.run.node, self.run.node_uid)
        )

    def left_a_snapshot(self) -> bool:
        """Whether the run has ended in a snapshot, on its own node or by a handover."""
        report = self.report
        if report and report.handed_over:
            named = self.view.snapshot(self.namespace, snapshot_name(self.actor, self.pause_number))
            own = self.snapshot_numbered(self.pause_number)
            return named is None or (own is not None and own.status.reason("Ready") != Reason.SNAPSHOT_LOST)
        copy = self.view.copy_on(self.run.node, self.namespace, self.run_id)
        return bool(report and report.is_over and copy and copy.digest)

    def fallback_snapshot(self) -> str | None:
        """The newest earlier snapshot that is still whole, down to the one that a fork began with."""
        owned = self.view.snapshots(By.SNAPSHOTS_OF_ACTOR, self.actor.metadata.uid)
        whole = (s.metadata.name for s in owned if s.status.holds("Ready") and not s.metadata.deleting)
        origin = self.view.snapshot(self.namespace, self.actor.spec.from_snapshot)
        first = (
            origin.metadata.name if origin and origin.status.holds("Ready") and origin.status.origin else None
        )
        return max((name for name in whole if name != self.status.snapshot), key=number_of, default=first)
