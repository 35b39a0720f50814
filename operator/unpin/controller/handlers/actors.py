"""PausedActors. Their decisions are in `unpin.core.actor`."""

from typing import Any

import kopf

from unpin.api.names import GROUP, VERSION
from unpin.core.cluster.objects import Kind


def register(registry: kopf.OperatorRegistry) -> None:
    @kopf.on.event(GROUP, VERSION, "pausedactors", registry=registry)
    async def actor_changed(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
        memo.operator.hear(Kind.ACTOR, event)
