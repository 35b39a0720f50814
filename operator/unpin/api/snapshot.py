"""Snapshot: an actor's saved state, and where its copies are."""

from enum import StrEnum

from pydantic import AwareDatetime, Field

from unpin.api.agent import Origin
from unpin.api.model import DnsLabel, Model
from unpin.api.pool import MAX_COPIES
from unpin.api.resource import Metadata, Status


class SnapshotSpec(Model):
    actor: DnsLabel
    """The actor whose state this is. It cannot be changed."""
    copies: int | None = Field(None, ge=1, le=MAX_COPIES)
    """How many nodes hold it. The default is the pool's, or else 2."""


class CopyState(StrEnum):
    TRANSFERRING = "Transferring"
    VERIFIED = "Verified"
    UNREACHABLE = "Unreachable"
    DAMAGED = "Damaged"
    DELETING = "Deleting"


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
    keeper: str | None = None
    """The node that a drain may not remove until another takes over."""
    next_keeper: str | None = None
    """The node that takes over once it has a guard."""


class Snapshot(Model):
    """An immutable saved state. The operator makes one at each pause, and keeps its copies safe."""

    metadata: Metadata
    spec: SnapshotSpec
    """Whose state this is, and how many copies it needs."""
    status: SnapshotStatus = SnapshotStatus()
    """Its identity and its copies."""
