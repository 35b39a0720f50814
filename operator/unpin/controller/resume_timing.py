"""Measures where the time of a resume goes, from the leader's first news of it to the write that says Ready.

The stages add up to the whole. A first start is not counted, nor is a resume that is withdrawn, gives up, or
was begun by another leader.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum

from prometheus_client import Histogram

from unpin.api.actor import ActorPhase, ActorStatus, PausedActor
from unpin.core.cluster.ids import run_id
from unpin.core.cluster.objects import Key, key_of
from unpin.core.cluster.view import View
from unpin.core.plan import Plan, WriteStatus
from unpin.core.resume_machine import State, state_of


class Stage(StrEnum):
    WATCH = "watch"  # from the watch event, or the gateway's report, to the first decision
    DECIDE = "decide"  # until a slot is chosen, with any wait for one
    RECORD = "record"  # the writes of the actor's status
    TRANSFER = "transfer"  # only if the node had no copy
    VERIFY = "verify"
    RESTORE = "restore"
    READY = "ready"  # the probes, and the messages to and from the agent


_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
RESUME_SECONDS = Histogram(
    "unpin_resume_seconds", "How long a resume took, from the first news of it to Ready.", buckets=_BUCKETS
)
STAGE_SECONDS = Histogram(
    "unpin_resume_stage_seconds", "How long each stage of a resume took.", ["stage"], buckets=_BUCKETS
)
for _stage in Stage:
    STAGE_SECONDS.labels(_stage)

_STAGES = {
    State.WAITING: Stage.DECIDE,
    State.FETCHING: Stage.TRANSFER,
    State.LAUNCHING: Stage.READY,
    State.RUNNING: Stage.READY,
    State.PRE_COPYING: Stage.READY,
}


@dataclass(slots=True)
class _Resume:
    counted_until: float
    stage: Stage = Stage.WATCH
    seconds: defaultdict[Stage, float] = field(default_factory=lambda: defaultdict(float))

    def enter(self, stage: Stage, now: float) -> None:
        self.seconds[self.stage] += max(0.0, now - self.counted_until)  # the clock may be set back
        self.stage, self.counted_until = stage, now


class ResumeTimer:
    """Times the resumes that are under way."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._woken_at: dict[Key, float] = {}
        self._resumes: dict[Key, _Resume] = {}

    def woken(self, key: Key, now: float) -> None:
        """Note that an actor was queued. A resume is timed from the first wake before its first decision."""
        self._woken_at.setdefault(key, now)

    def forget(self) -> None:
        """Forget every resume at the start of a term, since another leader may have acted meanwhile."""
        self._woken_at.clear()
        self._resumes.clear()

    def decided(self, key: Key, plan: Plan, began: float) -> None:
        """Start timing a resume that this plan begins, or stop timing one that it withdraws."""
        woken_at, actor = self._woken_at.pop(key, began), self._view.actor(key.namespace, key.name)
        if actor is None:
            self._resumes.pop(key, None)
            return
        written = (a.status for a in plan.actions if isinstance(a, WriteStatus))
        next_status = next((status for status in written if isinstance(status, ActorStatus)), actor.status)
        if not next_status.snapshot or state_of(next_status) not in _STAGES or _is_over(actor, next_status):
            self._resumes.pop(key, None)
        elif key not in self._resumes and _begins(actor.status, next_status):
            self._resumes[key] = _Resume(woken_at)
            self._resumes[key].enter(Stage.DECIDE, began)

    def recorded(self, write: WriteStatus, began: float, ended: float) -> None:
        """Count a write of the actor's status. If it says Ready, add the resume to the histograms."""
        actor, status = write.obj, write.status
        if not (isinstance(status, ActorStatus) and (resume := self._resumes.get(key := key_of(actor)))):
            return
        resume.enter(Stage.RECORD, began)
        resume.enter(_STAGES[state_of(status)], ended)
        if status.run and status.holds("Ready"):
            del self._resumes[key]
            inventory = self._view.inventories[status.run.node]
            report = inventory.runs.get((key.namespace, run_id(actor.metadata.uid, status.run.number)))
            _observe(resume.seconds, report.timings if report else {})


def _begins(old: ActorStatus, new: ActorStatus) -> bool:
    was_under_way = old.waiting is not None or old.phase is ActorPhase.RESUMING
    return new.phase is not ActorPhase.RUNNING and not was_under_way


def _is_over(actor: PausedActor, next_status: ActorStatus) -> bool:
    """Return whether the actor is Ready already, by a write whose answer was lost."""
    return actor.status.holds("Ready") and next_status.holds("Ready")


def _observe(seconds: dict[Stage, float], on_the_node: dict[str, float]) -> None:
    RESUME_SECONDS.observe(sum(seconds.values()))
    for stage in (Stage.VERIFY, Stage.RESTORE):
        seconds[stage] = min(on_the_node.get(stage, 0.0), seconds[Stage.READY])
        seconds[Stage.READY] -= seconds[stage]
    for stage, took in seconds.items():
        STAGE_SECONDS.labels(stage).observe(took)
