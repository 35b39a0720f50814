"""Posts Kubernetes Events in the background, at a bounded rate. They are a courtesy: status is the record."""

import asyncio
from collections import deque
from datetime import UTC, datetime

import structlog

from unpin.api import names
from unpin.api.model import Json
from unpin.controller.budget import WriteBudget
from unpin.controller.queue import Urgency
from unpin.core.cluster.objects import Kind, key_of
from unpin.core.plan import PostEvent
from unpin.kube.client import Kube
from unpin.kube.errors import KubeError

log = structlog.get_logger(__name__)

_BACKLOG = 200
_SECONDS_BETWEEN = 0.05


class EventPoster:
    def __init__(self, kube: Kube, budget: WriteBudget) -> None:
        self._kube = kube
        self._budget = budget
        self._backlog: deque[Json] = deque(maxlen=_BACKLOG)
        self._pending = asyncio.Event()

    def post(self, event: PostEvent) -> None:
        """Add an Event to the backlog. If that is full, the oldest is dropped."""
        key, when = key_of(event.obj), datetime.now(UTC).isoformat(timespec="seconds")
        self._backlog.append(
            {
                "metadata": {"generateName": f"{key.name}.", "namespace": key.namespace or "default"},
                "involvedObject": {
                    "apiVersion": "v1" if key.kind in (Kind.NODE, Kind.POD) else names.API_VERSION,
                    "kind": key.kind,
                    "namespace": key.namespace,
                    "name": key.name,
                    "uid": event.obj.metadata.uid,
                },
                "type": "Warning" if event.warning else "Normal",
                "reason": event.reason,
                "message": event.message[:1024],
                "source": {"component": "unpin"},
                "firstTimestamp": when,
                "lastTimestamp": when,
                "count": 1,
            }
        )
        self._pending.set()

    async def run(self) -> None:
        while await self._pending.wait():
            # Waiting first keeps an Event out of the way of the resume that caused it.
            await asyncio.sleep(_SECONDS_BETWEEN)
            if self._budget.closed_for(Urgency.NORMAL):
                continue
            body = self._backlog.popleft()
            if not self._backlog:
                self._pending.clear()
            try:
                await self._kube.create("Event", body["metadata"]["namespace"], body)
            except KubeError as error:
                log.debug("dropped an Event", cause=str(error))
