"""Runs a recovery: it searches for copies, chooses among them, and writes the records."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from unpin.api.model import Json
from unpin.api.pool import WorkerPool
from unpin.core.cluster.objects import Kind
from unpin.core.cluster.revisions import find_revision
from unpin.kube.client import Kube
from unpin.kube.errors import KubeError
from unpin.recovery import install_key, records
from unpin.recovery.choice import Candidate, choose, count_signed, describe
from unpin.recovery.cluster import RecoveryError, Say, list_all
from unpin.recovery.search import Findings, RunInPod, search


@dataclass(frozen=True)
class Options:
    key: bytes | None = None  # None keeps the cluster's own
    namespace: str = ""  # "" is all
    endpoints: Sequence[str] = ()
    dry_run: bool = False
    partial: bool = False
    replace_key: bool = False


async def recover(kube: Kube, run_in_pod: RunInPod, options: Options, say: Say) -> bool:
    """Recover every actor that can be, and return whether every place was read and no write failed."""
    pools = [WorkerPool.model_validate(pool) for pool in await list_all(kube, Kind.POOL, options.namespace)]
    found = await search(kube, run_in_pod, pools, options.endpoints)
    for _, why in sorted(found.unread):
        say(f"Warning: {why}")
    choice = choose(await _choose_key(kube, found, options, say), found.copies)
    for namespace, skipped in sorted(choice.skipped):
        if options.namespace in ("", namespace):
            say(f"Skipped {skipped}")

    rebuilder = _Rebuilder(kube, options, say, found, pools)
    await rebuilder.read_records()
    for candidate in choice.newest:
        if options.namespace in ("", candidate.header.namespace):
            await rebuilder.consider(candidate)
    say(f"Actors {'to recover' if options.dry_run else 'recovered'}: {rebuilder.recovered}.")
    if rebuilder.recovered:
        say("Each is back at its snapshot. If it ran after that, its later state is lost.")
    return not rebuilder.failed and (options.partial or not found.unread)


async def _choose_key(kube: Kube, found: Findings, options: Options, say: Say) -> bytes:
    """Return the install key to go by. If one was given and differs from the cluster's, put it back first."""
    present = await install_key.present(kube)
    if options.key in (None, present):
        return present
    assert options.key is not None
    if not count_signed(options.key, found.copies):
        raise RecoveryError("that key has signed no snapshot that was found, so nothing was changed")
    if (count := count_signed(present, found.copies)) and not options.replace_key:
        raise RecoveryError(
            f"the cluster's present key has signed snapshots too ({count}), which could no longer be"
            " restored. Nothing was changed; --replace-key goes ahead"
        )
    if options.dry_run:
        say("Would put the install key back, and restart the agents.")
    else:
        await install_key.replace(kube, present, options.key, say)
    return options.key


class _Rebuilder:
    """Rebuilds the chosen actors one by one, and counts the outcomes."""

    def __init__(
        self, kube: Kube, options: Options, say: Say, found: Findings, pools: list[WorkerPool]
    ) -> None:
        self._kube, self._options, self._say = kube, options, say
        self._unread_namespaces = set() if options.partial else {namespace for namespace, _ in found.unread}
        self._pools = {(pool.metadata.namespace, pool.metadata.name): pool for pool in pools}
        self._actors: dict[tuple[str, str], Json] = {}
        self._snapshot_names: dict[tuple[str, str], str] = {}  # by namespace and snapshot id
        self.recovered = self.failed = 0

    async def read_records(self) -> None:
        for actor in await list_all(self._kube, Kind.ACTOR, self._options.namespace):
            self._actors[actor["metadata"]["namespace"], actor["metadata"]["name"]] = actor
        for snapshot in await list_all(self._kube, Kind.SNAPSHOT, self._options.namespace):
            address = snapshot["metadata"]["namespace"], snapshot.get("status", {}).get("id", "")
            self._snapshot_names[address] = snapshot["metadata"]["name"]

    async def consider(self, candidate: Candidate) -> None:
        """Recover one actor, or say why it is skipped."""
        header, origin = candidate.header, candidate.origin
        actor = f"actor {header.namespace}/{origin.actor}"
        if obstacle := self._obstacle(candidate):
            self._say(f"Skipped {actor}: {obstacle}")
            return
        pool = self._pools[header.namespace, origin.pool]
        own = pool.spec.durability.object_store
        try:
            if not self._options.dry_run:
                store = own if own in candidate.stores else next(iter(candidate.stores), None)
                await records.rebuild(self._kube, candidate, store)
        except (KubeError, RecoveryError) as error:
            self.failed += 1
            self._say(f"Failed {actor}: {error}")
            return
        self.recovered += 1
        taken = datetime.fromtimestamp(header.sealed_at, UTC)
        when = f" of {taken:%Y-%m-%dT%H:%M:%SZ}" if header.sealed_at else ""
        self._say(
            f"{'Would recover' if self._options.dry_run else 'Recovered'} {actor} from snapshot"
            f" {header.id}{when}, in {', '.join(sorted(set(map(describe, candidate.sources))))}"
        )
        if not find_revision(pool, origin.revision):
            self._say(f"Warning: {actor} resumes only once pool {origin.pool} has the template it ran with")

    def _obstacle(self, candidate: Candidate) -> str:
        """Return why this actor must be skipped, or "" if it can be recovered."""
        namespace, origin = candidate.header.namespace, candidate.origin
        actor = self._actors.get((namespace, origin.actor))
        if actor and not records.is_unfinished(actor, candidate):
            return "it exists"
        # Two Snapshots with one id would delete each other's copies.
        owner = self._snapshot_names.get((namespace, candidate.header.id))
        if owner and not (actor and records.is_own_snapshot(actor, owner)):
            return f"its snapshot belongs to the Snapshot {owner}"
        if (namespace, origin.pool) not in self._pools:
            return f"apply its pool {origin.pool} first"
        if self._unread_namespaces & {"", namespace}:
            return "a place that was not read may hold a newer snapshot; --partial goes ahead"
        return ""
