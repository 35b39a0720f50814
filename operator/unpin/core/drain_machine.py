"""The states of a drain, for a node or for one worker, and what moves it on.

What is done in each state is in `drain/decide.py` for a node, and in `pool/worker_drains.py` for a worker.
"""

from enum import StrEnum


class DrainState(StrEnum):
    SERVING = "Serving"
    DRAINING = "Draining"
    DRAINED = "Drained"
    CANCELLING = "Cancelling"


class DrainEvent(StrEnum):
    """What is found at each look. It is read off the cluster, so a cancel undoes only what was really done."""

    OCCUPIED = "leaving, with an actor or an only copy"
    CLEAR = "leaving, with nothing to protect"
    WITHDRAWN = "staying, with something to undo"
    SETTLED = "staying, with nothing to undo"


_S, _E = DrainState, DrainEvent

# A pair that is not listed changes nothing. A drain in any state may also be met first, after a restart.
TRANSITIONS: dict[tuple[DrainState, DrainEvent], DrainState] = {
    (_S.SERVING, _E.OCCUPIED): _S.DRAINING,
    (_S.SERVING, _E.CLEAR): _S.DRAINED,
    (_S.SERVING, _E.WITHDRAWN): _S.CANCELLING,
    (_S.DRAINING, _E.CLEAR): _S.DRAINED,
    (_S.DRAINING, _E.WITHDRAWN): _S.CANCELLING,
    (_S.DRAINING, _E.SETTLED): _S.SERVING,
    (_S.DRAINED, _E.OCCUPIED): _S.DRAINING,
    (_S.DRAINED, _E.WITHDRAWN): _S.CANCELLING,
    (_S.DRAINED, _E.SETTLED): _S.SERVING,
    (_S.CANCELLING, _E.OCCUPIED): _S.DRAINING,
    (_S.CANCELLING, _E.CLEAR): _S.DRAINED,
    (_S.CANCELLING, _E.SETTLED): _S.SERVING,
}


def advance(state: DrainState, *, leaving: bool, occupied: bool, to_undo: bool) -> DrainState:
    """The next state, by the table, for the event that these facts amount to."""
    if leaving:
        event = _E.OCCUPIED if occupied else _E.CLEAR
    else:
        event = _E.WITHDRAWN if to_undo else _E.SETTLED
    return TRANSITIONS.get((state, event), state)
