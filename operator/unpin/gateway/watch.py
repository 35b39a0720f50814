"""Follows one kind, and proves how recent that view of it is.

A silent watch looks the same as a broken one. So each round first asks for the kind's present resourceVersion,
and then watches for a short time. If the watch passes that version, or runs its whole time with nothing to say,
the view has all that had happened when the round began.
"""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import aclosing

import msgspec
import structlog

from unpin.api.model import Json
from unpin.api.names import SYSTEM_NAMESPACE
from unpin.kube.client import Kube
from unpin.kube.errors import Expired, KubeError

log = structlog.get_logger(__name__)

type Key = tuple[str, str]  # namespace and name

_FIRST_RETRY_SECONDS = 0.1
_LAST_RETRY_SECONDS = 2.0


class Watch[T]:
    """Keeps all objects of one kind up to date.

    `parse` cuts an object down to what is kept of it, or to None to keep nothing.
    """

    def __init__(
        self, kube: Kube, kind: str, parse: Callable[[Json], T | None], round_seconds: int, trust_for: float
    ) -> None:
        self.kind = kind
        self.objects: dict[Key, T] = {}
        self.version = 0
        self.on_change: Callable[[Key, T | None, T | None], None] = lambda key, old, new: None
        self._kube = kube
        self._parse = parse
        self._round_seconds = round_seconds
        self._trust_for = trust_for
        self._up_to_date_at = -math.inf
        self._must_list = True

    @property
    def fresh(self) -> bool:
        """Tell whether the objects were up to date less than `trust_for` seconds ago."""
        return time.monotonic() < self._up_to_date_at + self._trust_for

    @property
    def listed(self) -> bool:
        """Tell whether the objects have ever been up to date."""
        return self._up_to_date_at > -math.inf

    async def run(self) -> None:
        delay = 0.0
        while True:
            try:
                await (self._list() if self._must_list else self._round())
                delay = 0.0
            except (KubeError, TimeoutError) as error:
                self._must_list |= isinstance(error, Expired)
                if not delay:
                    log.warning("the watch broke", kind=self.kind, cause=str(error) or "no answer")
                delay = min(delay * 2 or _FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS)
                await asyncio.sleep(delay)

    async def _list(self) -> None:
        began, unlisted, version = time.monotonic(), set(self.objects), 0
        async for bodies, version in self._kube.pages(self.kind):  # noqa: B007
            for body in bodies:
                unlisted.discard(self._store(body))
        for key in unlisted:
            self._set(key, None)
        self.version, self._up_to_date_at, self._must_list = version, began, False

    async def _round(self) -> None:
        began = time.monotonic()
        async with asyncio.timeout(self._trust_for):
            present = await self._kube.version(self.kind, SYSTEM_NAMESPACE)
        if present < self.version:
            raise Expired("resourceVersions have gone back, as after a restore of etcd")
        opened, quiet = time.monotonic(), True
        async with aclosing(self._kube.watch(self.kind, self.version, self._round_seconds)) as events:
            async for type_, body in events:
                if type_ == "DELETED":
                    self._set(_key(body), None)
                elif type_ != "BOOKMARK":
                    self._store(body)
                quiet &= type_ == "BOOKMARK"
                self.version = int(body["metadata"]["resourceVersion"])
                if self.version >= present:
                    self._up_to_date_at = began
        length = (time.monotonic() - opened) / self._round_seconds
        if length < 0.9:
            raise KubeError("the API server ended the watch early")
        if quiet and length < 2:  # a server that has stalled may end a watch without catching up
            self._up_to_date_at = began

    def _store(self, body: Json) -> Key:
        """Parse an object, keep the result, and return its key. An unreadable object counts as absent."""
        key = _key(body)
        try:
            self._set(key, self._parse(body))
        except (KeyError, TypeError, ValueError, msgspec.ValidationError) as error:
            log.warning("cannot read an object", object="/".join((self.kind, *key)), cause=repr(error))
            self._set(key, None)
        return key

    def _set(self, key: Key, new: T | None) -> None:
        old = self.objects.get(key)
        if new == old:
            return
        if new is None:
            del self.objects[key]
        else:
            self.objects[key] = new
        self.on_change(key, old, new)


def _key(body: Json) -> Key:
    return body["metadata"]["namespace"], body["metadata"]["name"]
