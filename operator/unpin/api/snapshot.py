"""Snapshot: an actor's saved state, and where its copies are."""

from enum import StrEnum
from typing import Annotated

from pydantic import AwareDatetime, Field, StringConstraints

from unpin.api.agent import Origin
from unpin.api.model import DnsLabel, DnsName, Model
from unpin.api.object_store import ObjectStore
from unpin.api.pool import MAX_COPIES
from unpin.api.resource import Metadata, Status


class Source(Model):
    node: DnsName
    """The node that has the directory."""
    path: Annotated[str, StringConstraints(min_length=1, max_length=1024)]
    """The directory, relative to /var/lib/unpin/import/NAMESPACE."""


class SnapshotSpec(Model):
    actor: DnsLabel | None = None
    """The actor whose state this is. It is taken once, and the actor stays in its state. Give either this
    or source. It cannot be changed."""
    files_only: bool | None = None
    """Take the actor's files without its memory. A fork then starts afresh on them, with any image. It cannot
    be changed."""
    source: Source | None = None
    """A checkpoint directory, written by any other runtime, to adopt. It cannot be changed."""
    parent: DnsName | None = None
    """A Snapshot that this one resembles, so that only the pages that differ are sent. It cannot be
    changed."""
    place_on: tuple[DnsName, ...] = Field((), max_length=100)
    """Nodes that keep a verified copy too, unless they are leaving."""
    copies: int | None = Field(None, ge=1, le=MAX_COPIES)
    """How many nodes hold it. The default is the pool's, or else 2."""


class CopyState(StrEnum):
    TRANSFERRING = "Transferring"
    VERIFIED = "Verified"
    UNREACHABLE = "Unreachable"
    DAMAGED = "Damaged"
    DELETING = "Deleting"
    IN_MEMORY = "InMemory"


class Purpose(StrEnum):
    RESUME = "Resume"
    DRAIN = "Drain"
    BACKGROUND = "Background"


class Transfer(Model):
    purpose: Purpose
    """Why the copy is made, which decides how soon."""
    attempt: int = 1
    """Counts the tries."""
    since: AwareDatetime
    """When this try began."""


class Copy(Model):
    node: str
    """The node that holds the copy."""
    state: CopyState
    """Only a Verified copy counts."""
    path: str | None = None
    """The copy's directory on that node."""
    node_uid: str = ""
    """The Node's UID."""
    disk: str = ""
    """The identity of the node's store."""
    transfer: Transfer | None = None
    """The transfer, while there is one."""
    message: str | None = None
    """Why the last transfer failed, or what is damaged."""


class StoredState(StrEnum):
    UPLOADING = "Uploading"
    STORED = "Stored"
    DELETING = "Deleting"


class Errand(Model):
    node: str
    """The node whose agent does it."""
    attempt: int = 1
    """Counts the tries."""
    since: AwareDatetime
    """When this try began."""
    message: str | None = None
    """Why the last try failed."""


class Stored(ObjectStore):
    state: StoredState
    """Only a Stored snapshot counts."""
    errand: Errand | None = None
    """The upload or deletion, while there is one."""


class SnapshotStatus(Status):
    id: str | None = None
    """The snapshot's name in the nodes' stores."""
    digest: str | None = None
    """The BLAKE3 digest of its manifest, which covers every byte."""
    size_bytes: int | None = None
    """Its size on disk."""
    origin: Origin | None = None
    """Where the state comes from, and so what it needs in order to resume."""
    copies: tuple[Copy, ...] = ()
    """Its copies on nodes."""
    object_store: Stored | None = None
    """Its copy in an object store. The place is recorded before anything is written there."""
    taking: Errand | None = None
    """The checkpoint or adoption that makes its first copy, until that is done."""
    keeper: str | None = None
    """The node that a drain may not remove until another takes over."""
    next_keeper: str | None = None
    """The node that takes over once it has a guard."""


class Snapshot(Model):
    """An immutable saved state. The operator makes one at each pause, and a user may apply one too."""

    metadata: Metadata
    spec: SnapshotSpec
    """Whose state this is, and how many copies it needs."""
    status: SnapshotStatus = SnapshotStatus()
    """Its identity and its copies."""
