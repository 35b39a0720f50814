"""Pauses every running actor without a change to its spec, so that a reinstall resumes it."""

from unpin.api import names
from unpin.api.model import Json
from unpin.core.cluster.objects import is_true
from unpin.core.conditions import listed
from unpin.uninstall.cluster import Cluster, Stopped, address, condition, title

# Tells this command's drains from a person's, so that only its own are ever cancelled.
_OWN_DRAIN_ANNOTATION = f"{names.GROUP}/uninstalling"


async def workers(cluster: Cluster) -> list[Json]:
    return await cluster.find("Pod", selector=f"{names.ROLE_LABEL}=worker,{names.POOL_LABEL}")


async def running(cluster: Cluster) -> list[Json]:
    """Return the actors that run. With no operator a status may be stale, so the worker has to exist too."""
    pods = {address(pod)[1:] for pod in await cluster.find("Pod", selector=names.ROLE_LABEL)}
    actors = await cluster.find("PausedActor")
    return [a for a in actors if (a["metadata"]["namespace"], a.get("status", {}).get("worker")) in pods]


async def forks_of_deleted_snapshots(cluster: Cluster) -> list[Json]:
    """Return the forks that do not run, and whose only state is in a deleted Snapshot.

    Nothing but unpin's finalizer keeps such a Snapshot.
    """
    snapshots = await cluster.find("Snapshot")
    deleted = {address(each)[1:] for each in snapshots if "deletionTimestamp" in each["metadata"]}

    def depends(actor: Json) -> bool:
        metadata, status = actor["metadata"], actor.get("status", {})
        origin = actor["spec"].get("fromSnapshot")
        stopped = not status.get("worker") and "deletionTimestamp" not in metadata
        return stopped and status.get("snapshot") == origin and (metadata["namespace"], origin) in deleted

    return list(filter(depends, await cluster.find("PausedActor")))


async def pause_all(cluster: Cluster) -> list[Json]:
    """Drain every worker, and return the actors that still run at the timeout."""

    async def drain_and_look() -> list[Json]:
        # Each time, since a pool may have started another worker.
        for pod in await workers(cluster):
            if not is_true(pod["metadata"].get("annotations", {}).get(names.DRAIN_ANNOTATION)):
                await cluster.annotate(
                    pod, "drain", {names.DRAIN_ANNOTATION: "true", _OWN_DRAIN_ANNOTATION: "true"}
                )
        return await running(cluster)

    for actor in await drain_and_look() if cluster.dry_run else ():
        cluster.announce(f"pause {title(actor)}")
    return await cluster.wait("the actors to be paused", drain_and_look)


async def cancel_drains(cluster: Cluster) -> None:
    """Cancel the drains of workers that this command began."""
    for pod in await workers(cluster):
        if _OWN_DRAIN_ANNOTATION in pod["metadata"].get("annotations", {}):
            await cluster.annotate(
                pod, "cancel the drain of", {names.DRAIN_ANNOTATION: None, _OWN_DRAIN_ANNOTATION: None}
            )


def not_paused(actors: list[Json], advice: str) -> Stopped:
    """Return the error that names the actors that still run, with a cause if one is known."""
    failures = (each for actor in actors if (each := condition(actor, "Paused")).get("message"))
    cause = next((f" {each['message'].rstrip('.')}." for each in failures), "")
    return Stopped(
        f"not paused: {listed(map(title, actors))}.{cause} {advice} "
        "With --force, they are killed, and lose all that came after their last snapshots."
    )
