"""The target of a live drain: the worker that a running actor is being copied to.

It is no reservation. Other live drains leave its slot alone, but a resume that has no other worker takes it.
"""

from unpin.api.actor import ActorPhase, Needs, PausedActor, PreCopy
from unpin.core.actor.facts import ActorFacts
from unpin.core.cluster.ids import pool_key
from unpin.core.cluster.ledger import By
from unpin.core.cluster.nodes import Link
from unpin.core.cluster.objects import key_of
from unpin.core.conditions import moment
from unpin.core.pool import placement, room, scaling
from unpin.core.pool.workers import Standing, Worker, has_outgrown
from unpin.core.snapshot import drafts

WAIT_FOR_A_WORKER = 30.0
# A drain evicts a node's guard and workers together, in any order. Only the worker's eviction starts a new one.
_WORKER_IS_EVICTED_WITHIN = 2.0


def choose(facts: ActorFacts, pre_copy: PreCopy, avoid: str = "") -> Worker | None:
    """The worker that the actor would resume in, if one has a slot that nobody else waits or is bound for."""
    view, needs, key = facts.view, _needs(facts), key_of(facts.actor)
    if needs is None:
        return None
    usable = placement.open_workers(facts.workers, needs)
    fitting = [worker for worker in usable if worker.node.passes_env or not facts.run.env]
    candidates = [worker for worker in fitting if not placement.is_spoken_for(view, worker, key)]
    if not candidates or not placement.has_turn(
        view, pool_key(facts.actor), facts.workers, needs, (facts.now, key)
    ):
        return None
    begun = {pre_copy.node, *drafts.holders(view, facts.actor.metadata.uid, facts.run_id)} - {avoid}
    own_node = [worker for worker in candidates if worker.node.name == facts.run.node]
    nearest = own_node or [worker for worker in candidates if worker.node.name in begun] or candidates
    return placement.choose(view, nearest, facts.snapshot, avoid, key)


def stands(facts: ActorFacts) -> bool:
    """Whether the target can still take the actor. Its room is not checked again, as the drafts use some."""
    worker = next(
        (each for each in facts.workers if each.pod.metadata.uid == facts.pre_copy.worker_uid), None
    )
    if worker is None or not worker.supplies:
        return False
    bound = sorted(facts.view.actors(By.ACTORS_BOUND_FOR_WORKER, worker.pod.metadata.uid), key=_precedence)
    # Two may have chosen the same slot before either choice was written.
    ahead = bound.index(facts.actor) if facts.actor in bound else len(bound)
    usable = worker.standing is Standing.USABLE or worker.node.link is Link.RECONNECTING
    return usable and ahead < len(worker.free_slots)


def longest_wait(facts: ActorFacts, pre_copy: PreCopy) -> float:
    """How long an actor that has no target runs on, in the hope of one."""
    if pre_copy.lost_target or _worker_is_coming(facts):
        return WAIT_FOR_A_WORKER
    may_be_evicted = facts.node.evicted and facts.worker is not None and not facts.worker.going
    return _WORKER_IS_EVICTED_WITHIN if may_be_evicted else 0.0


def bound_for(pre_copy: PreCopy, worker: Worker) -> PreCopy:
    return pre_copy.but(
        node=worker.node.name,
        worker=worker.pod.metadata.name,
        worker_uid=worker.pod.metadata.uid,
        waiting_since=None,
        last_round_bytes=pre_copy.last_round_bytes if worker.node.name == pre_copy.node else None,
    )


def lost(pre_copy: PreCopy, now: float) -> PreCopy:
    return pre_copy.but(
        node=None,
        worker=None,
        worker_uid=None,
        waiting_since=moment(now),
        last_round_bytes=None,
        lost_target=True,
    )


def _needs(facts: ActorFacts) -> Needs | None:
    """What the snapshot of the coming pause will need."""
    if not (facts.worker and facts.node.machine and facts.report):
        return None
    return Needs(
        revision=facts.run.revision,
        image=facts.worker.image_id,
        machine=facts.node.machine,
        room_bytes=room.to_resume(facts.report.large_bytes),
    )


def _precedence(actor: PausedActor) -> tuple[bool, float, str]:
    pre_copy = actor.status.run.pre_copy if actor.status.run else None
    since = pre_copy.since.timestamp() if pre_copy else 0.0
    return actor.status.phase is not ActorPhase.PAUSING, since, actor.metadata.name


def _worker_is_coming(facts: ActorFacts) -> bool:
    pool, workers, needs = facts.pool, facts.workers, _needs(facts)
    if pool is None or needs is None:
        return False
    if any(each.standing is Standing.STARTING and each.free_slots and each.fits(needs) for each in workers):
        return True
    # A worker of an earlier revision is made only for an actor that is paused and waits for it.
    if key_of(pool) in facts.view.rejections or has_outgrown(pool, workers, needs):
        return False
    return scaling.will_supply(facts.view, pool, workers, needs, facts.now, joining=0)
