"""The states of an actor, and what moves it on. What is done in each state is in `actor/states.py`."""

from enum import StrEnum

from unpin.api.actor import ActorPhase, ActorStatus
from unpin.api.reasons import Reason


class State(StrEnum):
    PAUSED = "Paused"
    WAITING = "Waiting"  # for a slot, a reachable copy or the next try
    FETCHING = "Fetching"  # a slot is reserved, and the snapshot is on its way there
    LAUNCHING = "Launching"  # from here on, only the agent or a gone node can say that nothing runs
    RUNNING = "Running"
    PRE_COPYING = "PreCopying"  # it must move, and runs on while its memory is copied to its next node
    PAUSING = "Pausing"
    FAILED = "Failed"
    HELD = "Held"  # the process is lost, and onWorkerLoss is Hold
    STRANDED = "Stranded"  # the snapshot is lost
    ORPHANED = "Orphaned"  # it came back without its status, and may have state

    @property
    def is_running(self) -> bool:
        """Whether the process runs, and no pause has begun."""
        return self in (State.RUNNING, State.PRE_COPYING)


class Event(StrEnum):
    RUN_WANTED = "run wanted"
    PAUSE_WANTED = "pause wanted"
    SLOT_RESERVED = "slot reserved"
    COPY_ARRIVED = "copy on the node"
    RESERVATION_DROPPED = "reservation dropped"
    LAUNCH_CANCELLED = "launch cancelled"
    PROCESS_RUNS = "process runs"
    LAUNCH_FAILED = "launch failed"
    GAVE_UP = "too many failures"
    PRE_COPY_WANTED = "large, and must move"
    ROUND_ENDED = "next round"
    TARGET_CHANGED = "target changed"
    DRAIN_CANCELLED = "drain cancelled"
    PAUSE_FAILED = "pause failed"
    DISK_FULL = "disk full, hand over"
    COPY_ELSEWHERE = "copy on another node"
    PAUSE_WITHDRAWN = "pause withdrawn"
    SNAPSHOT_RECORDED = "snapshot recorded"
    LOST_ROLL_BACK = "process lost, RollBack"
    LOST_HOLD = "process lost, Hold"
    RESTARTED = "restart on the files"
    REVERTED = "revert to a Snapshot"
    SNAPSHOT_LOST = "snapshot lost"
    SNAPSHOT_FOUND = "snapshot found"
    RELEASED = "retry changed"
    RECORD_LOST = "earlier life found"
    RECOVERED = "recovered"


_S, _E = State, Event

_ENDINGS = {
    _E.SNAPSHOT_RECORDED: _S.PAUSED,
    _E.LAUNCH_FAILED: _S.WAITING,
    _E.GAVE_UP: _S.FAILED,
    _E.LOST_ROLL_BACK: _S.WAITING,
    _E.LOST_HOLD: _S.HELD,
    _E.RESTARTED: _S.WAITING,
    _E.REVERTED: _S.WAITING,
}

TRANSITIONS: dict[State, dict[Event, State]] = {
    _S.PAUSED: {
        _E.RUN_WANTED: _S.WAITING,
        _E.RESTARTED: _S.PAUSED,
        _E.REVERTED: _S.PAUSED,
        _E.SNAPSHOT_LOST: _S.STRANDED,
        _E.RECORD_LOST: _S.ORPHANED,
    },
    _S.WAITING: {
        _E.PAUSE_WANTED: _S.PAUSED,
        _E.SLOT_RESERVED: _S.FETCHING,
        _E.RESTARTED: _S.WAITING,
        _E.REVERTED: _S.WAITING,
        _E.SNAPSHOT_LOST: _S.STRANDED,
        _E.RECORD_LOST: _S.ORPHANED,
    },
    _S.FETCHING: {_E.COPY_ARRIVED: _S.LAUNCHING, _E.RESERVATION_DROPPED: _S.WAITING},
    _S.LAUNCHING: {_E.PROCESS_RUNS: _S.RUNNING, _E.LAUNCH_CANCELLED: _S.WAITING, **_ENDINGS},
    _S.RUNNING: {_E.PAUSE_WANTED: _S.PAUSING, _E.PRE_COPY_WANTED: _S.PRE_COPYING, **_ENDINGS},
    _S.PRE_COPYING: {
        _E.ROUND_ENDED: _S.PRE_COPYING,
        _E.TARGET_CHANGED: _S.PRE_COPYING,
        _E.DRAIN_CANCELLED: _S.RUNNING,
        _E.PAUSE_WANTED: _S.PAUSING,
        **_ENDINGS,
    },
    _S.PAUSING: {
        _E.PAUSE_FAILED: _S.RUNNING,
        _E.PAUSE_WITHDRAWN: _S.RUNNING,
        _E.DISK_FULL: _S.PAUSING,
        _E.COPY_ELSEWHERE: _S.PAUSING,
        **_ENDINGS,
    },
    _S.FAILED: {
        _E.RELEASED: _S.WAITING,
        _E.RESTARTED: _S.WAITING,
        _E.REVERTED: _S.WAITING,
        _E.PAUSE_WANTED: _S.PAUSED,
    },
    _S.HELD: {
        _E.RELEASED: _S.WAITING,
        _E.RESTARTED: _S.WAITING,
        _E.REVERTED: _S.WAITING,
        _E.PROCESS_RUNS: _S.RUNNING,
        _E.SNAPSHOT_RECORDED: _S.PAUSED,
    },
    _S.STRANDED: {_E.RELEASED: _S.WAITING, _E.REVERTED: _S.WAITING, _E.SNAPSHOT_FOUND: _S.WAITING},
    _S.ORPHANED: {_E.RELEASED: _S.WAITING, _E.REVERTED: _S.WAITING, _E.RECOVERED: _S.PAUSED},
}

PHASES: dict[State, ActorPhase] = {
    _S.PAUSED: ActorPhase.PAUSED,
    _S.WAITING: ActorPhase.PENDING,
    _S.FETCHING: ActorPhase.RESUMING,
    _S.LAUNCHING: ActorPhase.RESUMING,
    _S.RUNNING: ActorPhase.RUNNING,
    _S.PRE_COPYING: ActorPhase.RUNNING,
    _S.PAUSING: ActorPhase.PAUSING,
    _S.FAILED: ActorPhase.FAILED,
    _S.HELD: ActorPhase.LOST,
    _S.STRANDED: ActorPhase.LOST,
    _S.ORPHANED: ActorPhase.LOST,
}
_STATES = {phase: state for state, phase in PHASES.items()}


def state_of(status: ActorStatus) -> State:
    """The state that a status stands for. Several states share a phase, and the rest of the status tells them
    apart.
    """
    if status.phase is ActorPhase.RESUMING:
        return _S.LAUNCHING if status.run and status.run.launched else _S.FETCHING
    if status.phase is ActorPhase.RUNNING:
        return _S.PRE_COPYING if status.run and status.run.pre_copy else _S.RUNNING
    if status.phase is ActorPhase.LOST:
        if status.run:
            return _S.HELD
        recovered = status.reason("Ready") == Reason.RECOVERY_NEEDED
        return _S.STRANDED if status.snapshot and not recovered else _S.ORPHANED
    return _STATES[status.phase]
