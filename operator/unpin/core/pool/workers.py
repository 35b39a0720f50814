"""What each of a pool's workers is good for just now."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from unpin.api import names
from unpin.api.actor import Needs, PausedActor
from unpin.api.pool import WorkerPool
from unpin.api.reasons import Reason
from unpin.core.cluster.ledger import By
from unpin.core.cluster.nodes import Link, NodeFacts
from unpin.core.cluster.objects import Pod, key_of
from unpin.core.cluster.processors import runs_on
from unpin.core.cluster.revisions import current_revision, find_revision, image_digest, worker_class
from unpin.core.cluster.view import View
from unpin.core.conditions import MAX_MESSAGE
from unpin.core.manifests import template_hash
from unpin.core.pool import room

_REMEDIES = {
    Reason.IMAGE_PULL_FAILED: "Correct the template's image, or give it imagePullSecrets that may pull it.",
    Reason.UNSCHEDULABLE: "Add a node that fits, or lower the template's requests or loosen where it may run.",
    Reason.WORKERS_FAILING: "Run kubectl describe on that pod. Then create the Secret, ConfigMap or volume that "
    "it lacks, or correct the template.",
    Reason.NODE_UNFIT: "Mend that node, or keep the pool's workers off it with a nodeSelector or a taint.",
    Reason.AGENT_UNREACHABLE: f"Check that node, and its unpin-agent pod in namespace {names.SYSTEM_NAMESPACE}.",
    Reason.DISK_FULL: "Free some space on it, or delete actors and Snapshots that are no longer needed.",
}


class Standing(Enum):
    USABLE = auto()
    STARTING = auto()
    OVERDUE = auto()  # past its start deadline
    BARRED = auto()


@dataclass(frozen=True, slots=True)
class Worker:
    pod: Pod
    node: NodeFacts
    standing: Standing
    obstacle: tuple[Reason, str] | None  # what keeps it from being usable
    current: bool  # made from the template as it is now
    actors: int
    free_slots: tuple[int, ...]
    irreplaceable: bool  # it has actors that no worker made from the template could resume
    room_to_start: int = 0  # bytes that a new actor of its pool needs on the node
    left_open: bool = False  # made before its pool had gateway.exclusive, so it takes no further actor

    @property
    def supplies(self) -> bool:
        return self.standing in (Standing.USABLE, Standing.STARTING)

    def fits(self, needs: Needs | None) -> bool:
        return self.is_compatible(needs) and self.node.has_room(self.room_for(needs))

    def room_for(self, needs: Needs | None) -> int:
        return needs.room_bytes if needs else self.room_to_start

    def is_compatible(self, needs: Needs | None) -> bool:
        """Whether it could resume such a snapshot. What is not known yet, of a worker that is starting, is
        taken to fit.
        """
        if self.left_open:
            return False
        if needs is None:
            return self.current
        return self.has_image(needs) and (not self.node.machine or runs_on(needs.machine, self.node.machine))

    def has_image(self, needs: Needs) -> bool:
        digests = ("", image_digest(needs.image))
        return self.pod.revision == needs.revision and image_digest(self.pod.image_id) in digests


def must_empty(pod: Pod, node: NodeFacts) -> str:
    """Why the worker's running actors have to move."""
    if pod.metadata.deleting:
        return f"worker {pod.metadata.name} is terminating"
    if pod.change:
        return f"worker {pod.metadata.name} is being replaced: {pod.change}"
    if pod.drain_requested:
        return f"worker {pod.metadata.name} is being drained"
    return f"node {node.name} is leaving: {node.leaving}" if node.emptying else ""


