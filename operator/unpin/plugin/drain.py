"""Implements `drain` and `undrain`. They touch only unpin's pods, and leave the rest to `kubectl drain`."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus

from unpin.api import names
from unpin.api.actor import PausedActor
from unpin.api.model import Json
from unpin.api.pool import Drain, DrainPhase, WorkerPool
from unpin.client.waiting import NOT_ACTED_ON
from unpin.core.cluster.objects import Kind, Node, Pod, Role
from unpin.core.conditions import counted, listed, sized
from unpin.kube.paths import object_path
from unpin.plugin.cluster import FIELD_MANAGER, Cluster, deadline_in, none_if, parsed, wait_until
from unpin.plugin.copies import why_leaving
from unpin.plugin.errors import Failure, Refusal
from unpin.plugin.output import Progress, say, say_json

# A drain that is held for less than this may be only waiting for the next retry, or for a guard to start.
_HELD_SECONDS = 3.0


async def find_target(cluster: Cluster, target: str) -> Node | Pod:
    """Read the node or worker that an argument names. A bare name is a node, or else a worker."""
    kind, _, name = target.rpartition("/")
    if kind in ("node", "nodes", "no"):
        return await cluster.get(Node, name)
    if kind not in ("", "worker", "workers", "pod", "pods", "po"):
        raise Failure(f"cannot drain a {kind}: give NODE, node/NAME or worker/NAME")
    hidden = (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)
    if not kind and (node := await none_if(cluster.get(Node, name), *hidden)):
        return node
    pod = await none_if(cluster.get(Pod, name), *(() if kind else hidden))
    if pod is None:
        raise Failure(f"you can see no node {name}, and no such worker in namespace {cluster.namespace}")
    if pod.role is not Role.WORKER:
        raise Failure(f"pod {name} is not a worker of any pool")
    return pod


async def pods_on(cluster: Cluster, node: str) -> list[Pod]:
    return await cluster.list(Pod, "", labelSelector=names.ROLE_LABEL, fieldSelector=f"spec.nodeName={node}")


async def drain(cluster: Cluster, target: str, timeout: float, as_json: bool) -> None:
    found = await find_target(cluster, target)
    meter = _DrainMeter(_label(found))
    if isinstance(found, Node):
        await pods_on(cluster, found.metadata.name)  # a caller who could not follow it must not begin it
        if not found.cordoned:
            await cluster.patch(Kind.NODE, found.metadata.name, {"spec": {"unschedulable": True}})
        await wait_until(lambda progress: _drain_node(cluster, found, meter, progress), deadline_in(timeout))
    else:
        await cluster.patch(Kind.POD, found.metadata.name, _annotation("true"))
        await wait_until(
            lambda progress: _drain_worker(cluster, found, meter, progress), deadline_in(timeout)
        )
    _print_outcome(found, "drained", as_json)


async def undrain(cluster: Cluster, target: str, timeout: float, as_json: bool) -> None:
    found = await find_target(cluster, target)
    name = found.metadata.name
    if isinstance(found, Pod):
        if found.metadata.deleting:
            raise Failure(f"worker {name} is being deleted, and that cannot be undone")
        await cluster.patch(Kind.POD, name, _annotation(None))
    else:
        body = await cluster.read(Kind.NODE, name)
        if FIELD_MANAGER in (cordoners := _cordoners(body)):
            unchanged = {"resourceVersion": body["metadata"]["resourceVersion"]}
            body = await cluster.patch(
                Kind.NODE, name, {"metadata": unchanged, "spec": {"unschedulable": None}}
            )
        if (node := parsed(Node, body)).cordoned:
            who = f"someone else ({listed(cordoners)})" if cordoners else "there is no record of who"
            raise Failure(f"{who} cordoned {name}, so it stays. To lift that: kubectl uncordon {name}")
        if cause := why_leaving(node):
            raise Failure(f"node {name} is still leaving, as {cause}")

    async def look(progress: Progress) -> bool | None:
        drains = await _drains_of(cluster, found)
        progress.show(f"{_label(found)}: {listed({drain.phase for drain in drains}) or 'Serving'}")
        return None if drains else True

    await wait_until(look, deadline_in(timeout))
    _print_outcome(found, "undrained", as_json)


@dataclass
class _DrainMeter:
    """Shows how far a drain has come."""

    label: str
    most: tuple[int, ...] = (0, 0, 0)
    held_since: float | None = None

    def show(self, progress: Progress, drains: Sequence[Drain], otherwise: str) -> None:
        """Show what is left to move, or `otherwise` if nothing is. Raise if the drain is held."""
        if not (obstacle := next((drain.message for drain in drains if drain.message), "")):
            self.held_since = None
        elif self.held_since is None:
            self.held_since = time.monotonic()
        elif time.monotonic() > self.held_since + _HELD_SECONDS:
            raise Failure(f"{self.label} is held, and the drain stands until you undrain it. {obstacle}")
        actors, snapshots, size = left = (
            sum(drain.actors_left for drain in drains),
            sum(drain.snapshots_left for drain in drains),
            sum(drain.bytes_left for drain in drains),
        )
        self.most = tuple(map(max, self.most, left))
        shares = [1 - now / most for now, most in zip(left, self.most, strict=True) if most]
        text = f"{counted(actors, 'actor')} and {counted(snapshots, 'only copy')} ({sized(size)}) left"
        progress.show(f"{self.label}: {text if any(left) else otherwise}", sum(shares) / max(len(shares), 1))


async def _drain_node(cluster: Cluster, node: Node, meter: _DrainMeter, progress: Progress) -> bool | None:
    """Evict the node's guards and empty workers, and return True once the node is drained.

    The guard's eviction moves the actors, with no deadline. A worker's would set one, so only empty workers are
    evicted, for their pools to start them elsewhere.
    """
    name = node.metadata.name
    if not (await cluster.get(Node, name)).cordoned:
        raise Failure(f"node {name} has been uncordoned meanwhile")
    drains = await _drains_of(cluster, node)
    pods = [pod for pod in await pods_on(cluster, name) if pod.role in (Role.GUARD, Role.WORKER)]
    if not pods and all(drain.phase is DrainPhase.DRAINED for drain in drains):
        return True
    going = [pod for pod in pods if pod.role is Role.GUARD]
    if drains:  # the operator knows, and places nothing more here
        workers = [pod for pod in pods if pod.role is Role.WORKER and not pod.metadata.deleting]
        busy = {
            actor.status.run.worker_uid
            for namespace in {pod.metadata.namespace for pod in workers}
            for actor in await cluster.list(PausedActor, namespace)
            if actor.status.run
        }
        going += [pod for pod in workers if pod.metadata.uid not in busy]
    refusals = [await _evict(cluster, pod) for pod in going if not pod.metadata.deleting]
    awaited = f"waiting for {listed(pod.metadata.name for pod in pods) or 'the operator'}"
    meter.show(progress, drains, next(filter(None, refusals), awaited))
    return None


async def _drain_worker(cluster: Cluster, worker: Pod, meter: _DrainMeter, progress: Progress) -> bool | None:
    """Show the progress of a worker's drain, and return True once it is drained or gone."""
    now = await none_if(cluster.get(Pod, worker.metadata.name), HTTPStatus.NOT_FOUND)
    if now and not now.drain_requested:
        raise Failure(f"worker {worker.metadata.name} has been undrained meanwhile")
    drains = await _drains_of(cluster, worker)
    if now is None or any(drain.phase is DrainPhase.DRAINED for drain in drains):
        return True
    meter.show(progress, drains, NOT_ACTED_ON)
    return None


