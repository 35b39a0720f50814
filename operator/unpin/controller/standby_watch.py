"""Spares a new leader the list of a large kind, which can take the API server longer than the Lease lasts.

A standby follows such a kind in one unbroken stream from a list. On taking over it writes to one object of the
kind, and reads the stream up to that write. Every write of the last leader came before it.
"""

import asyncio
from contextlib import aclosing
from math import inf

import structlog

from unpin.api import names
from unpin.controller.mirror import Mirror
from unpin.core.cluster.objects import Kind
from unpin.kube.client import Kube
from unpin.kube.errors import Expired, KubeError

log = structlog.get_logger(__name__)

MARK = f"{names.GROUP}/epoch"
LARGE = 1000  # objects
_ROUND_SECONDS = 30
_MARK_ARRIVES_WITHIN = 3


class StandbyWatch:
    """A standby's own watch of one kind, which knows up to which resourceVersion the view is complete."""

    def __init__(self, kube: Kube, mirror: Mirror, kind: Kind) -> None:
        self._kube, self._mirror, self._kind = kube, mirror, kind
        self._objects = mirror.view.objects[kind]
        self._complete_through: int | None = None

    async def follow(self) -> None:
        """List the kind if it has become large, or else watch it for a while. A standby repeats this."""
        if len(self._objects) < LARGE:
            self._complete_through = None
        elif self._complete_through is None:
            self._complete_through = await self._mirror.resync(self._kind)
            log.info(f"following every {self._kind}")
        else:
            await self._watch(self._complete_through, _ROUND_SECONDS)

    async def catch_up(self, epoch: int) -> bool:
        """Read all that was written before this call into the view. If that fails, return False: list instead."""
        since, marked = self._complete_through, next(iter(self._objects), None)
        if since is None or marked is None:
            return False
        try:
            async with asyncio.timeout(_MARK_ARRIVES_WITHIN):
                answer = await self._kube.patch(*marked, {"metadata": {"annotations": {MARK: str(epoch)}}})
                mark = int(answer["metadata"]["resourceVersion"])
                # A mark that is no later means that versions have gone back, as after a restore of etcd.
                return since < mark and await self._watch(since, _MARK_ARRIVES_WITHIN, until=mark)
        except (KubeError, TimeoutError) as error:
            log.warning("must list", kind=self._kind, cause=str(error) or "the watch lags")
            return False
        finally:
            self._complete_through = None

    async def _watch(self, since: int, seconds: int, until: float = inf) -> bool:
        """Put the events after `since` into the view, and return whether they reached `until`."""
        try:
            async with aclosing(self._kube.watch(self._kind, since, seconds)) as events:
                async for type_, body in events:
                    if type_ != "BOOKMARK":
                        self._mirror.observe(self._kind, body, deleted=type_ == "DELETED")
                    self._complete_through = int(body["metadata"]["resourceVersion"])
                    if self._complete_through >= until:
                        return True
        except Expired:
            self._complete_through = None
            raise
        return False