def standing_of(view: View, pod: Pod, now: float) -> tuple[Standing, tuple[Reason, str] | None]:
    """Whether the worker can take an actor now and, if it cannot, what is in the way."""
    name, node = pod.metadata.name, view.node(pod.node)
    if pod.metadata.deleting or pod.drain_requested or pod.finished:
        return Standing.BARRED, (Reason.DRAINING, f"worker {name} is being drained or removed")
    if pod.node and node.leaving:
        return Standing.BARRED, (Reason.DRAINING, f"node {node.name} is leaving: {node.leaving}")
    if node.unfit:
        return Standing.BARRED, (Reason.NODE_UNFIT, f"node {node.name} cannot run actors: {node.unfit}")
    if pod.open_ports is not None and node.machine and not node.has_gates:
        too_old = f"the agent on node {node.name} must be upgraded before it can enforce gateway.exclusive"
        return Standing.BARRED, (Reason.NODE_UNFIT, too_old)
    silent = Reason.AGENT_UNREACHABLE, f"the agent on node {node.name} does not answer"
    if node.machine and node.link is Link.SILENT:
        return Standing.BARRED, silent
    if not node.has_room(room.LEAST):
        return Standing.BARRED, (Reason.DISK_FULL, f"the disk of node {node.name} has no room for a pause")
    if pod.unsealed:
        return Standing.STARTING, None
    if pod.ready and node.safe:
        return Standing.USABLE, None

    obstacle = pod.trouble and (pod.trouble[0], f"worker {name}: {pod.trouble[1]}")
    if pod.ready and node.link is Link.SILENT:
        obstacle = silent
    elif node.guard_trouble and not obstacle:
        obstacle = Reason.GUARD_NOT_RUNNING, f"no guard can run on node {node.name}: {node.guard_trouble}"
    # A ready worker whose agent or guard is a moment away has not missed its deadline.
    if now < start_deadline(view, pod) or (
        pod.ready and node.link is not Link.SILENT and not node.guard_trouble
    ):
        return Standing.STARTING, obstacle
    return Standing.OVERDUE, obstacle or (Reason.WORKERS_FAILING, f"worker {name} did not get ready in time")


def with_remedy(obstacle: tuple[Reason, str]) -> str:
    """What is in a worker's way, and what a person can do. A guard's trouble has its own remedy."""
    reason, cause = obstacle
    return f"{cause[: MAX_MESSAGE // 2].rstrip('.: ')}. {_REMEDIES.get(reason, '')}".rstrip()


def start_deadline(view: View, pod: Pod) -> float:
    return pod.unready_since + view.settings.worker_start_deadline


def taken_slots(view: View, pod: Pod, leaver: PausedActor | None) -> set[int]:
    uid = pod.metadata.uid
    actors = (actor for actor in view.actors(By.ACTORS_IN_WORKER, uid) if actor is not leaver)
    recorded = {actor.status.run.slot for actor in actors if actor.status.run}
    return recorded | {each.slot for each in view.ledger.reservations.values() if each.worker_uid == uid}


def workers_of(view: View, pool: WorkerPool, now: float, leaver: PausedActor | None = None) -> list[Worker]:
    """The pool's own workers that are staying. `leaver` is giving up its slot, if it has one."""
    made_from = current_revision(pool).name, template_hash(pool), None
    workers, to_start = [], room.to_start(pool)
    for pod in view.pods(By.WORKERS_OF_POOL, key_of(pool)):
        owner = pod.metadata.controller(key_of(pool).kind)
        if pod.going or not owner or owner.uid != pool.metadata.uid:
            continue
        taken = taken_slots(view, pod, leaver)
        labels = pod.revision, pod.labels.get(names.TEMPLATE_LABEL), pod.labels.get(names.MADE_FOR_LABEL)
        free = tuple(slot for slot in range(pod.slots) if slot not in taken)
        standing, obstacle = standing_of(view, pod, now)
        node, current = view.node(pod.node), labels == made_from
        irreplaceable = bool(taken) and (pod.revision != made_from[0] or names.MADE_FOR_LABEL in pod.labels)
        left_open = pool.spec.gateway.exclusive and pod.open_ports is None
        workers.append(
            Worker(
                pod, node, standing, obstacle, current, len(taken), free, irreplaceable, to_start, left_open
            )
        )
    return workers


def has_outgrown(pool: WorkerPool, workers: Sequence[Worker], needs: Needs | None) -> bool:
    """Whether the template would make a worker that does not fit, and an earlier revision or image might."""
    if needs is None or not find_revision(pool, needs.revision):
        return False
    moved_tag = any(worker.current and not worker.has_image(needs) for worker in workers)
    return needs.revision != current_revision(pool).name or moved_tag


def needs_own_worker(pool: WorkerPool, workers: Sequence[Worker], needs: Needs | None) -> bool:
    """Whether to make a worker for these needs. Once one has been made that does not fit, no other is tried."""
    if needs is None or not has_outgrown(pool, workers, needs):
        return False
    kind = worker_class(needs)
    made_for = (worker for worker in workers if worker.pod.labels.get(names.MADE_FOR_LABEL) == kind)
    return not any(each.supplies and not (each.left_open or each.is_compatible(needs)) for each in made_for)
