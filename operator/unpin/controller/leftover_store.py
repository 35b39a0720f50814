"""Keeps the leader's leftovers in a ConfigMap, for the next leader."""

import zlib
from base64 import b64decode, b64encode

import structlog

from unpin.api import names
from unpin.api.leftovers import Leftover, LeftoverRecord
from unpin.api.model import Json
from unpin.core.cluster.view import View
from unpin.core.manifests import NO_BACKUP
from unpin.kube.client import Kube
from unpin.kube.errors import NotFound

log = structlog.get_logger(__name__)

_FILE = "leftovers.json.zz"
_MOST_BYTES = 900_000


class LeftoverStore:
    def __init__(self, kube: Kube, view: View) -> None:
        self._kube, self._view = kube, view
        self._saved: tuple[Leftover, ...] = ()

    async def load(self) -> tuple[Leftover, ...]:
        self._saved = ()
        if (found := await self._find()) and (encoded := found.get("binaryData", {}).get(_FILE)):
            try:
                record = LeftoverRecord.model_validate_json(zlib.decompress(b64decode(encoded)))
            except (ValueError, zlib.error) as error:
                log.warning("unreadable object", object=f"ConfigMap/{names.LEFTOVERS}", cause=str(error))
            else:
                self._saved = record.leftovers if record.uid == found["metadata"]["uid"] else ()
        return self._saved

    async def save(self) -> None:
        if (leftovers := tuple(self._view.leftovers.values())) == self._saved:
            return
        found = await self._find() or await self._kube.create(
            "ConfigMap", names.SYSTEM_NAMESPACE, {"metadata": {"name": names.LEFTOVERS, "labels": NO_BACKUP}}
        )
        record = LeftoverRecord(uid=found["metadata"]["uid"], leftovers=leftovers)
        while len(packed := zlib.compress(record.model_dump_json(exclude_none=True).encode())) > _MOST_BYTES:
            record = record.but(leftovers=record.leftovers[len(record.leftovers) // 4 :])
        body = found | {"binaryData": {_FILE: b64encode(packed).decode()}}
        await self._kube.replace("ConfigMap", names.SYSTEM_NAMESPACE, names.LEFTOVERS, body)
        self._saved = leftovers

    async def _find(self) -> Json | None:
        try:
            return await self._kube.get("ConfigMap", names.SYSTEM_NAMESPACE, names.LEFTOVERS)
        except NotFound:
            return None
