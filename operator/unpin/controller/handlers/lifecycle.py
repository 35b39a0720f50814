"""Login, start-up, the liveness probe and shutdown."""

from typing import Any

import kopf

from unpin.controller.mirror import SELECTORS
from unpin.core.objects import Kind


def settings() -> kopf.OperatorSettings:
    chosen = kopf.OperatorSettings()
    chosen.posting.enabled = False  # Events come from decisions, not from log lines
    chosen.scanning.disabled = True  # it would need the right to list CRDs and namespaces
    chosen.networking.connect_timeout = 5
    chosen.networking.request_timeout = 60
    chosen.watching.chunk_size = 500
    chosen.watching.connect_timeout = 5
    chosen.watching.server_timeout = 600
    chosen.watching.client_timeout = 660
    chosen.watching.label_selectors["", "v1", "pods"] = SELECTORS[Kind.POD]
    return chosen


def register(registry: kopf.OperatorRegistry) -> None:
    @kopf.on.login(registry=registry)
    async def login(**arguments: Any) -> kopf.ConnectionInfo | None:
        return await kopf.login_via_async_client(**arguments)

    @kopf.on.startup(registry=registry, backoff=2)
    async def start(memo: kopf.Memo, **_: Any) -> None:
        await memo.operator.start()

    @kopf.on.probe(id="view", registry=registry, errors=kopf.ErrorsMode.PERMANENT)
    async def view_advances(memo: kopf.Memo, **_: Any) -> str:
        if trouble := memo.operator.trouble():
            raise kopf.PermanentError(trouble)
        return "advancing"

    @kopf.on.cleanup(registry=registry)
    async def stop(memo: kopf.Memo, **_: Any) -> None:
        await memo.operator.stop()
