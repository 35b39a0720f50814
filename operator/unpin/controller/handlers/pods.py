"""Workers, guards and agents. The API server sends no other pod."""

from typing import Any

import kopf

from unpin.core.cluster.objects import Kind


def register(registry: kopf.OperatorRegistry) -> None:
    @kopf.on.event("", "v1", "pods", registry=registry)
    async def pod_changed(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
        memo.operator.hear(Kind.POD, event)
