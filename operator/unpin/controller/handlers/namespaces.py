"""Notes which Namespaces are being deleted, since the actors in those need not be saved."""

from typing import Any, cast

import kopf

from unpin.api.model import Json
from unpin.controller.context import Context
from unpin.controller.handlers.registry import REGISTRY


@kopf.on.event("", "v1", "namespaces", registry=REGISTRY)
async def on_namespace_event(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
    context: Context = memo.context
    context.mirror.observe_namespace(cast(Json, event["object"]), deleted=event["type"] == "DELETED")
