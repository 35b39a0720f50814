"""Which snapshot each actor gets back. Only what the install key has signed is believed."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from io import BytesIO

from unpin.api.agent import Origin
from unpin.api.object_store import ObjectStore
from unpin.core.cluster.ids import number_of, run_id
from unpin.recovery.listing import Sighting
from unpin.recovery.survey import Source
from unpin.store import DamagedError
from unpin.store.manifest import Header, Keyring


@dataclass
class Candidate:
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
    skipped: list[tuple[str, str]] = field(default_factory=list)  # a namespace, and what with why


def shown(source: Source) -> str:
    return source.url if isinstance(source, ObjectStore) else f"node {source}"


def count_signed(key: bytes, sightings: Iterable[tuple[Source, Sighting]]) -> int:
    """How many snapshots this key has signed."""
    keyring, digests = Keyring([key]), set()
    for _, seen in sightings:
        try:
            digests.add(keyring.read_header(BytesIO(seen.first_lines), seen.namespace, seen.id)[1])
        except DamagedError:
            continue
    return len(digests)


def choose(key: bytes, sightings: Iterable[tuple[Source, Sighting]]) -> Choice:
    keyring, choice = Keyring([key]), Choice()
    actors: dict[tuple[str, str], dict[str, Candidate]] = defaultdict(dict)

    def skip(namespace: str, id: str, source: Source, why: str) -> None:
        choice.skipped.append((namespace, f"snapshot {namespace}/{id} in {shown(source)}: {why}"))

    for source, seen in sightings:
        try:
            header, digest = keyring.read_header(BytesIO(seen.first_lines), seen.namespace, seen.id)
        except DamagedError as error:
            skip(seen.namespace, seen.id, source, str(error))
            continue
        if seen.damaged or seen.filed_under not in ("", digest):
            skip(seen.namespace, seen.id, source, "the copy is damaged")
        elif not header.origin or header.id != run_id(header.origin.actor_uid, number_of(header.id)):
            # It may well have outlived its actor.
            skip(seen.namespace, seen.id, source, "it was a Snapshot that a user applied")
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
    """Nodes' clocks decide only between actors that had the same name, one after the other."""
    uid = max(candidates, key=lambda each: each.header.sealed_at).origin.actor_uid
    return max(
        (each for each in candidates if each.origin.actor_uid == uid),
        key=lambda each: (number_of(each.header.id), each.header.sealed_at),
    )
