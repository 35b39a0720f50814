"""Judges one actor by every version of its status and every answer that it gave. No I/O."""

import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from tests.soak import program
from tests.soak.violation import Kind, Violation

# A fault may kill a run that is first seen this much later, as calls and watches take time.
HARM_LINGERS = 5.0


@lru_cache(maxsize=1 << 15)
def _checksum(name, index, count):
    return zlib.crc32(program.page(name, index, count), index)


def digest(name, count):
    return sum(_checksum(name, index, program.written_at(index, count)) for index in range(program.PAGES))


def position(actor):
    """Orders statuses: N during run N, and N + 0.5 from its end to the next."""
    run = actor.status.get("run")
    return run["number"] if run else actor.status.get("runs", 0) + 0.5


def is_of_a_pause(snapshot):
    """An actor may also go back to a checkpoint, whose name does not end in a number."""
    return (snapshot or "").rpartition("-")[2].isdecimal()


class State(NamedTuple):
    parent: str | None
    count: int


class Answer(NamedTuple):
    mark: str
    earliest: float  # the positions before the request and after the answer
    latest: float


@dataclass
class Run:
    number: int
    worker: str
    node: str
    began: float
    served: bool = False
    lost: bool = False


class History:
    def __init__(self, name, harmed, is_destroyed):
        """`harmed` has the last time at which a fault could kill an actor, a worker or a node, by name.

        `is_destroyed` tells of a Snapshot's name whether a fault took all of its copies.
        """
        self.name = name
        self.rollbacks = 0
        self.pauses = []  # the runs that ended in an acknowledged pause
        self._harmed, self._is_destroyed = harmed, is_destroyed
        self._snapshots = {}  # of those runs
        self._lost = set()  # the runs that ended unsaved
        self.lost_a_run = False  # and has had none since
        self._ancestor = name  # whose memory it has
        self._inherited = None  # of a fork: a state that its origin is sure to have held
        self._states = {program.FRESH: State(None, 0)}
        self._answers = []
        self._shown = set()  # the positions at which RolledBack was true
        self._last = None
        self._run = None

    @property
    def last_answer(self):
        return self._answers[-1] if self._answers else None

    @property
    def last_pause_is_destroyed(self):
        return bool(self.pauses) and self._is_destroyed(self._snapshots[self.pauses[-1]])

    def fork(self, name, before):
        """The history of a fork. Its checkpoint was asked for after the answer `before`, and is now taken."""
        fork = History(name, self._harmed, self._is_destroyed)
        fork._ancestor, fork._states = self._ancestor, self._states.copy()
        lost = any(run >= before.earliest for run in self._lost.copy())
        shown = any(each > before.earliest for each in self._shown.copy())
        fork._inherited = None if lost or shown else before.mark
        return fork

    def next_step(self):
        """The marks of the state that the actor should be in, and of a new one after it."""
        old = self._answers[-1].mark if self._answers else program.FRESH
        new = f"{self.name}-{len(self._states)}"
        self._states[new] = State(old, self._states[old].count + 1)
        return old, new

    def see_status(self, actor, now):
        last, run, status = self._last, self._run, actor.status
        self._last = actor
        if actor.holds("RolledBack"):
            self._shown.add(position(actor))
        if (
            run
            and status.get("snapshot") != last.status.get("snapshot")
            and is_of_a_pause(status.get("snapshot"))
        ):
            self.pauses.append(run.number)
            self._snapshots[run.number] = status["snapshot"]
            self.lost_a_run = False
        elif run and run.served and not actor.deleting:
            yield from self._judge_ending(run, last, actor)
        if run and position(actor) != run.number and run.number not in self.pauses:
            self.lost_a_run |= last.status["run"].get("launched", False)
        if not status.get("run"):
            self._run = None
            return
        if not run or run.number != position(actor):
            self._run = Run(position(actor), status["run"]["worker"], status["run"]["node"], now)
        self._run.served |= actor.holds("Ready")

    def _judge_ending(self, run, last, actor):
        ended = position(actor) != run.number
        if (ended or actor.status["phase"] == "Lost") and not run.lost:
            run.lost = True
            self._lost.add(run.number)
            harm = max(self._harmed.get(name, float("-inf")) for name in (self.name, run.worker, run.node))
            if harm + HARM_LINGERS < run.began:
                cause = actor.message("RolledBack") if ended else actor.message("Ready")
                text = f"run {run.number} in {run.worker} ended unsaved, and no fault killed it: {cause}"
                yield Violation(Kind.NEEDLESS_LOSS, self.name, text)
        released = actor["spec"].get("retry", 0) != last.status.get("retry", 0)
        if ended and actor["spec"]["onWorkerLoss"] == "Hold" and not released:
            yield Violation(Kind.NOT_HELD, self.name, f"run {run.number} was lost, and it went on unasked")

    def see_answer(self, body, earliest, latest):
        """Every status up to the position `latest` must have been seen."""
        mark, state = body["mark"], self._states.get(body["mark"])
        wanted = state and {"count": state.count, "digest": digest(self._ancestor, state.count), "file": mark}
        if not wanted or body != wanted | {"mark": mark}:
            yield Violation(Kind.CORRUPT, self.name, f"it answered {body}, and should have {wanted}")
            return
        if self._inherited and not self._includes(mark, self._inherited):
            text = f"it is at {self._named(mark)}, though it was forked after {self._named(self._inherited)}"
            yield Violation(Kind.LOST_PAUSE, self.name, text)
        if self._answers and not self._includes(mark, self._answers[-1].mark):
            self.rollbacks += 1
            yield from self._judge_rollback(mark, latest)
        self._answers.append(Answer(mark, earliest, latest))

    def _judge_rollback(self, mark, latest):
        previous = self._answers[-1]
        went = f"it went from {self._named(previous.mark)} to {self._named(mark)}"
        for run in reversed(self.pauses):
            if self._is_destroyed(self._snapshots[run]):
                break  # the earlier snapshots may have been deleted in its favour
            saved = self._saved_by(run)
            if saved and not self._includes(mark, saved):
                text = f"{went}, though the pause of run {run} was acknowledged after {self._named(saved)}"
                yield Violation(Kind.LOST_PAUSE, self.name, text)
                return
        if not self._was_shown(previous.earliest, latest):
            text = f"{went}, and RolledBack was never true after run {previous.earliest}, up to {latest}"
            yield Violation(Kind.SILENT_ROLLBACK, self.name, text)

    def _saved_by(self, run):
        """The last state that is sure to be in the snapshot of this run, if any is."""
        answer = next((each for each in reversed(self._answers) if each.latest < run + 1), None)
        return answer.mark if answer and not self._was_shown(answer.earliest, run) else None

    def _was_shown(self, after, up_to):
        return any(after < each <= up_to for each in self._shown)

    def _includes(self, mark, earlier):
        while self._states[mark].count > self._states[earlier].count:
            mark = self._states[mark].parent
        return mark == earlier

    def _named(self, mark):
        return f"count {self._states[mark].count} ({mark})"
