"""WorkerPool: warm pods that actors run in."""

from enum import StrEnum

from pydantic import Field

from unpin.api.model import Json, Model
from unpin.api.resource import Metadata, Status

DEFAULT_COPIES = 2
MAX_COPIES = 10
MAX_REPLICAS = 5000


class Durability(Model):
    copies: int = Field(DEFAULT_COPIES, ge=1, le=MAX_COPIES)
    """How many nodes hold each snapshot. Copies beyond the first are made in the background."""


class PoolSpec(Model):
    replicas: int = Field(1, ge=0, le=MAX_REPLICAS)
    """How many workers to keep."""
    template: Json
    """An ordinary pod template. Its first container describes the actor, and needs a command."""
    durability: Durability = Durability()
    """How the pool's snapshots are kept safe."""


class DrainPhase(StrEnum):
    DRAINING = "Draining"
    DRAINED = "Drained"
    CANCELLING = "Cancelling"


class Drain(Model):
    node: str
    """The node that is leaving, or the node of the worker that is."""
    worker: str | None = None
    """The worker, if only that one is drained."""
    phase: DrainPhase
    """How far the drain is."""
    actors_left: int = 0
    """The pool's actors that still run there."""
    snapshots_left: int = 0
    """The pool's snapshots that have no safe copy elsewhere yet."""
    bytes_left: int = 0
    """The size of those snapshots."""
    message: str = ""
    """What the drain waits for, and what a person can do."""


class Revision(Model):
    name: str
    """A hash of the parts of the template that a restored process depends on."""
    runtime: Json
    """Those parts."""


class PoolStatus(Status):
    replicas: int = 0
    """Workers that exist and are not terminating."""
    ready_replicas: int = 0
    """Workers whose pods are ready."""
    selector: str = ""
    """The label selector of the workers."""
    free_slots: int = 0
    """How many more actors could be placed now."""
    waiting_actors: int = 0
    """Actors that should run and have no slot."""
    waiting_by_reason: dict[str, int] = Field(default_factory=dict)
    """The waiting actors, by the reason of their Ready condition."""
    drains: tuple[Drain, ...] = ()
    """The drains that concern this pool."""
    revisions: tuple[Revision, ...] = ()
    """The current revision of the template, and older ones that snapshots or workers still need."""


class WorkerPool(Model):
    """A set of warm worker pods. Any of the pool's paused actors resumes on any of its free workers."""

    metadata: Metadata
    spec: PoolSpec
    """The workers that are wanted."""
    status: PoolStatus = PoolStatus()
    """The workers that exist, the demand for them, and drains."""
