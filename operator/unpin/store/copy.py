"""What the store says about one copy."""

from dataclasses import dataclass
from pathlib import Path

from unpin.api.agent import CopyReport, Holding, Origin


@dataclass(frozen=True, slots=True)
class Copy:
    namespace: str
    id: str
    state: Holding  # VERIFIED, DAMAGED or CACHED
    path: Path  # a directory with exactly the snapshot's files; nothing may write to it
    digest: str = ""  # empty if the manifest cannot be read
    size_bytes: int = 0
    origin: Origin | None = None  # None for adopted files, which are never restored
    message: str = ""  # what is damaged
    data_bytes: int = 0  # in pages that are not zero: about what it takes on disk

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
