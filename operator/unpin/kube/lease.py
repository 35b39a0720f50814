"""Leader election on a Lease.

No clocks are compared. A leader trusts a renewal for part of the duration, counted from before it was
sent. A rival waits for the whole duration, counted from after it saw that renewal.
"""

import asyncio
import math
import time
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from unpin.api.model import Json
from unpin.api.names import GROUP
from unpin.kube.client import Kube
from unpin.kube.errors import Conflict, KubeError, NotFound, Unavailable

EPOCH_ANNOTATION = f"{GROUP}/epoch"

# Each is a fraction of the Lease's duration.
TRUSTED = 0.8
RENEW_AFTER = 0.15
ATTEMPT = 0.3  # so that a stalled connection leaves time to try another
POLL = 0.04

RELEASE_SECONDS = 2.0

log = structlog.get_logger()


class Leadership:
    """One replica's part in the election: it acquires the Lease, renews it and releases it."""

    def __init__(self, kube: Kube, namespace: str, name: str, identity: str, duration: float = 10.0) -> None:
        self._kube = kube
        self._namespace = namespace
        self._name = name
        self._identity = identity
        self._duration = duration
        self._poll_seconds = min(duration * POLL, 0.5)
        self._epoch = 0  # of this replica's last attempt to take the Lease
        self._highest_epoch = 0
        self._deadline = -math.inf
        self._released = asyncio.Event()
        self._log = log.bind(lease=f"{namespace}/{name}", identity=identity)

    @property
    def leading(self) -> bool:
        """Tell whether this replica may act as the leader at this moment."""
        return time.monotonic() < self._deadline

    async def acquire(self) -> int:
        """Wait to become the leader, and return an epoch above every earlier leader's.

        Outages are waited out. A lack of permission, or of the namespace, is raised.
        """
        self._released.clear()
        seen: object = ()
        seen_at = 0.0
        reachable = True
        while True:
            try:
                async with asyncio.timeout(self._duration * ATTEMPT):
                    lease = await self._read()
                    record = lease and (lease["metadata"]["uid"], lease["spec"])
                    if record != seen:
                        seen, seen_at = record, time.monotonic()
                    if time.monotonic() >= seen_at + self._wait_before_taking(lease):
                        await self._take_over(lease)
                        return self._epoch
                reachable = True
            except Conflict:
                pass
            except (Unavailable, TimeoutError) as error:
                if reachable:
                    self._log.warning("cannot reach the Lease", error=str(error) or "no answer")
                reachable = False
            await asyncio.sleep(self._poll_seconds)

    async def hold(self) -> None:
        """Renew the Lease, and return as soon as leadership is lost or may be."""
        wait = self._duration * RENEW_AFTER
        try:
            while self.leading:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._released.wait(), min(wait, self._seconds_left()))
                if not self.leading:
                    return
                try:
                    await asyncio.wait_for(self._renew(), min(self._duration * ATTEMPT, self._seconds_left()))
                    wait = self._duration * RENEW_AFTER
                except (KubeError, TimeoutError) as error:
                    self._log.warning("cannot renew the Lease", error=str(error) or "no answer")
                    wait = self._poll_seconds
        finally:
            self._deadline = -math.inf

    async def release(self) -> None:
        """Stop leading, and free the Lease. If the API server does not answer, it expires instead."""
        self._deadline = -math.inf
        self._released.set()
        try:
            async with asyncio.timeout(RELEASE_SECONDS):
                while (lease := await self._read()) and self._is_mine(lease):
                    with suppress(Conflict):
                        await self._write(lease, {"holderIdentity": ""})
                        return
        except (KubeError, TimeoutError) as error:
            self._log.warning("cannot release the Lease", error=str(error) or "no answer")

    def _wait_before_taking(self, lease: Json | None) -> float:
        """Return how many seconds the Lease must stay unchanged before it can be taken."""
        if lease is None:
            return self._duration  # it may have been deleted under a leader that has not noticed yet
        if not lease["spec"].get("holderIdentity"):
            return 0.0
        return float(lease["spec"].get("leaseDurationSeconds", self._duration))

    async def _take_over(self, lease: Json | None) -> None:
        """Write this replica into the Lease, with a new epoch."""
        # The wall clock carries the order across a deleted Lease that this replica never saw.
        self._epoch = self._highest_epoch = max(self._highest_epoch + 1, time.time_ns() // 1_000_000)
        metadata, spec = (lease["metadata"], lease["spec"]) if lease else ({"name": self._name}, {})
        annotations = metadata.get("annotations", {}) | {EPOCH_ANNOTATION: str(self._epoch)}
        claim = {
            "metadata": metadata | {"annotations": annotations},
            "spec": {
                "holderIdentity": self._identity,
                "leaseDurationSeconds": math.ceil(self._duration),
                "leaseTransitions": spec.get("leaseTransitions", -1) + 1,
                "acquireTime": _now(),
                "renewTime": _now(),
            },
        }
        sent_at = time.monotonic()
        await (self._write(claim, {}) if lease else self._kube.create("Lease", self._namespace, claim))
        self._deadline = sent_at + self._duration * TRUSTED

    async def _renew(self) -> None:
        lease = await self._read()
        if lease is None or not self._is_mine(lease):
            self._deadline = -math.inf
            return
        sent_at = time.monotonic()
        await self._write(lease, {"renewTime": _now()})
        if self.leading:  # a late answer does not bring back a leadership that has ended
            self._deadline = sent_at + self._duration * TRUSTED

    async def _read(self) -> Json | None:
        try:
            lease = await self._kube.get("Lease", self._namespace, self._name)
        except NotFound:
            return None
        self._highest_epoch = max(self._highest_epoch, _epoch(lease))
        return lease

    async def _write(self, lease: Json, spec: Json) -> None:
        """Replace the Lease as it was read, with these fields of its spec changed."""
        await self._kube.replace("Lease", self._namespace, self._name, lease | {"spec": lease["spec"] | spec})

    def _is_mine(self, lease: Json) -> bool:
        # A restarted process has the same identity, and another epoch.
        return lease["spec"].get("holderIdentity") == self._identity and _epoch(lease) == self._epoch

    def _seconds_left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())


def _epoch(lease: Json) -> int:
    text = lease["metadata"].get("annotations", {}).get(EPOCH_ANNOTATION, "")
    return int(text) if text.isdecimal() else 0


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
