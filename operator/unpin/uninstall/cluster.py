"""Makes the reads, writes and waits of an uninstall. Every write can be repeated, and a dry run makes none."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from unpin.api import names
from unpin.api.model import Json
from unpin.core.conditions import listed
from unpin.kube.client import Kube
from unpin.kube.errors import Conflict, NotFound
from unpin.kube.paths import RESOURCES

_POLL_SECONDS = 0.3


class Stopped(Exception):
    """The uninstall cannot go on. The text says why, and what a person can do."""


def address(body: Json) -> tuple[str, str, str]:
    """Return an object's kind, namespace and name."""
    return body["kind"], body["metadata"].get("namespace", ""), body["metadata"]["name"]


def title(body: Json) -> str:
    """Return an object's kind and name as they are printed."""
    kind, namespace, name = address(body)
    return f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"


def condition(body: Json, type_: str) -> Json:
    return next((each for each in body.get("status", {}).get("conditions", ()) if each["type"] == type_), {})


def is_ready(node: Json) -> bool:
    return condition(node, "Ready").get("status") == "True"


def crd_name(kind: str) -> str:
    return f"{RESOURCES[kind].plural}.{names.GROUP}"


@dataclass(frozen=True)
class Cluster:
    kube: Kube
    dry_run: bool
    timeout: float
    say: Callable[[str], None]

    async def named(self, kind: str, namespace: str, name: str) -> list[Json]:
        """Return a list of the one object, or an empty list if it does not exist."""
        try:
            return [await self.kube.get(kind, namespace, name)]
        except NotFound:
            return []

    async def find(self, kind: str, namespace: str = "", selector: str = "") -> list[Json]:
        """List objects. One of unpin's kinds whose CRD is gone has none."""
        custom = RESOURCES[kind].api_version == names.API_VERSION
        if custom and not await self.named("CustomResourceDefinition", "", crd_name(kind)):
            return []
        return [item async for items, _ in self.kube.pages(kind, namespace, selector) for item in items]

    def announce(self, action: str) -> bool:
        """Print an action, and return whether to carry it out, which a dry run does not."""
        self.say(f"would {action}" if self.dry_run else action)
        return not self.dry_run

    async def delete(self, bodies: Iterable[Json], grace: int | None = None) -> None:
        for body in bodies:
            if self.announce(f"delete {title(body)}"):
                with suppress(NotFound, Conflict):
                    await self.kube.delete(*address(body), uid=body["metadata"]["uid"], grace=grace)

    async def annotate(self, body: Json, action: str, annotations: Json) -> None:
        if self.announce(f"{action} {title(body)}"):
            with suppress(NotFound):
                await self.kube.patch(*address(body), {"metadata": {"annotations": annotations}})

    async def remove_finalizers(self, bodies: Iterable[Json]) -> None:
        """Remove unpin's finalizer, and nobody else's."""
        for body in bodies:
            if names.FINALIZER in body["metadata"].get("finalizers", ()) and self.announce(
                f"remove the finalizer of {title(body)}"
            ):
                with suppress(NotFound):
                    await self._remove_finalizer(body)

    async def _remove_finalizer(self, body: Json) -> None:
        while True:
            metadata = body["metadata"]
            others = [each for each in metadata.get("finalizers", ()) if each != names.FINALIZER]
            patch = {"metadata": {"finalizers": others, "resourceVersion": metadata["resourceVersion"]}}
            with suppress(Conflict):
                await self.kube.patch(*address(body), patch)
                return
            body = await self.kube.get(*address(body))

    async def wait(self, what: str, look: Callable[[], Awaitable[list[Json]]]) -> list[Json]:
        """Wait until `look` finds nothing, and return what it still finds at the timeout."""
        deadline = time.monotonic() + self.timeout
        if self.dry_run or not await look():
            return []
        self.say(f"wait for {what}")
        while (left := await look()) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        return left

    async def wait_or_stop(self, what: str, look: Callable[[], Awaitable[list[Json]]]) -> None:
        """Wait until `look` finds nothing, and stop the uninstall at the timeout."""
        if left := await self.wait(what, look):
            raise Stopped(
                f"waited {self.timeout:g} s for {what}, and still found {listed(map(title, left))}. "
                "Run the command again to go on."
            )

    async def wait_for_pods_to_go(self, what: str, look: Callable[[], Awaitable[list[Json]]]) -> None:
        """Wait for terminating pods to go. Those that no kubelet could confirm are deleted outright."""

        async def left() -> list[Json]:
            ready = {node["metadata"]["name"] for node in await self.find("Node") if is_ready(node)}
            pods = await look()
            on_unready_nodes = [pod for pod in pods if pod["spec"].get("nodeName") not in ready]
            await self.delete(
                (p for p in on_unready_nodes if p["metadata"].get("deletionGracePeriodSeconds")), grace=0
            )
            return pods

        await self.wait_or_stop(what, left)