async def _drains_of(cluster: Cluster, target: Node | Pod) -> list[Drain]:
    name = target.metadata.name
    if isinstance(target, Pod):
        pool = await cluster.get(WorkerPool, target.pool.name)
        return [drain for drain in pool.status.drains if drain.worker == name]
    pools = await cluster.list(WorkerPool, "")
    return [
        drain for pool in pools for drain in pool.status.drains if drain.node == name and not drain.worker
    ]


async def _evict(cluster: Cluster, pod: Pod) -> str:
    """Evict a pod. Return why not, if a disruption budget refuses for now, and otherwise ""."""
    metadata = pod.metadata
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": metadata.name},
        "deleteOptions": {"preconditions": {"uid": metadata.uid}},
    }
    try:
        await cluster.call(
            "POST", f"{object_path(Kind.POD, metadata.namespace, metadata.name)}/eviction", eviction
        )
    except Refusal as refusal:
        if refusal.status == HTTPStatus.TOO_MANY_REQUESTS:
            return f"{metadata.name}: {refusal}"
        if refusal.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            raise
    return ""


def _cordoners(node: Json) -> list[str]:
    """Return who has cordoned the node, from the API server's record of who set the field.

    An annotation would outlive our cordon, and claim the next.
    """
    entries = node["metadata"].get("managedFields", ())
    return [
        e.get("manager", "") for e in entries if "f:unschedulable" in e.get("fieldsV1", {}).get("f:spec", {})
    ]


def _annotation(value: str | None) -> Json:
    return {"metadata": {"annotations": {names.DRAIN_ANNOTATION: value}}}


def _label(target: Node | Pod) -> str:
    return f"{'node' if isinstance(target, Node) else 'worker'}/{target.metadata.name}"


def _print_outcome(target: Node | Pod, outcome: str, as_json: bool) -> None:
    if as_json:
        say_json({"target": _label(target), "outcome": outcome})
    else:
        say(f"{_label(target)} {outcome}")
