"""The operator's record of copies that no status leads to any more."""

from typing import Literal

from unpin.api.agent import Id
from unpin.api.model import DnsLabel, Model
from unpin.api.snapshot import Stored


class Leftover(Model):
    namespace: DnsLabel
    id: Id
    actor: str = ""  # whose state it is
    disks: tuple[str, ...] = ()  # that may hold a copy
    store: Stored | None = None
    deleted: bool = False  # the operator saw its Snapshot or its actor deleted
    since: float  # seconds since 1970


class LeftoverRecord(Model):
    version: Literal[1] = 1
    uid: str  # of the ConfigMap. One that was restored from a backup has another, and proves nothing
    leftovers: tuple[Leftover, ...] = ()
