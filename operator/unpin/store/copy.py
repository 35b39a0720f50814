"""What the store says about one copy, and how that is read from its directory."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from unpin.api.agent import CopyReport, Holding, Origin
from unpin.store.errors import DamagedError
from unpin.store.manifest import Keyring
from unpin.store.sharing import Inode, inodes_of


@dataclass(frozen=True, slots=True)
class Copy:
    namespace: str
    id: str
    state: Holding  # VERIFIED, DAMAGED or CACHED
    path: Path  # a directory with exactly the snapshot's files; nothing may write to it
    digest: str = ""  # empty if the manifest cannot be read
    size_bytes: int = 0
    origin: Origin | None = None  # None for adopted files, which are never restored
    message: str = ""  # what is damaged, also in a cached copy
    data_bytes: int = 0  # in pages that are not zero: about what it takes on disk
    is_draft: bool = False  # then it is always CACHED
    taken_at: int = 0  # Unix time, by the clock of the node that took it
    arrived_ns: int = field(default=0, compare=False)  # by this node's clock
    inodes: Mapping[bytes, Inode] = field(default_factory=dict, compare=False)  # of the files it may share
    hashed_at: float | None = field(default=None, compare=False)  # monotonic, if a fetch checked every byte
    just_hashed: frozenset[bytes] = field(
        default=frozenset(), compare=False
    )  # a draft's files that came checked

    @property
    def is_sound(self) -> bool:
        """Say whether no damage is known."""
        return self.state is not Holding.DAMAGED and not self.message

    @property
    def actor(self) -> tuple[str, str] | None:
        """Return the namespace and UID of the actor whose memory it has, if it has any."""
        origin = self.origin
        return (self.namespace, origin.actor_uid) if origin and not origin.files_only else None

    def bytes_shared_with(self, other: "Copy | None") -> int:
        theirs = other.inodes if other else {}
        return sum(inode.data_bytes for path, inode in self.inodes.items() if theirs.get(path) == inode)

    def report(self) -> CopyReport:
        return CopyReport(
            id=self.id,
            namespace=self.namespace,
            state=self.state,
            digest=self.digest,
            size_bytes=self.size_bytes,
            path=str(self.path),
            origin=self.origin,
            message=self.message,
        )


def load(directory: Path, keyring: Keyring, namespace: str, id: str) -> Copy:
    """Read a copy's state from its directory and its manifest's header."""
    copy = Copy(namespace, id, Holding.VERIFIED, directory / "files")
    names: list[str] = []
    try:
        names = os.listdir(directory)
        with open(f"{directory}/manifest", "rb") as stream:
            header, digest = keyring.read_header(stream, namespace, id)
            arrived_ns = os.fstat(stream.fileno()).st_mtime_ns
        origin = header.origin
        copy = replace(
            copy,
            digest=digest,
            origin=origin,
            size_bytes=header.size_bytes,
            data_bytes=header.data_bytes,
            is_draft=bool(header.draft),
            taken_at=int(origin.taken_at.timestamp()) if origin and origin.taken_at else header.sealed_at,
            arrived_ns=arrived_ns,
        )
        with suppress(OSError):  # most have no such files, and a check finds any that are lost
            copy = replace(copy, inodes=inodes_of(f"{directory}/files")) if origin else copy
        if "damaged" in names:
            raise DamagedError((directory / "damaged").read_text(errors="replace") or "a check failed")
        if "files" not in names:
            raise DamagedError("the copy's files are missing")
    except (DamagedError, OSError) as error:
        copy = replace(copy, state=Holding.DAMAGED, message=str(error))
    return replace(copy, state=Holding.CACHED) if copy.is_draft or "cached" in names else copy
