"""Nodes, which are only read. Their decisions are in `unpin.core.node`."""

from typing import Any

import kopf

from unpin.core.cluster.objects import Kind


def register(registry: kopf.OperatorRegistry) -> None:
    @kopf.on.event("", "v1", "nodes", registry=registry)
    async def node_changed(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
        memo.operator.hear(Kind.NODE, event)
