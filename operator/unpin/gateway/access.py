"""Who may call an actor. A caller is known by its address alone."""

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
    return Refusal(Outcome.UNAVAILABLE, "ViewStale", "The gateway has lost touch with the API server.")


class Access:
    def __init__(self, view: View, settings: Settings) -> None:
        self._view = view
        self._settings = settings
        self._lookups = 0

    async def admit(self, address: str, key: Key, deadline: float) -> Caller:
        """Raises a Refusal, but never from a view that may only be lagging."""
        caller, _ = self._identify(address)
        if self._view.fresh and not isinstance(self.judge(caller, key), Refusal):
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

    def judge(self, caller: Caller, key: Key) -> Actor | Refusal:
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
        await self._catch_up(key)
        patience = time.monotonic() + self._settings.new_pod_patience
        while True:
            caller, certain = self._identify(address)
            if self._view.fresh:
                verdict = self.judge(caller, key)
                if not isinstance(verdict, Refusal):
                    return caller
                if certain or verdict.outcome is not Outcome.FORBIDDEN or time.monotonic() > patience:
                    raise verdict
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
        """The caller, and whether that is certain: a new pod may have taken the address of an old one."""
        claims = self._view.pods_at(address)
        if any(pod.host_network for _, pod in claims):
            return frozenset(), True  # a node's address, which anything on the node can use
        live = frozenset(namespace for namespace, pod in claims if not pod.terminating)
        return live or frozenset(namespace for namespace, _ in claims), len(live) == 1


def _allows(allowed: frozenset[str], home: str, caller: Caller) -> bool:
    return "*" in allowed or (bool(caller) and all(each == home or each in allowed for each in caller))
