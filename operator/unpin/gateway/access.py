"""Decides who may call an actor. A caller is known by its address alone."""

import asyncio
import time

from unpin.api.reasons import Reason
from unpin.gateway.objects import Actor
from unpin.gateway.refusal import Outcome, Refusal
from unpin.gateway.settings import Settings
from unpin.gateway.view import View
from unpin.gateway.watch import Key
from unpin.kube.errors import KubeError

# Apart from the held requests, so that callers who will be refused cannot crowd those out.
MAX_LOOKUPS = 1024
_LOOK_AGAIN_SECONDS = 0.1

type Caller = frozenset[str]  # the namespaces that an address may belong to: nearly always one, or none


def stale_view() -> Refusal:
    """Return the refusal that is given while the view of the cluster is too old to trust."""
    return Refusal(Outcome.UNAVAILABLE, "ViewStale", "The gateway has lost touch with the API server.")


class Access:
    """Checks callers against the view, and reads the API server before it refuses one."""

    def __init__(self, view: View, settings: Settings) -> None:
        self._view = view
        self._settings = settings
        self._lookups = 0

    async def admit(self, address: str, key: Key, deadline: float) -> Caller:
        """Return the caller if it may call the actor.

        Otherwise raise a Refusal, but never from a view that may only be lagging.
        """
        caller, _ = self._identify(address)
        if self._view.fresh and not isinstance(self.check(caller, key), Refusal):
            return caller
        if self._lookups >= MAX_LOOKUPS:
            raise Refusal(Outcome.OVERLOADED, "TooManyLookups", "Too many unknown callers or actors at once.")
        self._lookups += 1
        try:
            async with asyncio.timeout_at(deadline):
                return await self._look_up(address, key)
        except TimeoutError:
            raise stale_view() from None
        finally:
            self._lookups -= 1

    def check(self, caller: Caller, key: Key) -> Actor | Refusal:
        """Return the actor if the view, as it is now, lets this caller use it. Otherwise return the refusal."""
        namespace, name = key
        actor = self._view.actors.objects.get(key)
        allowed = self._view.pools.objects.get((namespace, actor.pool)) if actor else None
        if not _allows(allowed or frozenset(), namespace, caller):
            # The same answer whether or not the actor exists.
            who = f"namespace {', '.join(sorted(caller))}" if caller else "an address that is no pod's own"
            message = (
                f"No actor {name}.{namespace} takes requests from {who}. See its pool's gateway.allowFrom."
            )
            return Refusal(Outcome.FORBIDDEN, "Forbidden", message)
        if actor is None or actor.deleting:
            message = f"There is no PausedActor {name} in namespace {namespace}."
            return Refusal(Outcome.NOT_FOUND, Reason.ACTOR_NOT_FOUND, message)
        if not actor.auto:
            return Refusal(
                Outcome.NOT_AUTO, "NotAuto", "The gateway serves only actors whose spec.state is Auto."
            )
        if allowed is None:
            message = f"There is no WorkerPool {actor.pool} in namespace {namespace}. Apply it."
            return Refusal(Outcome.UNAVAILABLE, Reason.POOL_NOT_FOUND, message)
        return actor

    async def _look_up(self, address: str, key: Key) -> Caller:
        """Bring the view up to date and check again. A new pod gets time for its address to be published."""
        await self._catch_up(key)
        give_up_at = time.monotonic() + self._settings.new_pod_timeout
        while True:
            caller, certain = self._identify(address)
            if self._view.fresh:
                result = self.check(caller, key)
                if not isinstance(result, Refusal):
                    return caller
                if certain or result.outcome is not Outcome.FORBIDDEN or time.monotonic() > give_up_at:
                    raise result
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    async def _catch_up(self, key: Key) -> None:
        while True:
            if self._view.fresh:
                try:
                    return await self._view.catch_up(key)
                except KubeError:
                    await asyncio.sleep(1)
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    def _identify(self, address: str) -> tuple[Caller, bool]:
        """Return the caller at an address, and whether that is certain.

        It may not be, since a new pod may have taken the address of an old one.
        """
        claims = self._view.pods_at(address)
        if any(pod.host_network for _, pod in claims):
            return frozenset(), True  # a node's address, which anything on the node can use
        live = frozenset(namespace for namespace, pod in claims if not pod.terminating)
        return live or frozenset(namespace for namespace, _ in claims), len(live) == 1


def _allows(allowed: frozenset[str], home: str, caller: Caller) -> bool:
    return "*" in allowed or (bool(caller) and all(each == home or each in allowed for each in caller))
