"""Keeps the view equal to the API server: from watch events, answers to writes, live reads and whole lists."""

from collections.abc import Callable

import structlog

from unpin.api import names
from unpin.api.compact import compact
from unpin.api.model import Json, Model
from unpin.controller.ports import Api
from unpin.core.feed import Feed
from unpin.core.objects import Key, Kind, parse
from unpin.kube.errors import NotFound

log = structlog.get_logger(__name__)

SELECTORS = {Kind.POD: names.ROLE_LABEL}


class Mirror:
    def __init__(self, api: Api, feed: Feed, clock: Callable[[], float]) -> None:
        self.feed = feed
        self.view = feed.view
        self._api = api
        self._clock = clock

    def observe(self, kind: Kind, body: Json, deleted: bool = False) -> Key:
        metadata = body["metadata"]
        key = Key(kind, metadata.get("namespace", ""), metadata["name"])
        if deleted or _is_finalized(kind, metadata):
            self.feed.forget(key, metadata["uid"], self._clock())
        elif self.view.is_news(key, metadata["uid"], int(metadata["resourceVersion"])):
            try:
                parsed = parse(kind, body)
            except (ValueError, LookupError) as error:
                # Its last readable version stays in the view, and the others go on.
                log.warning("unreadable object", object=str(key), cause=str(error))
            else:
                if isinstance(parsed, Model):
                    compact(parsed)
                self.feed.observe(parsed, self._clock())
        return key

    async def read(self, key: Key) -> Json | None:
        began, known = self.view.ledger.tick(), self.view.get(key)
        try:
            body = await self._api.get(*key)
        except NotFound:
            if known:
                self.feed.forget(key, known.metadata.uid, self._clock())
            self.feed.settle(key, began)
            return None
        self.observe(key.kind, body)
        self.feed.settle(key, began)
        return body

    async def resync(self, kind: Kind) -> int:
        """Returns the resourceVersion of the list."""
        began, version = self.view.ledger.tick(), 0
        listed: set[Key] = set()
        async for items, version in self._api.pages(kind, selector=SELECTORS.get(kind, "")):  # noqa: B007
            listed.update(self.observe(kind, body) for body in items)
        self.feed.prune(kind, listed, version, began, self._clock())
        return version


def _is_finalized(kind: Kind, metadata: Json) -> bool:
    """The answer to the removal of a last finalizer is the object that has just ceased to be."""
    graceful = kind is Kind.POD and metadata.get("deletionGracePeriodSeconds") != 0
    return "deletionTimestamp" in metadata and not metadata.get("finalizers") and not graceful
