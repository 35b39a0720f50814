"""WorkerPools. Their decisions are in `unpin.core.pool`."""

from typing import Any

import kopf

from unpin.api.names import GROUP, VERSION
from unpin.core.cluster.objects import Kind


def register(registry: kopf.OperatorRegistry) -> None:
    @kopf.on.event(GROUP, VERSION, "workerpools", registry=registry)
    async def pool_changed(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
        memo.operator.hear(Kind.POOL, event)
