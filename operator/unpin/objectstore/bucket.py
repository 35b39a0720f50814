"""Requests to an object store, each bounded in time and size, and each failure put in safe words."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Self

from obstore.exceptions import BaseError

from unpin.api.object_store import StoreAccess
from unpin.objectstore.clients import Client, connect
from unpin.objectstore.errors import NotStored, ObjectStoreError
from unpin.threads import on_thread

STALL_SECONDS = 20.0
SLOWEST_BYTES_PER_SECOND = 64 << 10
LANDING_SECONDS = 3.0

_PAGE_KEYS = 200
_NO_SUCH_OBJECT = (" NoSuchKey", " BlobNotFound")
_CAUSES = {
    "(?i)dns error": "its name does not resolve",
    "(?i)certificate": "its certificate is not trusted",
    "(?i)redirect": "it redirects; check the region",
    "ConnectionRefused": "it refuses connections, or redirects to another host",
    "TimedOut|timed out": "it does not answer in time",
}


class Bucket:
    def __init__(self, url: str, client: Client) -> None:
        self.url, self._client = url, client

    @classmethod
    async def open(cls, access: StoreAccess, namespace: str = "") -> Self:
        """Make a client for a namespace's objects. With no namespace, the agents' identity is never used."""
        return cls(access.url, await on_thread(lambda _: connect(access, namespace)))

    async def keys(self, prefix: str) -> AsyncIterator[list[str]]:
        """Yield the keys under a prefix, at any depth, in pages."""
        pages = self._client.list(prefix, chunk_size=_PAGE_KEYS)
        while True:
            async with self._request("list"):
                page = await anext(pages, None)
            if not page:
                return
            yield [each["path"] for each in page]

    async def get(self, key: str, limit: int, *, start_only: bool = False) -> bytes:
        """Read an object. Raise NotStored if it is missing, or if it exceeds `limit` without `start_only`."""
        pieces, size = [], 0
        async with self._request("read") as deadline:
            # An endpoint's word on the size is not relied on.
            async for piece in (await self._client.get_async(key)).stream(min_chunk_size=256 << 10):
                pieces.append(piece)
                if (size := size + len(piece)) > limit:
                    if start_only:
                        break
                    raise NotStored(f"{key} in {self.url} is damaged: it exceeds {limit:,} bytes")
                deadline.reschedule(asyncio.get_running_loop().time() + STALL_SECONDS)
        return b"".join(pieces)

    async def put(self, key: str, content: bytes) -> None:
        """Write an object in one request, which lands whole or not at all.

        A multipart upload that is not finished would be left behind.
        """

        async def send() -> None:
            async with self._request("write to", len(content)):
                await self._client.put_async(key, content, use_multipart=False)

        sending = asyncio.create_task(send())
        try:
            await asyncio.wait([sending])
        except asyncio.CancelledError:
            # A purge may be next, and must find what this request has written.
            try:
                await asyncio.wait([sending], timeout=LANDING_SECONDS)
            finally:
                sending.cancel()
                await asyncio.gather(sending, return_exceptions=True)
            raise
        sending.result()

    async def delete(self, keys: Sequence[str]) -> None:
        async with self._request("delete from", len(keys) * SLOWEST_BYTES_PER_SECOND // 10):
            await self._client.delete_async(keys)

    @asynccontextmanager
    async def _request(self, action: str, size: int = 0) -> AsyncIterator[asyncio.Timeout]:
        try:
            async with asyncio.timeout(STALL_SECONDS + size / SLOWEST_BYTES_PER_SECOND) as deadline:
                yield deadline
        except TimeoutError:
            raise ObjectStoreError(f"cannot {action} {self.url}: it does not answer in time") from None
        except (BaseError, OSError, ValueError) as error:
            status, cause = _explain(str(error))
            # A snapshot is given up on this word, so a proxy's 404, or one for the bucket, will not do.
            is_missing = status == "404" and (action != "read" or cause.endswith(_NO_SUCH_OBJECT))
            kind = NotStored if is_missing else ObjectStoreError
            raise kind(f"cannot {action} {self.url}: {cause}") from None


def _explain(text: str) -> tuple[str, str]:
    """Return the HTTP status and a safe wording of an error from obstore.

    obstore quotes URLs and answers, which can hold keys. So only codes are taken from its text.
    """
    if status := re.search(r"status code: (\d{3})", text):
        code = re.search(r"<Code>([A-Za-z]{1,40})</Code>", text)
        cause = f"it answers {status[1]}{f' {code[1]}' if code else ''}"
        if status[1] == "400" and re.search("(?i)<Message>[^<]*Content-MD5", text):
            cause += "; it wants a checksum, so set UNPIN_S3_CHECKSUM to sha256 in the Secret"
        return status[1], cause
    # The first line has the URL, whose words are the tenant's.
    details = re.sub(r"https?://\S+|path: .*", "", text)
    causes = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, details))
    return "", next(causes, "the connection failed, or the answer is not an object store's")
