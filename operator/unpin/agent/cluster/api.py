"""The two things that an agent reads from the API server: its Secret and its Node."""

import asyncio
import ssl
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import msgspec

from unpin.api.names import SYSTEM_NAMESPACE
from unpin.pki import AGENT_SECRET
from unpin.pki.tls import AgentIdentity

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
REQUEST_SECONDS = 4.0

_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"


class ClusterError(Exception):
    """The API server gave no usable answer."""


class _Secret(msgspec.Struct):
    data: dict[str, bytes]  # msgspec decodes the base64, and its errors quote no value


class _Status(msgspec.Struct):
    reason: str = ""
    message: str | None = None


@dataclass(frozen=True)
class Cluster:
    http: aiohttp.ClientSession
    url: str
    tls: ssl.SSLContext
    token: Path  # the kubelet renews it, so it is read for each request

    async def identity(self) -> AgentIdentity:
        name = f"Secret {SYSTEM_NAMESPACE}/{AGENT_SECRET}"
        secret = await self._get(f"namespaces/{SYSTEM_NAMESPACE}/secrets/{AGENT_SECRET}", "application/json")
        if secret is None:
            raise ClusterError(f"{name} does not exist: the operator makes it")
        try:
            return AgentIdentity.load(msgspec.convert(secret, _Secret).data)
        except (KeyError, ValueError, msgspec.ValidationError, ssl.SSLError) as error:
            raise ClusterError(f"{name} is incomplete or damaged: {error}") from error

    async def has_node(self, name: str) -> bool:
        return await self._get(f"nodes/{name}", _METADATA_ONLY) is not None

    async def _get(self, path: str, accept: str) -> object:
        """Return an object's JSON, or None if the API server says that it does not exist."""
        try:
            token = (await asyncio.to_thread(self.token.read_text)).strip()
            async with self.http.get(
                f"{self.url}/api/v1/{path}",
                headers={"Authorization": f"Bearer {token}", "Accept": accept},
                ssl=self.tls,
                timeout=aiohttp.ClientTimeout(total=REQUEST_SECONDS),
            ) as response:
                body = await response.json()
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ClusterError(f"cannot read {path}: {str(error) or 'timed out'}") from error
        if response.ok:
            return body
        try:
            status = msgspec.convert(body, _Status)
        except msgspec.ValidationError:
            status = _Status()
        # Only the API server's own word counts, and not a 404 from a proxy in front of it.
        if response.status == 404 and status.reason == "NotFound":
            return None
        raise ClusterError(f"cannot read {path}: {response.status} {status.message or response.reason}")
