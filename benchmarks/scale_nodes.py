"""Stand-in Nodes: a scheduler and a kubelet that only write what real ones would, and start nothing."""

from contextlib import suppress
from datetime import UTC, datetime

from unpin.api import names
from unpin.kube.errors import Conflict, NotFound

IMAGE_ID = "docker.io/library/python@sha256:" + "5" * 64


async def changes(kube, kind, namespace):
    """Every change from now on, in all namespaces. The first item, None, says that none will be missed."""
    version = await kube.version(kind, namespace)
    yield None
    while True:
        async for event, body in kube.watch(kind, version, 3600):
            version = int(body["metadata"]["resourceVersion"])
            if event != "BOOKMARK":
                yield event, body


def _ready():
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now}]}


class StandInNodes:
    def __init__(self, kube, hosts):
        self._kube, self._hosts = kube, hosts
        self.guards = {}  # by node

    async def start(self, group):
        pods = changes(self._kube, "Pod", names.SYSTEM_NAMESPACE)
        await anext(pods)
        self.task = group.create_task(self._follow(pods))
        priority = {"metadata": {"name": names.GUARD_PRIORITY_CLASS}, "value": 0}
        await self._kube.create("PriorityClass", "", priority)
        for node in self._hosts:
            await self._kube.create("Node", "", {"metadata": {"name": node}, "status": _ready()})
            metadata = {"name": f"unpin-agent-{node}", "labels": {names.ROLE_LABEL: "agent"}}
            spec = {"nodeName": node, "containers": [{"name": "agent", "image": names.DEFAULT_IMAGE}]}
            await self._kube.create("Pod", names.SYSTEM_NAMESPACE, {"metadata": metadata, "spec": spec})

    async def _follow(self, pods):
        unused = list(self._hosts)  # a worker to each node
        async for event, pod in pods:
            metadata, node = pod["metadata"], pod["spec"].get("nodeName")
            if metadata["labels"][names.ROLE_LABEL] == "guard":
                if event != "DELETED":
                    self.guards[node] = metadata["name"]
                elif self.guards.get(node) == metadata["name"]:
                    del self.guards[node]
            if event == "ADDED" and not node:
                await self._bind(metadata, unused.pop())
            elif event != "DELETED" and node and "podIP" not in pod["status"]:
                with suppress(Conflict, NotFound):  # another event follows
                    await self._run(pod)

    async def _bind(self, metadata, node):
        binding = {"metadata": {"name": metadata["name"]}, "target": {"kind": "Node", "name": node}}
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/binding"
        await self._kube._call("POST", path, binding)

    async def _run(self, pod):
        metadata, container = pod["metadata"], pod["spec"]["containers"][0]
        running = {
            "name": container["name"],
            "image": container["image"],
            "imageID": IMAGE_ID,
            "containerID": f"containerd://{metadata['uid']}",
            "ready": True,
            "state": {"running": {}},
        }
        address = self._hosts[pod["spec"]["nodeName"]]
        status = (
            pod["status"] | _ready() | {"phase": "Running", "podIP": address, "containerStatuses": [running]}
        )
        await self._kube.replace_status(
            "Pod", metadata["namespace"], metadata["name"], pod | {"status": status}
        )
