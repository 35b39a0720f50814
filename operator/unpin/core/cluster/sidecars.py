"""The ports of a worker that stay open to all when only the gateway may call its actors."""

from collections.abc import Iterator

from unpin.api.model import Json
from unpin.core.cluster.revisions import PROBES


def _declared(container: Json) -> set[int]:
    return {port["containerPort"] for port in container.get("ports") or ()}


def _probed(container: Json) -> Iterator[int]:
    for probe in filter(None, map(container.get, PROBES)):
        for action in filter(None, map(probe.get, ("httpGet", "tcpSocket", "grpc"))):
            if isinstance(port := action.get("port"), int):  # a named one is declared
                yield port


def sidecar_ports(spec: Json, actor: str) -> tuple[int, ...]:
    """The ports that a pod's other containers declare or are probed at, but none that the container `actor` has.

    `spec` is the pod's own, so that sidecars which a webhook has added count too.
    """
    lasting = [each for each in spec.get("initContainers") or () if each.get("restartPolicy") == "Always"]
    theirs, own = set[int](), set[int]()
    for container in (*spec["containers"], *lasting):
        (own if container["name"] == actor else theirs).update(_declared(container), _probed(container))
    return tuple(sorted(theirs - own))
