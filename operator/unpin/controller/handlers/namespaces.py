"""Namespaces, which are only read. What is in one that is being deleted need not be saved."""

from typing import Any

import kopf


def register(registry: kopf.OperatorRegistry) -> None:
    @kopf.on.event("", "v1", "namespaces", registry=registry)
    async def namespace_changed(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
        memo.operator.reconciler.mirror.observe_namespace(event["object"], event["type"] == "DELETED")
