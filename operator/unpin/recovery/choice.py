"""Chooses the snapshot that each actor gets back. Only what the install key has signed is believed."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from io import BytesIO

from unpin.api.agent import Origin
from unpin.api.object_store import ObjectStore
from unpin.core.cluster.ids import is_run_of, number_of
from unpin.recovery.listing import FoundCopy
from unpin.recovery.search import Source
from unpin.store import DamagedError
from unpin.store.manifest import Header, Keyring


@dataclass
class Candidate:
    """A signed snapshot of an actor, with the places where it was found."""

    header: Header
    origin: Origin
    digest: str
    sources: list[Source] = field(default_factory=list)

    @property
    def stores(self) -> list[ObjectStore]:
        return [source for source in self.sources if isinstance(source, ObjectStore)]


@dataclass
class Choice:
    newest: list[Candidate] = field(default_factory=list)
    # Each is a namespace, and a line that says what was skipped and why.
    skipped: list[tuple[str, str]] = field(default_factory=list)


def describe(source: Source) -> str:
    return source.url if isinstance(source, ObjectStore) else f"node {source}"


def count_signed(key: bytes, copies: Iterable[tuple[Source, FoundCopy]]) -> int:
    """Count the snapshots that this key has signed."""
    keyring, digests = Keyring([key]), set()
    for _, copy in copies:
        try:
            digests.add(keyring.read_header(BytesIO(copy.first_lines), copy.namespace, copy.id)[1])
        except DamagedError:
            continue
    return len(digests)


def choose(key: bytes, copies: Iterable[tuple[Source, FoundCopy]]) -> Choice:
    """Pick each actor's newest snapshot among the copies, and say why each other copy is skipped."""
    keyring, choice = Keyring([key]), Choice()
    actors: dict[tuple[str, str], dict[str, Candidate]] = defaultdict(dict)

    def skip(namespace: str, id: str, source: Source, why: str) -> None:
        choice.skipped.append((namespace, f"snapshot {namespace}/{id} in {describe(source)}: {why}"))

    for source, copy in copies:
        try:
            header, digest = keyring.read_header(BytesIO(copy.first_lines), copy.namespace, copy.id)
        except DamagedError as error:
            skip(copy.namespace, copy.id, source, str(error))
            continue
        if copy.damaged or copy.filed_under not in ("", digest):
            skip(copy.namespace, copy.id, source, "the copy is damaged")
        elif not header.origin or not is_run_of(header.origin.actor_uid, header.id):
            # It may well have outlived its actor.
            skip(copy.namespace, copy.id, source, "it was a Snapshot that a user applied")
        else:
            known = actors[header.namespace, header.origin.actor]
            known.setdefault(digest, Candidate(header, header.origin, digest)).sources.append(source)

    for (namespace, actor), known in sorted(actors.items()):
        choice.newest.append(newest := _newest(list(known.values())))
        for older in known.values():
            for source in older.sources if older is not newest else ():
                skip(namespace, older.header.id, source, f"actor {actor} has a newer one")
    return choice


def _newest(candidates: list[Candidate]) -> Candidate:
    """Return the snapshot of the latest run of the latest actor with this name.

    Nodes' clocks decide only between actors that had the same name, one after the other.
    """
    uid = max(candidates, key=lambda each: each.header.sealed_at).origin.actor_uid
    return max(
        (each for each in candidates if each.origin.actor_uid == uid),
        key=lambda each: (number_of(each.header.id), each.header.sealed_at),
    )
