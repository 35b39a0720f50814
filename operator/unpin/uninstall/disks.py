"""Empties the data directory of every node, with a pod of its own, so that it needs no agent."""

from contextlib import suppress
from pathlib import PurePosixPath

from unpin.api import names
from unpin.api.model import Json
from unpin.kube.errors import Conflict
from unpin.uninstall.cluster import Cluster, Stopped, is_ready

DATA = PurePosixPath("/var/lib/unpin")
_HOME = names.SYSTEM_NAMESPACE
_LABELS = {"app.kubernetes.io/name": "unpin-purge"}
_SELECTOR = ",".join(f"{key}={value}" for key, value in _LABELS.items())


async def linux_nodes(cluster: Cluster) -> list[Json]:
    return await cluster.find("Node", selector="kubernetes.io/os=linux")


async def wipe(cluster: Cluster, image: str) -> None:
    """Run a pod on each ready node that empties its data directory, and wait for them all."""

    async def pods() -> list[Json]:
        return await cluster.find("Pod", _HOME, _SELECTOR)

    async def unfinished() -> list[Json]:
        found = await pods()
        for pod in found:
            if pod["status"]["phase"] == "Failed":
                raise Stopped(f"cannot empty {DATA} on node {pod['spec']['nodeName']}: {_failure(pod)}")
        return [pod for pod in found if pod["status"]["phase"] != "Succeeded"]

    await cluster.delete(await pods(), grace=0)  # of an earlier try
    nodes = [node["metadata"]["name"] for node in await linux_nodes(cluster) if is_ready(node)]
    for node in nodes:
        if cluster.announce(f"empty {DATA} on node {node}, except for import/"):
            await _provide_namespace(cluster)
            await cluster.kube.create("Pod", _HOME, _pod(node, image))
    await cluster.wait_or_stop("the nodes' data to be deleted", unfinished)
    if not cluster.dry_run:
        await cluster.delete(await pods(), grace=0)


async def _provide_namespace(cluster: Cluster) -> None:
    """Make unpin's namespace if it is missing. Someone may have deleted it by hand, and left the data."""

    async def terminating() -> list[Json]:
        found = await cluster.named("Namespace", "", _HOME)
        return [namespace for namespace in found if "deletionTimestamp" in namespace["metadata"]]

    await cluster.wait_or_stop("the old namespace to go", terminating)
    labels = {"pod-security.kubernetes.io/enforce": "privileged"}
    with suppress(Conflict):
        await cluster.kube.create("Namespace", "", {"metadata": {"name": _HOME, "labels": labels}})
    with suppress(Conflict):  # in a new namespace, no pod is admitted until a controller has made it
        await cluster.kube.create("ServiceAccount", _HOME, {"metadata": {"name": "default"}})


def _failure(pod: Json) -> str:
    states = (each["state"].get("terminated", {}) for each in pod["status"].get("containerStatuses", ()))
    return str(next(states, pod["status"]).get("message", "its pod failed")).strip()


def _pod(node: str, image: str) -> Json:
    # What is under import/ was put there by other runtimes, and is theirs.
    children = ["find", str(DATA), "-mindepth", "1", "-maxdepth", "1", "!", "-name", "import"]
    container = {
        "name": "purge",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": [*children, "-exec", "rm", "-rf", "--one-file-system", "--", "{}", "+"],
        "securityContext": {"privileged": True, "runAsUser": 0},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "data", "mountPath": str(DATA)}],
    }
    spec = {
        "nodeName": node,
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
        "volumes": [{"name": "data", "hostPath": {"path": str(DATA), "type": "DirectoryOrCreate"}}],
    }
    return {"metadata": {"generateName": "unpin-purge-", "labels": _LABELS}, "spec": spec}
