"""Reads from the cluster what several steps of a recovery need."""

from collections.abc import Callable

from unpin.api import names
from unpin.api.model import Json
from unpin.kube.client import Kube

type Say = Callable[[str], None]


class RecoveryError(Exception):
    """A step of the recovery failed. The text is one line that names the cause."""


async def list_all(kube: Kube, kind: str, namespace: str = "", selector: str = "") -> list[Json]:
    return [item async for page, _ in kube.pages(kind, namespace, selector) for item in page]


async def agents(kube: Kube) -> list[Json]:
    return await list_all(kube, "Pod", names.SYSTEM_NAMESPACE, f"{names.ROLE_LABEL}=agent")


def node_of(pod: Json) -> str:
    return str(pod["spec"].get("nodeName", ""))


def is_ready(pod: Json) -> bool:
    conditions = pod.get("status", {}).get("conditions", ())
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]
