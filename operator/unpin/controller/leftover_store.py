"""Keeps the leader's leftovers in a ConfigMap, for the next leader."""

import asyncio
import zlib
from base64 import b64decode, b64encode

import structlog

from unpin.api import names
from unpin.api.leftovers import Leftover, LeftoverRecord
from unpin.controller.install import find_own
from unpin.core.cluster.view import View
from unpin.core.manifests import NO_BACKUP
from unpin.kube.client import Kube

log = structlog.get_logger(__name__)

_FILE = "leftovers.json.zz"
_MOST_BYTES = 900_000


class LeftoverStore:
    def __init__(self, kube: Kube, view: View) -> None:
        self._kube, self._view = kube, view
        self._saved: tuple[Leftover, ...] = ()
        self._saving = asyncio.Lock()

    async def load(self) -> tuple[Leftover, ...]:
        """Return the saved leftovers. A record that was copied from another ConfigMap counts as empty."""
        self._saved = ()
        found = await find_own(self._kube, "ConfigMap", names.LEFTOVERS)
        if found and (encoded := found.get("binaryData", {}).get(_FILE)):
            try:
                record = LeftoverRecord.model_validate_json(zlib.decompress(b64decode(encoded)))
            except (ValueError, zlib.error) as error:
                log.warning("unreadable object", object=f"ConfigMap/{names.LEFTOVERS}", cause=str(error))
            else:
                self._saved = record.leftovers if record.uid == found["metadata"]["uid"] else ()
        return self._saved

    async def save(self) -> None:
        """Write the view's leftovers if they have changed. If they do not all fit, leave out the first ones."""
        async with self._saving:  # those who wait here are all served by the next write
            await self._save()

    async def _save(self) -> None:
        if (leftovers := tuple(self._view.leftovers.values())) == self._saved:
            return
        found = await find_own(self._kube, "ConfigMap", names.LEFTOVERS) or await self._kube.create(
            "ConfigMap", names.SYSTEM_NAMESPACE, {"metadata": {"name": names.LEFTOVERS, "labels": NO_BACKUP}}
        )
        record = LeftoverRecord(uid=found["metadata"]["uid"], leftovers=leftovers)
        while len(packed := zlib.compress(record.model_dump_json(exclude_none=True).encode())) > _MOST_BYTES:
            record = record.but(leftovers=record.leftovers[len(record.leftovers) // 4 :])
        body = found | {"binaryData": {_FILE: b64encode(packed).decode()}}
        await self._kube.replace("ConfigMap", names.SYSTEM_NAMESPACE, names.LEFTOVERS, body)
        self._saved = leftovers
