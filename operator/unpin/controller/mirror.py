"""Keeps the view equal to the API server: from watch events, answers to writes, live reads and whole lists."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import structlog

from unpin.api import names
from unpin.api.compact import compact
from unpin.api.model import Json, Model
from unpin.controller.ports import Api
from unpin.core.cluster.ledger import By
from unpin.core.cluster.objects import Key, Kind, Pod, Role, parse
from unpin.core.cluster.view import Vanishing
from unpin.core.snapshot import leftovers
from unpin.core.updates.updater import ViewUpdater
from unpin.kube.errors import NotFound

log = structlog.get_logger(__name__)

SELECTORS = {Kind.POD: names.ROLE_LABEL}


class Mirror:
    def __init__(self, api: Api, updater: ViewUpdater, clock: Callable[[], float]) -> None:
        self.updater = updater
        self.view = updater.view
        self._api = api
        self._clock = clock

    def observe(self, kind: Kind, body: Json, deleted: bool = False) -> Key:
        """Put an object, or its deletion, into the view, and return its key. An older version is ignored."""
        metadata = body["metadata"]
        key = Key(kind, metadata.get("namespace", ""), metadata["name"])
        finalized = _is_finalized(kind, metadata)
        if deleted and not finalized and self._is_worker(key, metadata["uid"]):
            self.updater.lose_sight_of(key)
        elif deleted or finalized:
            uid, now = metadata["uid"], self._clock()
            self.updater.forget(key, uid, now)
            unprotected = leftovers.went_unprotected(self.view, uid, metadata.get("finalizers", ()), now)
            # A live read may have found it gone before the watch brought the news of its deletion.
            vanished = self.view.vanished.get(key, Vanishing()).uid == uid
            is_news = unprotected or (vanished and "deletionTimestamp" in metadata)
            if deleted and is_news and kind in (Kind.SNAPSHOT, Kind.ACTOR):
                with suppress(ValueError):
                    self.updater.see_deletion(parse(kind, body), now)
        elif self.view.is_news(key, metadata["uid"], int(metadata["resourceVersion"])):
            try:
                parsed = parse(kind, body)
            except (ValueError, LookupError) as error:
                # Its last readable version stays in the view, and the others go on.
                log.warning("unreadable object", object=str(key), cause=str(error))
            else:
                if isinstance(parsed, Model):
                    compact(parsed)
                self.updater.observe(parsed, self._clock())
        return key

    def observe_namespace(self, body: Json, deleted: bool = False) -> None:
        stamp = None if deleted else body["metadata"].get("deletionTimestamp")
        deleted_at = datetime.fromisoformat(stamp).timestamp() if stamp else None
        self.updater.namespace_ends(body["metadata"]["name"], deleted_at)

    def _is_worker(self, key: Key, uid: str = "") -> bool:
        pod = self.view.get(key)
        return isinstance(pod, Pod) and pod.role is Role.WORKER and uid in ("", pod.metadata.uid)

    async def read(self, key: Key) -> Json | None:
        """Read an object live into the view, which settles an earlier uncertain write to it."""
        began, known = self.view.ledger.tick(), self.view.get(key)
        try:
            body = await self._api.get(*key)
        except NotFound:
            if known:
                self.updater.forget(key, known.metadata.uid, self._clock())
            self.updater.settle(key, began)
            return None
        self.observe(key.kind, body)
        self.updater.settle(key, began)
        return body

    async def resync(self, kind: Kind) -> int:
        """List a kind into the view, drop what the list lacks, and return the list's resourceVersion."""
        began, version = self.view.ledger.tick(), 0
        listed: set[Key] = set()
        async for items, version in self._api.pages(kind, selector=SELECTORS.get(kind, "")):  # noqa: B007
            listed.update(self.observe(kind, body) for body in items)
        # A worker that the list lacks may only have lost its label.
        for key in [key for key in self.view.objects[kind] if key not in listed and self._is_worker(key)]:
            if await self.read(key):
                listed.add(key)
        self.updater.prune(kind, listed, version, began, self._clock())
        return version

    async def read_workers_of_actors(self) -> None:
        """Read the workers that actors run in but the view lacks. They may have lost their label unseen."""
        for pool in list(self.view.objects[Kind.POOL]):
            for actor in self.view.actors(By.PLACED_IN_POOL, pool):
                if (run := actor.status.run) and not self.view.get(
                    key := Key(Kind.POD, pool.namespace, run.worker)
                ):
                    await self.read(key)

    async def find_unlabelled_workers(self) -> None:
        """Find idle workers that lost their label, by listing the other pods in each namespace with a pool."""
        for namespace in dict.fromkeys(pool.namespace for pool in self.view.objects[Kind.POOL]):
            async for items, _ in self._api.pages(
                Kind.POD, namespace=namespace, selector=f"!{names.ROLE_LABEL}"
            ):
                for body in items:
                    if isinstance(pod := parse(Kind.POD, body), Pod) and pod.role is Role.WORKER:
                        self.observe(Kind.POD, body)


def _is_finalized(kind: Kind, metadata: Json) -> bool:
    """Return whether the object is gone already, as in the answer to the removal of its last finalizer."""
    graceful = kind is Kind.POD and metadata.get("deletionGracePeriodSeconds") != 0
    return "deletionTimestamp" in metadata and not metadata.get("finalizers") and not graceful
