"""Implements `pause`, `resume` and `fork`."""

import re
from collections.abc import Callable, Sequence

from unpin.api import names
from unpin.api.actor import PausedActor, WantedState
from unpin.api.model import Json
from unpin.api.reasons import Reason
from unpin.api.resource import Status
from unpin.api.snapshot import Snapshot
from unpin.client.remedies import is_current
from unpin.client.specs import inherited_from, to_retry
from unpin.client.waiting import CANNOT_FORK, CANNOT_RUN, NEEDS_A_PERSON, NOT_ACTED_ON, pause_has_failed
from unpin.core.cluster.objects import Kind
from unpin.kube.paths import object_path
from unpin.plugin.cluster import Cluster, deadline_in, parsed, wait_until
from unpin.plugin.errors import Failure
from unpin.plugin.output import Progress, say, say_json, warn


def explained(status: Status, condition: str) -> str:
    """Return a condition's reason and message as one line."""
    return f"{status.reason(condition)}: {status.message(condition)}".rstrip(": ")


async def pause(cluster: Cluster, actors: Sequence[str], timeout: float, wait: bool, as_json: bool) -> None:
    def has_failed_to_pause(actor: PausedActor) -> bool:
        return actor.status.reason("Paused") == Reason.CHECKPOINT_FAILED

    bodies = await _set_state(cluster, actors, WantedState.PAUSED, retry_if=has_failed_to_pause)
    await _wait_and_print(cluster, bodies, deadline_in(timeout), wait, as_json)


async def resume(
    cluster: Cluster,
    actors: Sequence[str],
    auto: bool,
    retry: bool,
    timeout: float,
    wait: bool,
    as_json: bool,
) -> None:
    state = WantedState.AUTO if auto else WantedState.RUNNING
    bodies = await _set_state(
        cluster, actors, state, retry_if=lambda actor: retry and actor.status.phase in NEEDS_A_PERSON
    )
    await _wait_and_print(cluster, bodies, deadline_in(timeout), wait, as_json)


async def fork(
    cluster: Cluster,
    origin: str,
    forks: Sequence[str],
    keep_as: str | None,
    state: str,
    timeout: float,
    as_json: bool,
) -> None:
    deadline = deadline_in(timeout)
    existing = origin.removeprefix("snapshot/") if origin.startswith("snapshot/") else None
    if existing and keep_as:
        raise Failure("--snapshot names a new snapshot, so the origin must be an actor")
    if existing:
        made_by = (await _wait_for_snapshot(cluster, existing, deadline)).status.origin
        if made_by is None:
            raise Failure(f"snapshot {existing} was adopted, and no actor can start from it")
        spec: Json = {"pool": made_by.pool}
    else:
        spec = inherited_from(await cluster.get(PausedActor, origin))
    spec, forks = spec | {"state": state}, list(dict.fromkeys(forks))
    for name in forks:  # a name that is taken must not cost a checkpoint
        await cluster.create(Kind.ACTOR, {"name": name}, spec, dry_run=True)

    snapshot = existing or await _make_snapshot(cluster, origin, keep_as, deadline)
    bodies: list[Json] = []
    try:
        for name in forks:
            bodies.append(await cluster.create(Kind.ACTOR, {"name": name}, spec | {"fromSnapshot": snapshot}))
    except Failure as failure:  # such as a quota that had room for each, but not for all
        made = ", ".join(forks[: len(bodies)]) or "none"
        raise Failure(f"{failure} (forks made: {made})") from None
    finally:
        if not (existing or keep_as):
            await _give_to_forks(cluster, snapshot, bodies)
    await _wait_and_print(cluster, bodies, deadline, wait=True, as_json=as_json)


async def _give_to_forks(cluster: Cluster, snapshot: str, forks: Sequence[Json]) -> None:
    """Make the forks own the snapshot, so that it goes with the last of them. With no forks, delete it now."""
    owner = {"apiVersion": names.API_VERSION, "kind": Kind.ACTOR}
    owners = [owner | {key: body["metadata"][key] for key in ("name", "uid")} for body in forks]
    try:
        if owners:
            await cluster.patch(Kind.SNAPSHOT, snapshot, {"metadata": {"ownerReferences": owners}})
        else:
            await cluster.call("DELETE", object_path(Kind.SNAPSHOT, cluster.namespace, snapshot))
    except Failure as failure:
        warn(f"warning: snapshot {snapshot} stays until it is deleted: {failure}")


async def _make_snapshot(cluster: Cluster, actor: str, keep_as: str | None, deadline: float) -> str:
    """Create a Snapshot of the actor, wait until it is ready, and return its name."""
    metadata = {"name": keep_as} if keep_as else {"generateName": f"{actor}-fork-"}
    name: str = (await cluster.create(Kind.SNAPSHOT, metadata, {"actor": actor}))["metadata"]["name"]
    try:
        await _wait_for_snapshot(cluster, name, deadline)
    except BaseException:  # or it would be taken later, for nobody
        await _give_to_forks(cluster, name, forks=())
        raise
    return name


