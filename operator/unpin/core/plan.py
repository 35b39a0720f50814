"""What a decision asks for. Actions are carried out in order, and the first failure ends the plan."""

from dataclasses import dataclass, field
from math import inf

from unpin.api import names
from unpin.api.agent import Command
from unpin.api.leftovers import Leftover
from unpin.api.model import Json
from unpin.api.object_store import ObjectStore
from unpin.api.pool import WorkerPool
from unpin.api.resource import Status
from unpin.core.cluster.chores import Subject
from unpin.core.cluster.inventory import Address
from unpin.core.cluster.ledger import Reservation
from unpin.core.cluster.objects import Key, Object, Resource
from unpin.core.cluster.view import NodeNotes, WorkerChanges


@dataclass(frozen=True, slots=True)
class WriteStatus:
    """Replace an object's status, unless the object has changed since the decision saw it."""

    obj: Resource
    status: Status


@dataclass(frozen=True, slots=True)
class Patch:
    """Merge this into an object's metadata, unless the object has changed since the decision saw it."""

    obj: Object
    metadata: Json


@dataclass(frozen=True, slots=True)
class Create:
    key: Key
    body: Json


@dataclass(frozen=True, slots=True)
class Delete:
    obj: Object
    grace: int | None = None
    if_unchanged: bool = False  # since the decision saw it


@dataclass(frozen=True, slots=True)
class Confirm:
    """Read live, and end the plan unless the object is as the decision saw it."""

    key: Key
    seen: Object | None


@dataclass(frozen=True, slots=True)
class SendCommand:
    node: str
    command: Command


@dataclass(frozen=True, slots=True)
class ProvideIdleProgram:
    pool: WorkerPool


@dataclass(frozen=True, slots=True)
class PostEvent:
    """Post a Kubernetes Event. It may be dropped."""

    obj: Object
    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True, slots=True)
class NoteNode:
    """Remember a node's drain state, and what is left on it."""

    node: str
    notes: NodeNotes


@dataclass(frozen=True, slots=True)
class NoteUnknown:
    """Remember which of a node's copies no Snapshot stands for, and their sizes."""

    node: str
    copies: frozenset[str]
    sizes: dict[Address, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class NoteChange:
    """Remember that one of a pool's workers was found changed."""

    pool: Key
    changes: WorkerChanges


@dataclass(frozen=True, slots=True)
class NoteLeftover:
    address: Address
    leftover: Leftover | None  # None forgets it


type Write = WriteStatus | Patch | Create | Delete
type Local = (
    Write | Confirm | ProvideIdleProgram | PostEvent | NoteNode | NoteUnknown | NoteChange | NoteLeftover
)
type Action = Local | SendCommand


@dataclass(slots=True)
class Plan:
    actions: list[Action] = field(default_factory=list)
    again_at: float = inf
    reservation: Reservation | None = None  # taken before the first action, with no wait between
    wakes: list[Key] = field(default_factory=list)
    reminders: list[Subject] = field(default_factory=list)  # woken as background work
    stores_to_open: list[tuple[str, ObjectStore]] = field(default_factory=list)  # last; then decide again
    reads_env: bool = False  # the same, for the actor's spec.env

    def add(self, *actions: Action) -> None:
        self.actions += actions

    def look_again(self, at: float) -> None:
        self.again_at = min(self.again_at, at)

    def write_status(self, obj: Resource, status: Status) -> None:
        if status != obj.status:
            self.add(WriteStatus(obj, status))


def will_linger(obj: Object) -> bool:
    """Whether someone else's finalizer keeps it, so that its status must say that unpin is done with it."""
    return bool(set(obj.metadata.finalizers) - {names.FINALIZER})


def with_finalizer(obj: Object) -> Patch:
    return Patch(obj, {"finalizers": [*obj.metadata.finalizers, names.FINALIZER]})


def without_finalizer(obj: Object) -> Patch:
    return Patch(obj, {"finalizers": [name for name in obj.metadata.finalizers if name != names.FINALIZER]})
