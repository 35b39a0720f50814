"""WorkerPool: warm pods that actors run in."""

from enum import StrEnum
from typing import Annotated

from pydantic import AwareDatetime, Field, StringConstraints

from unpin.api.model import Duration, Json, Model, must_be
from unpin.api.object_store import ObjectStore
from unpin.api.quantity import Cores, is_cores, parse_cores
from unpin.api.resource import Metadata, Status

DEFAULT_COPIES = 2
MAX_COPIES = 10
MAX_REPLICAS = 5000
MAX_ACTORS_PER_WORKER = 100

NamespaceOrAll = Annotated[
    str,
    StringConstraints(pattern=r"^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$", max_length=63),
    must_be('the whole name of one namespace, in lower case, or "*" alone for anyone'),
]


class Durability(Model):
    copies: int = Field(DEFAULT_COPIES, ge=1, le=MAX_COPIES)
    """How many nodes hold each snapshot. Copies beyond the first are made in the background."""
    checkpoint_every: Duration | None = None
    """How often running actors are checkpointed, such as 5m, and at least 10s. A rollback goes to the newest."""
    object_store: ObjectStore | None = None
    """Where each snapshot is also stored. With it, the last node can drain."""


class Autoscaling(Model):
    min_replicas: int = Field(0, ge=0, le=MAX_REPLICAS)
    """The fewest workers."""
    max_replicas: int = Field(ge=0, le=MAX_REPLICAS)
    """The most workers."""
    spare_slots: int = Field(0, ge=0, le=MAX_REPLICAS)
    """Free slots to keep, beyond the running and waiting actors."""
    scale_down_after: Duration = "1m"
    """How long demand must stay lower before workers are removed."""


class GatewayAccess(Model):
    allow_from: tuple[NamespaceOrAll, ...] = Field((), max_length=1000)
    """Namespaces whose pods may call the pool's actors, besides the pool's own. "*" is anyone."""
    serve_running: bool = False
    """Whether the gateway also serves actors in state Running. It neither wakes nor pauses them."""
    exclusive: bool = False
    """Whether only the gateway may connect to the pool's actors. Each worker enforces that itself, with any
    network plugin. A change replaces the workers."""


class IdleWhen(Model):
    cpu_below: Cores | None = None
    """An actor that uses this much processor time, such as 50m or 0.5, is not idle, even with no request."""
    streams_silent_for: Duration | None = None
    """An open stream that has carried no data for this long, such as 10m, no longer keeps its actor awake."""

    @property
    def cores(self) -> float | None:
        """cpuBelow as a number. One that is malformed counts as 0, so that no busy actor is paused."""
        if self.cpu_below is None:
            return None
        return parse_cores(self.cpu_below) if is_cores(self.cpu_below) else 0.0


class PoolSpec(Model):
    replicas: int = Field(1, ge=0, le=MAX_REPLICAS)
    """How many workers to keep. With autoscaling it is ignored, and never written."""
    actors_per_worker: int = Field(1, ge=1, le=MAX_ACTORS_PER_WORKER)
    """How many actors run in one worker. Above 1, each has a network of its own, and the worker gets the
    first container's resources once for each."""
    idle_timeout: Duration = "5m"
    """How long an actor in state Auto runs on after its last request, such as 30s or 1h30m."""
    idle_when: IdleWhen | None = None
    """What else decides whether an actor in state Auto is idle."""
    template: Json
    """An ordinary pod template. Its first container describes the actor, and needs a command."""
    durability: Durability = Durability()
    """How the pool's snapshots are kept safe."""
    autoscaling: Autoscaling | None = None
    """Size the pool by its running and waiting actors."""
    gateway: GatewayAccess = GatewayAccess()
    """Who may call the pool's actors through the gateway."""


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
    """The size of those snapshots, and what the present rounds of live drains have yet to copy."""
    message: str = ""
    """What the drain waits for, and what a person can do."""


class Revision(Model):
    name: str
    """A hash of the parts of the template that a restored process depends on."""
    runtime: Json
    """Those parts."""


class Shrink(Model):
    since: AwareDatetime
    """When demand fell below desiredReplicas."""
    to: int
    """The most workers that were needed since then."""


class PoolStatus(Status):
    desired_replicas: int = 0
    """How many workers the pool aims at: spec.replicas, or the autoscaler's figure."""
    shrink: Shrink | None = None
    """The autoscaler's quiet window, while one is open."""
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
    seal_key: str | None = None
    """Names the key that the pool's workers are sealed with."""


class WorkerPool(Model):
    """A set of warm worker pods. Any of the pool's paused actors resumes on any of its free workers."""

    metadata: Metadata
    spec: PoolSpec
    """The workers that are wanted."""
    status: PoolStatus = PoolStatus()
    """The workers that exist, the demand for them, and drains."""