async def _wait_for_snapshot(cluster: Cluster, name: str, deadline: float) -> Snapshot:
    async def look(progress: Progress) -> Snapshot | None:
        snapshot = await cluster.get(Snapshot, name)
        if snapshot.status.holds("Ready"):
            return snapshot
        text = f"snapshot {name}: {explained(snapshot.status, 'Ready') or NOT_ACTED_ON}"
        if snapshot.status.reason("Ready") in CANNOT_FORK:
            raise Failure(text)
        progress.show(text)
        return None

    return await wait_until(look, deadline, timed_out="timed out, and no fork was made")


async def _set_state(
    cluster: Cluster, actors: Sequence[str], state: WantedState, retry_if: Callable[[PausedActor], bool]
) -> list[Json]:
    """Set each actor's spec.state, and return the patched objects. `retry_if` picks those to retry too."""
    # All are read first, so that a mistyped name changes nothing.
    bodies = []
    for actor in [await cluster.get(PausedActor, name) for name in dict.fromkeys(actors)]:
        name = actor.metadata.name
        changes: Json = {"spec": {"state": state}}
        if retry_if(actor):
            # Under this precondition, since a retry would also roll back an actor that is lost meanwhile.
            changes["metadata"] = {"resourceVersion": str(actor.metadata.resource_version)}
            changes["spec"] |= to_retry(actor)
        bodies.append(await cluster.patch(Kind.ACTOR, name, changes))
        if actor.spec.revert_to and "revertTo" in changes["spec"]:
            warn(
                "warning: spec.revertTo was removed. Remove it from your manifest too, "
                f"or the next apply reverts {name} again."
            )
        if actor.spec.state is WantedState.AUTO and state is not WantedState.AUTO:
            warn(
                f"warning: the gateway no longer serves {name}; to undo that: kubectl unpin resume --auto {name}"
            )
    return bodies


async def _wait_and_print(
    cluster: Cluster, bodies: Sequence[Json], deadline: float, wait: bool, as_json: bool
) -> None:
    """Print each actor's outcome, after waiting for it if asked. One's failure does not hide the others."""
    results, failures = [], []
    for body in bodies:
        actor = parsed(PausedActor, body)
        outcome = f"set to {actor.spec.state}"
        if wait and actor.spec.state is not WantedState.AUTO:
            try:
                body, outcome = await _wait_for_state(cluster, actor, deadline)
            except Failure as failure:
                failures.append(str(failure))
                continue
        results.append(body)
        if not as_json:
            say(f"pausedactor/{actor.metadata.name} {outcome}")
    if as_json and results:
        say_json(results[0] if len(bodies) == 1 else {"apiVersion": "v1", "kind": "List", "items": results})
    for message in failures[:-1]:
        warn(f"error: {message}")
    if failures:
        raise Failure(failures[-1])


async def _wait_for_state(cluster: Cluster, asked: PausedActor, deadline: float) -> tuple[Json, str]:
    """Wait until the actor is in the state that was asked for, and return it with the outcome in words."""
    name, pausing = asked.metadata.name, asked.spec.state is WantedState.PAUSED

    async def look(progress: Progress) -> tuple[Json, str] | None:
        body = await cluster.read(Kind.ACTOR, name)
        actor = parsed(PausedActor, body)
        if actor.metadata.uid != asked.metadata.uid or actor.spec.state is not asked.spec.state:
            raise Failure(
                f"{name}: someone else has changed it meanwhile, and its state is {actor.spec.state}"
            )
        if not is_current(actor):
            progress.show(f"{name}: {NOT_ACTED_ON}")
            return None
        if outcome := _paused(actor) if pausing else _running(actor):
            return body, outcome
        text = explained(actor.status, "Ready")
        percent = re.search(r": (\d+)% of", text)
        progress.show(f"{name}: {text}", min(1, int(percent[1]) / 100) if percent else None)
        return None

    body, outcome = await wait_until(look, deadline)
    if (status := parsed(PausedActor, body).status).holds("RolledBack"):
        warn(f"warning: {name} has gone back to an older state: {status.message('RolledBack')}")
    return body, outcome


def _paused(actor: PausedActor) -> str:
    """Describe the outcome of a pause, or return "" while it is under way. Raise if it has failed."""
    name, status = actor.metadata.name, actor.status
    if status.holds("Paused"):
        return f"paused, in snapshot {status.snapshot}" if status.snapshot else "paused, with no state yet"
    if pause_has_failed(actor):
        raise Failure(f"{name}: {explained(status, 'Paused')}")
    if status.phase in NEEDS_A_PERSON:
        raise Failure(f"{name}: {explained(status, 'Ready')}")
    return ""


def _running(actor: PausedActor) -> str:
    """Describe the outcome of a resume, or return "" while it is under way. Raise if it cannot succeed."""
    name, status = actor.metadata.name, actor.status
    if status.holds("Ready"):
        return f"running in worker {status.worker} on node {status.node}"
    if status.phase in NEEDS_A_PERSON:
        raise Failure(f"{name}: {explained(status, 'Ready')} (resume --retry changes spec.retry)")
    if status.reason("Ready") in CANNOT_RUN:
        raise Failure(f"{name}: {explained(status, 'Ready')}")
    return ""
