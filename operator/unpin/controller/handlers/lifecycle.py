"""Kopf's settings, and the handlers for login, start-up, the liveness probe and shutdown."""

from typing import Any

import kopf

from unpin.controller.handlers.registry import REGISTRY
from unpin.controller.mirror import SELECTORS
from unpin.core.cluster.objects import Kind
from unpin.kube import config


class _NoDiffs(kopf.DiffBaseStorage):
    """Stores nothing. Otherwise Kopf would copy each event's whole object for a diff that no handler reads."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def settings() -> kopf.OperatorSettings:
    chosen = kopf.OperatorSettings()
    chosen.posting.enabled = False  # Events come from decisions, not from log lines
    chosen.scanning.disabled = True  # it would need the right to list CRDs and namespaces
    chosen.persistence.diffbase_storage = _NoDiffs()
    chosen.queueing.idle_timeout = 0.05  # each object's task keeps its last event for this long
    chosen.networking.connect_timeout = 5
    chosen.networking.request_timeout = 60
    chosen.watching.chunk_size = 500
    chosen.watching.connect_timeout = 5
    chosen.watching.server_timeout = 600
    chosen.watching.client_timeout = 660
    chosen.watching.label_selectors["", "v1", "pods"] = SELECTORS[Kind.POD]
    return chosen


async def credentials() -> kopf.ConnectionInfo:
    """Return the credentials that the operator writes with, for Kopf's watches.

    Kopf's own login would put a pod's service account before KUBECONFIG.
    """
    found = await config.load(None)
    scheme, _, token = (await found.get_api_key_with_prefix("BearerToken") or "").rpartition(" ")
    return kopf.ConnectionInfo(
        server=str(found.host),
        ca_path=found.ssl_ca_cert,
        insecure=not found.verify_ssl,
        scheme=scheme or None,
        token=token or None,
        certificate_path=found.cert_file,
        private_key_path=found.key_file,
        proxy_url=found.proxy,
    )


@kopf.on.login(registry=REGISTRY)
async def login(**_: Any) -> kopf.ConnectionInfo:
    return await credentials()


@kopf.on.startup(registry=REGISTRY, backoff=2)
async def start(memo: kopf.Memo, **_: Any) -> None:
    await memo.operator.start()


@kopf.on.probe(id="view", registry=REGISTRY, errors=kopf.ErrorsMode.PERMANENT)
async def view_advances(memo: kopf.Memo, **_: Any) -> str:
    if reason := memo.operator.reason_to_restart():
        raise kopf.PermanentError(reason)
    return "advancing"


@kopf.on.cleanup(registry=REGISTRY)
async def stop(memo: kopf.Memo, **_: Any) -> None:
    await memo.operator.stop()
