"""Provides what the operator needs: its namespace, certificates, the guards' owner and the idle program."""

import hashlib
import ssl
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import structlog

from unpin import pki
from unpin.api import names
from unpin.api.model import Json
from unpin.api.object_store import ObjectStore, StoreAccess
from unpin.api.pool import WorkerPool
from unpin.core import manifests
from unpin.kube.client import Kube
from unpin.kube.errors import Conflict, NotFound, Rejected
from unpin.objectstore.access import AccessRefused, resolve
from unpin.pki.certificates import from_pem
from unpin.pki.secrets import CERTIFICATE, INSTALL_KEY

log = structlog.get_logger(__name__)

_HOME = names.SYSTEM_NAMESPACE


async def find_own(kube: Kube, kind: str, name: str) -> Json | None:
    """Read an object in unpin's own namespace, or return None if there is none."""
    try:
        return await kube.get(kind, _HOME, name)
    except NotFound:
        return None


class Installation:
    """Creates and reads the Secrets and ConfigMaps that the reconciles rely on."""

    def __init__(self, kube: Kube, idle_program: Path, store_endpoints: Sequence[str]) -> None:
        self._kube = kube
        self._store_endpoints = store_endpoints
        self._idle_path = idle_program
        program = self._idle_program = idle_program.read_bytes() if idle_program.exists() else None
        self.idle_digest = hashlib.sha256(program).hexdigest()[:32] if program else ""
        self.install_key = b""
        self._tls: ssl.SSLContext | None = None
        self.expiries: dict[str, float] = {}  # of the certificate in each Secret

    async def prepare(self) -> None:
        """On the very first start, create the namespace and a free Lease. There is no leader to wait out."""
        if await find_own(self._kube, "Secret", pki.AUTHORITY_SECRET):
            return
        # In a cluster the namespace exists, and the operator has no right to make one.
        with suppress(Conflict, Rejected):
            await self._kube.create("Namespace", "", {"metadata": {"name": _HOME}})
        with suppress(Conflict):
            await self._kube.create("Lease", _HOME, {"metadata": {"name": names.LEASE}, "spec": {}})

    async def renew_certificates(self) -> None:
        """Issue the certificates that are missing or due, and load the operator's own."""
        secrets = {name: await find_own(self._kube, "Secret", name) for name in pki.SECRETS}
        present = {
            name: {key: b64decode(value) for key, value in secret.get("data", {}).items()}
            for name, secret in secrets.items()
            if secret
        }
        self._note_expiries(present)  # a renewal may fail
        wanted = pki.renew(present, datetime.now(UTC))
        for name, data in wanted.items():
            if data == present.get(name):
                continue
            encoded = {"data": {key: b64encode(value).decode() for key, value in data.items()}}
            if secret := secrets[name]:
                await self._kube.replace("Secret", _HOME, name, secret | encoded)
            else:
                await self._kube.create("Secret", _HOME, {"metadata": {"name": name}} | encoded)
            log.info("issued certificates", object=f"Secret/{_HOME}/{name}")
        self._tls = pki.operator_context(wanted[pki.AUTHORITY_SECRET])
        self.install_key = wanted[pki.AUTHORITY_SECRET][INSTALL_KEY]
        self._note_expiries(wanted)

    def _note_expiries(self, secrets: Mapping[str, Mapping[str, bytes]]) -> None:
        for name, data in secrets.items():
            for certificate in from_pem(data.get(CERTIFICATE, b"")):
                self.expiries[name] = certificate.not_valid_after_utc.timestamp()

    def tls(self) -> ssl.SSLContext:
        assert self._tls is not None  # a leader renews before it calls an agent
        return self._tls

    async def store_access(self, namespace: str, store: ObjectStore) -> StoreAccess:
        """Read an object store's Secret, and return the access that it gives."""
        secret = await self._kube.get("Secret", namespace, store.secret_ref.name)
        data = {key: b64decode(value) for key, value in secret.get("data", {}).items()}
        try:
            return resolve(store, data, self._store_endpoints)
        except AccessRefused as error:
            raise Rejected(str(error)) from error

    async def guard_owner(self) -> Json:
        """Return the owner reference for a new guard, and create that owner if it is missing."""
        # Read each time: a guard whose owner is gone would be collected at once.
        owner = await find_own(self._kube, "ConfigMap", names.GUARD_OWNER) or await self._kube.create(
            "ConfigMap", _HOME, {"metadata": {"name": names.GUARD_OWNER}}
        )
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": names.GUARD_OWNER}
        return reference | {"uid": owner["metadata"]["uid"], "controller": True}

    async def provide_idle_program(self, pool: WorkerPool) -> None:
        """Create the pool's ConfigMap with the idle program. Replace one that has other content."""
        name = manifests.idle_config_map(pool, self.idle_digest)
        if self._idle_program is None:
            log.warning("workers cannot start without --idle-program", missing=str(self._idle_path))
            return
        body = {
            "metadata": {"name": name, "ownerReferences": manifests.owned_by(pool)},
            "immutable": True,
            "binaryData": {manifests.IDLE_FILE: b64encode(self._idle_program).decode()},
        }
        namespace = pool.metadata.namespace
        try:
            await self._kube.create("ConfigMap", namespace, body)
        except Conflict:
            found = await self._kube.get("ConfigMap", namespace, name)
            if (found.get("binaryData"), found.get("data")) == (body["binaryData"], None):
                return
            log.warning("replacing a changed idle program", object=f"ConfigMap/{namespace}/{name}")
            if await self._kube.delete("ConfigMap", namespace, name, uid=found["metadata"]["uid"]):
                raise Rejected(
                    f"ConfigMap {name} is not unpin's idle program, and a finalizer keeps it. Remove that."
                ) from None
            await self._kube.create("ConfigMap", namespace, body)
