"""The drain of a single worker: by its annotation, a scale-down, a change to it, or its deletion."""

from collections.abc import Sequence
from typing import NamedTuple

from unpin.api.actor import ActorPhase, PausedActor
from unpin.api.pool import Drain, DrainPhase, WorkerPool
from unpin.api.reasons import Reason
from unpin.core import drain_machine
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import Pod, key_of
from unpin.core.cluster.view import View
from unpin.core.drain_machine import DrainState
from unpin.core.plan import Delete
from unpin.core.pool.workers import taken_slots
from unpin.core.snapshot import drafts


class WorkerDrains(NamedTuple):
    shown: list[Drain]  # for the pool's status
    deletions: list[Delete]


def decide_worker_drains(view: View, pool: WorkerPool) -> WorkerDrains:
    """Advance the drain state of each of the pool's workers, and do what that state calls for."""
    drains = WorkerDrains([], [])
    recorded = {drain.worker: DrainState(drain.phase) for drain in pool.status.drains}
    for pod in view.pods(By.WORKERS_OF_POOL, key_of(pool)):
        actors = view.actors(By.ACTORS_IN_WORKER, pod.metadata.uid)
        state = _advance(recorded.get(pod.metadata.name, DrainState.SERVING), pod, actors)
        match state:
            case DrainState.SERVING:
                continue  # until its drain is asked for, or it is deleted with actors in it
            case DrainState.DRAINING | DrainState.CANCELLING:
                # Its actors see that it is being drained, and pause themselves. Draining lasts until it is
                # empty, and Cancelling until the pauses that had begun are over.
                obstacle = _obstacle(actors)
            case DrainState.DRAINED:
                # Until it is deleted, or the drain is withdrawn. A user's own drain leaves the pod in place.
                obstacle = ""
                if pod.retiring and not (pod.metadata.deleting or pod.change or taken_slots(view, pod, None)):
                    drains.deletions.append(Delete(pod))
        name, phase = pod.metadata.name, DrainPhase(state)
        drains.shown.append(
            Drain(
                node=pod.node,
                worker=name,
                phase=phase,
                actors_left=len(actors),
                bytes_left=drafts.bytes_left(actors),
                message=obstacle,
            )
        )
    drains.shown.sort(key=lambda drain: drain.worker or "")
    return drains


def _advance(before: DrainState, pod: Pod, actors: Sequence[PausedActor]) -> DrainState:
    pausing = any(actor.status.phase is ActorPhase.PAUSING for actor in actors)
    return drain_machine.advance(
        before,
        leaving=pod.drain_requested or (pod.metadata.deleting and bool(actors)),
        occupied=bool(actors),
        to_undo=pausing and before is not DrainState.SERVING,
    )


def _obstacle(actors: Sequence[PausedActor]) -> str:
    stuck = (actor for actor in actors if actor.status.reason("Paused") == Reason.CHECKPOINT_FAILED)
    return next((f"Actor {actor.metadata.name}: {actor.status.message('Paused')}" for actor in stuck), "")
