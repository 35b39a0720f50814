"""What the agents have reported: the only evidence about runs and copies."""

from dataclasses import dataclass, field

from unpin.api.agent import CopyReport, Holding, JobReport, Report, RunReport
from unpin.api.compact import compact
from unpin.core.cluster.ids import is_run_of

type Address = tuple[str, str]  # namespace and id


@dataclass(slots=True)
class Changes:
    runs: list[RunReport] = field(default_factory=list)  # as they were or as they are
    copies: list[CopyReport] = field(default_factory=list)
    jobs: list[JobReport] = field(default_factory=list)


class Inventory:
    """One agent's last known state."""

    def __init__(self, now: float) -> None:
        self.header: Report | None = None  # the last report, without its lists
        self.lost_at: float | None = now
        self.runs: dict[Address, RunReport] = {}
        self.copies: dict[Address, CopyReport] = {}
        self.jobs: dict[Address, JobReport] = {}
        self.cached: dict[str, dict[Address, None]] = {}  # by the actor's UID
        self.pauses: dict[tuple[str, str], tuple[str, ...]] = {}  # ids, by the actor's namespace and name

    def apply(self, report: Report) -> Changes | None:
        """Take a report in, and return what changed. None means that it was overtaken, or follows one that
        was missed.
        """
        known = self.header if self.header and self.header.session == report.session else None
        if known and report.sequence < known.sequence:
            return None
        if report.since is not None and (not known or report.since > known.sequence):
            return None
        runs: dict[Address, RunReport | None] = dict.fromkeys(report.removed_runs)
        copies: dict[Address, CopyReport | None] = dict.fromkeys(report.removed_copies)
        jobs: dict[Address, JobReport | None] = dict.fromkeys(report.removed_jobs)
        if report.since is None:
            runs, copies, jobs = (
                dict.fromkeys(self.runs),
                dict.fromkeys(self.copies),
                dict.fromkeys(self.jobs),
            )
        jobs |= {(job.namespace, job.id): job for job in report.jobs}
        runs |= {(run.namespace, run.id): run for run in report.runs}
        copies |= {(copy.namespace, copy.id): copy for copy in report.copies}

        for reported in report.copies:
            compact(reported)

        changes = Changes()
        for address, run in runs.items():
            changes.runs += _swap(self.runs, address, run)
        for address, copy in copies.items():
            self._index_cache(address, copy)
            self._index_pause(address, copy)
            changes.copies += _swap(self.copies, address, copy)
        for address, job in jobs.items():
            changes.jobs += _swap(self.jobs, address, job)
        self.header = report.but(
            runs=(), copies=(), jobs=(), removed_runs=(), removed_copies=(), removed_jobs=()
        )
        return changes

    def _index_cache(self, address: Address, new: CopyReport | None) -> None:
        old = self.copies.get(address)
        if old and old.state is Holding.CACHED:
            del self.cached[_actor_uid(old)][address]
            if not self.cached[_actor_uid(old)]:
                del self.cached[_actor_uid(old)]
        if new and new.state is Holding.CACHED:
            self.cached.setdefault(_actor_uid(new), {})[address] = None

    def _index_pause(self, address: Address, new: CopyReport | None) -> None:
        if actor := _paused_actor(self.copies.get(address)):
            self.pauses[actor] = tuple(id_ for id_ in self.pauses[actor] if id_ != address[1])
            if not self.pauses[actor]:
                del self.pauses[actor]
        if actor := _paused_actor(new):
            self.pauses[actor] = (*self.pauses.get(actor, ()), address[1])


def _paused_actor(copy: CopyReport | None) -> tuple[str, str] | None:
    """Whose pause made this copy, if it is finished and has not been deleted."""
    if copy is None or copy.origin is None or copy.state not in (Holding.VERIFIED, Holding.DAMAGED):
        return None
    of_a_pause = is_run_of(copy.origin.actor_uid, copy.id)
    return (copy.namespace, copy.origin.actor) if of_a_pause else None


def _actor_uid(copy: CopyReport) -> str:
    return copy.origin.actor_uid if copy.origin else ""


def _swap[T](entries: dict[Address, T], address: Address, new: T | None) -> list[T]:
    old = entries.get(address)
    if old == new:
        return []
    if new is None:
        del entries[address]
    else:
        entries[address] = new
    return [entry for entry in (old, new) if entry is not None][-1:]
