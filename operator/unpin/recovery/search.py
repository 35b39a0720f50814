"""Asks the agents' pods what the disks and the pools' object stores hold."""

import asyncio
import os
from base64 import b64decode
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from subprocess import PIPE

import msgspec

from unpin.api import names
from unpin.api.model import Json
from unpin.api.object_store import ObjectStore
from unpin.api.pool import WorkerPool
from unpin.kube.client import Kube
from unpin.kube.errors import KubeError
from unpin.objectstore.access import AccessRefused, resolve
from unpin.recovery.cluster import RecoveryError, agents, is_ready, list_all, node_of
from unpin.recovery.listing import FoundCopy, Listing

LISTING_SECONDS = 600
_AT_ONCE = 8

type Source = str | ObjectStore  # a node's name, or a store
type RunInPod = Callable[[str, Sequence[str], bytes], Awaitable[bytes]]
"""Runs `unpin list-manifests` in a pod, with these arguments and this input."""


@dataclass
class Findings:
    """The copies that were found, and the places that could not be read."""

    copies: list[tuple[Source, FoundCopy]] = field(default_factory=list)
    # Why a place could not be read, by the namespace whose snapshots it may hold; "" is any.
    unread: list[tuple[str, str]] = field(default_factory=list)


def through_kubectl(context: str | None) -> RunInPod:
    """Return a RunInPod that uses `kubectl exec`."""

    async def run_in_pod(pod: str, arguments: Sequence[str], given: bytes) -> bytes:
        flags = [f"--namespace={names.SYSTEM_NAMESPACE}", *([f"--context={context}"] if context else [])]
        command = ["exec", *flags, "--stdin", pod, "--container=agent", "--", "unpin", "list-manifests"]
        try:
            process = await asyncio.create_subprocess_exec(
                "kubectl", *command, *arguments, stdin=PIPE, stdout=PIPE, stderr=PIPE
            )
        except OSError as error:
            raise RecoveryError(f"cannot run kubectl: {os.strerror(error.errno or 0)}") from error
        try:
            output, errors = await asyncio.wait_for(process.communicate(given), LISTING_SECONDS)
        except TimeoutError:
            process.kill()
            raise RecoveryError(f"no answer in {LISTING_SECONDS} s") from None
        if process.returncode:
            raise RecoveryError(" ".join(errors.decode(errors="replace").split())[:500])
        return output

    return run_in_pod


async def search(
    kube: Kube, run_in_pod: RunInPod, pools: Sequence[WorkerPool], endpoints: Sequence[str]
) -> Findings:
    """List the copies on every agent's disk and in every pool's object store."""
    found, turns, pods = Findings(), asyncio.Semaphore(_AT_ONCE), await agents(kube)
    if not (ready := [pod for pod in pods if is_ready(pod)]):
        raise RecoveryError("no agent is ready: install unpin first")
    allowed = [*endpoints, *await _operators_endpoints(kube)]

    async def look(source: Source, pod: Json, arguments: Sequence[str] = (), given: bytes = b"") -> None:
        async with turns:
            output = await run_in_pod(pod["metadata"]["name"], arguments, given)
        found.copies += [(source, each) for each in msgspec.json.decode(output, type=Listing).copies]

    async def look_on_disk(pod: Json) -> None:
        try:
            if not is_ready(pod):
                raise RecoveryError("its agent is not ready")
            await look(node_of(pod), pod)
        except (RecoveryError, msgspec.DecodeError) as error:
            found.unread.append(("", f"the disk of node {node_of(pod)} was not read: {error}"))

    async def look_in_store(namespace: str, store: ObjectStore) -> None:
        # From a pod, since an endpoint may be inside the cluster.
        try:
            secret = await kube.get("Secret", namespace, store.secret_ref.name)
            data = {key: b64decode(value) for key, value in secret.get("data", {}).items()}
            access = resolve(store, data, allowed).model_dump_json().encode()
            await look(store, ready[0], ["--stored-for", namespace], access)
        except (KubeError, AccessRefused, RecoveryError, msgspec.DecodeError) as error:
            found.unread.append((namespace, f"{store.url} of namespace {namespace} was not read: {error}"))

    stores = {
        (pool.metadata.namespace, store) for pool in pools if (store := pool.spec.durability.object_store)
    }
    await asyncio.gather(*map(look_on_disk, pods), *(look_in_store(*store) for store in stores))
    return found


async def _operators_endpoints(kube: Kube) -> list[str]:
    """Return the object-store endpoints that the operator's Deployment allows, by flags or its environment."""
    selector, endpoints = "app.kubernetes.io/component=operator", []
    for pod in await list_all(kube, "Pod", names.SYSTEM_NAMESPACE, selector):
        for container in pod["spec"]["containers"]:
            for variable in container.get("env", ()):
                if variable["name"] == "UNPIN_OBJECT_STORE_ENDPOINTS":
                    endpoints += variable.get("value", "").split()
            command = (*container.get("command", ()), *container.get("args", ()))
            words = [part for word in command for part in word.split("=", 1)]
            endpoints += [value for flag, value in pairwise(words) if flag == "--object-store-endpoint"]
    return endpoints
