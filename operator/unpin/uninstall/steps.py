"""Runs the steps of an uninstall in order. Each looks at what is there, so a second run finishes the first."""

from collections.abc import Iterable
from functools import partial

from unpin.api import names
from unpin.api.model import Json
from unpin.core.conditions import listed
from unpin.kube.paths import RESOURCES
from unpin.uninstall import actors, disks
from unpin.uninstall.cluster import Cluster, Stopped, crd_name, is_ready, title

CUSTOM_KINDS = ("PausedActor", "Snapshot", "WorkerPool")
# An APIService with nothing behind it would keep every namespace in the cluster from being deleted.
CONTROL_KINDS = ("APIService", "Deployment")
SUPPORT_KINDS = (
    "CustomResourceDefinition",  # of other groups than unpin's own: they hold nothing that lasts
    "ValidatingAdmissionPolicyBinding",
    "ValidatingAdmissionPolicy",
    "Service",
    "NetworkPolicy",
    "PodDisruptionBudget",
    "ConfigMap",
    "RoleBinding",
    "Role",
    "ClusterRoleBinding",
    "ClusterRole",
    "ServiceAccount",
    "PriorityClass",
    "ResourceQuota",
)

_HOME = names.SYSTEM_NAMESPACE
# A tenant may well put the same label on objects of their own, so only these are searched.
_NAMESPACES = (_HOME, "kube-system")
_PART_OF = "app.kubernetes.io/part-of=unpin"
_OWN_PODS = "app.kubernetes.io/name=unpin"
_REINSTALL = "Install unpin again, and then run this command again."


async def keep_snapshots(cluster: Cluster, force: bool) -> None:
    """Remove unpin, but leave the CRDs, their objects, the nodes' data, and the namespace with the install key."""
    if not force and (forks := await actors.forks_of_deleted_snapshots(cluster)):
        raise Stopped(
            f"would lose the state of {listed(map(title, forks))}, which is in a deleted Snapshot. "
            "Resume and pause each once, or delete it. With --force, that state is lost."
        )
    await _pause_actors(cluster, force)
    await _stop_operator_and_gateway(cluster)
    # A worker that was made at the last moment may have taken an actor.
    if not (force or cluster.dry_run) and (late := await actors.running(cluster)):
        raise actors.not_paused(late, _REINSTALL)
    await _clear_nodes(cluster)
    await _remove_support(cluster)


async def purge(cluster: Cluster, force: bool, image: str | None) -> None:
    """Remove unpin with all its actors, snapshots and data."""
    not_ready = [node for node in await disks.linux_nodes(cluster) if not is_ready(node)]
    if not_ready and not force:
        raise Stopped(
            f"not ready: {listed(map(title, not_ready))}. Bring them back or delete them. "
            f"With --force, their {disks.DATA} is left as it is."
        )
    agents = await _installed(cluster, ["DaemonSet"])
    images = (each["spec"]["template"]["spec"]["containers"][0]["image"] for each in agents)
    image = image or next(images, names.DEFAULT_IMAGE)  # the agents' is on every node already

    await _delete_custom_objects(cluster, force)
    await _stop_operator_and_gateway(cluster)
    await _clear_nodes(cluster)
    await disks.wipe(cluster, image)
    await _remove_support(cluster)

    async def last() -> list[Json]:
        crds = [await cluster.named("CustomResourceDefinition", "", crd_name(kind)) for kind in CUSTOM_KINDS]
        return [crd for found in crds for crd in found] + await cluster.named("Namespace", "", _HOME)

    await cluster.delete(await last())
    await cluster.wait_or_stop("the CRDs and the namespace to go", last)
    for node in not_ready:
        cluster.say(f"left {disks.DATA} on {title(node)}")


async def _installed(cluster: Cluster, kinds: Iterable[str]) -> list[Json]:
    scopes = ((kind, ns) for kind in kinds for ns in (_NAMESPACES if RESOURCES[kind].namespaced else ("",)))
    return [body for kind, namespace in scopes for body in await cluster.find(kind, namespace, _PART_OF)]


async def _remove_support(cluster: Cluster) -> None:
    async def support() -> list[Json]:
        found = await _installed(cluster, SUPPORT_KINDS)
        return [body for body in found if body.get("spec", {}).get("group") != names.GROUP]

    await cluster.delete(await support())
    await cluster.wait_or_stop("the rest to go", support)


async def _has_operator(cluster: Cluster) -> bool:
    return any(
        each["spec"]["replicas"] for each in await cluster.named("Deployment", _HOME, "unpin-operator")
    )


async def _pause_actors(cluster: Cluster, force: bool) -> None:
    if await _has_operator(cluster):
        left, advice = await actors.pause_all(cluster), "Nothing was removed."
    else:
        left, advice = await actors.running(cluster), f"There is no operator to pause them. {_REINSTALL}"
    if left and not force:
        await actors.cancel_drains(cluster)
        raise actors.not_paused(left, advice)
    for actor in left:
        cluster.announce(f"kill {title(actor)}")


async def _delete_custom_objects(cluster: Cluster, force: bool) -> None:
    async def stored() -> list[Json]:
        return [each for each in await cluster.find("Snapshot") if each.get("status", {}).get("objectStore")]

    # Only the operator and its agents can delete from an object store, and only a Snapshot says what is there.
    has_operator = await _has_operator(cluster)
    left = [] if has_operator else await stored()
    if force or not left:
        for kind in CUSTOM_KINDS:
            await cluster.delete(await cluster.find(kind))
    if has_operator:
        left = await cluster.wait("the object stores to be emptied", stored)
    if left and not force:
        advice = "Their status says why." if has_operator else _REINSTALL
        raise Stopped(
            f"still in an object store: {listed(map(title, left))}. {advice} With --force, they are left there."
        )
    for snapshot in left:
        cluster.say(f"left {title(snapshot)} in {snapshot['status']['objectStore']['url']}")


async def _stop_operator_and_gateway(cluster: Cluster) -> None:
    """Delete the Deployments, and wait for their pods to go.

    Until then, the operator would put back whatever is removed.
    """
    await cluster.delete(await _installed(cluster, CONTROL_KINDS))
    selector = f"{_OWN_PODS},{names.ROLE_LABEL} notin (agent,guard)"
    await cluster.wait_for_pods_to_go("the operator to stop", partial(cluster.find, "Pod", _HOME, selector))


async def _clear_nodes(cluster: Cluster) -> None:
    """Remove unpin's finalizers, then the workers and guards, and then the agents."""
    for kind in CUSTOM_KINDS:
        await cluster.remove_finalizers(await cluster.find(kind))

    async def pods() -> list[Json]:
        guards = await cluster.find("Pod", _HOME, f"{names.ROLE_LABEL}=guard")
        return guards + await actors.workers(cluster)

    await cluster.remove_finalizers(await pods())
    await cluster.delete(await pods(), grace=1)  # neither kind need end on SIGTERM
    for name in (names.GUARD_OWNER, names.LEFTOVERS):
        await cluster.delete(await cluster.named("ConfigMap", _HOME, name))
    await cluster.wait_for_pods_to_go("the workers and guards to go", pods)
    await cluster.delete(await _installed(cluster, ["DaemonSet"]))
    await cluster.wait_for_pods_to_go("the agents to stop", partial(cluster.find, "Pod", _HOME, _OWN_PODS))
