"""Decides who may call an actor. A caller is known by its address, and by its token if the actor wants one."""

import asyncio
import re
import time
from typing import NamedTuple

from unpin.api.reasons import Reason
from unpin.gateway.calls import Call
from unpin.gateway.guesses import Guesses
from unpin.gateway.objects import Actor
from unpin.gateway.refusal import Outcome, Refusal, stale_view
from unpin.gateway.settings import Settings
from unpin.gateway.view import View
from unpin.gateway.watch import Key
from unpin.kube.errors import KubeError

# Apart from the held requests, so that callers who will be refused cannot crowd those out.
MAX_LOOKUPS = 1024
_LOOK_AGAIN_SECONDS = 0.1
_LOOK_FOR_A_NEW_TOKEN_SECONDS = 2.0
_WITH_PORT = re.compile(r"([1-9][0-9]{0,4})-([a-z0-9].*)")

type Caller = frozenset[str]  # the namespaces that an address may belong to: nearly always one, or none


class Ticket(NamedTuple):
    """A call, with who makes it and what it is for."""

    call: Call
    caller: Caller
    key: Key
    port: int | None  # None for the actor's first


class Access:
    """Checks callers against the view, and reads the API server before it refuses one."""

    def __init__(self, view: View, settings: Settings) -> None:
        self._view = view
        self._settings = settings
        self._guesses = Guesses(settings.max_token_failures)
        self._lookups = 0

    async def admit(self, call: Call, deadline: float) -> Ticket:
        """Return a ticket if the caller may call the actor.

        Otherwise raise a Refusal, but never from a view that may only be lagging.
        """
        ticket, on_timeout = self._ticket(call, self._identify(call.address)[0]), None
        if self._view.usable:
            if not isinstance(result := self._try(ticket), Refusal):
                return ticket
            if result.outcome is Outcome.UNAUTHORIZED:  # also while the API server is away
                deadline, on_timeout = min(deadline, time.monotonic() + _LOOK_FOR_A_NEW_TOKEN_SECONDS), result
        if self._lookups >= MAX_LOOKUPS:
            message = "Too many unknown callers or actors at once."
            raise on_timeout or Refusal(Outcome.OVERLOADED, "TooManyLookups", message)
        self._lookups += 1
        try:
            async with asyncio.timeout_at(deadline):
                return await self._look_up(call)
        except TimeoutError:
            raise on_timeout or stale_view() from None
        finally:
            self._lookups -= 1

    def check(self, ticket: Ticket) -> Actor | Refusal:
        """Return the actor if the view, as it is now, lets this caller use it. Otherwise return the refusal."""
        if isinstance(actor := self._find(ticket), Refusal):
            return actor
        if actor.token and not ticket.call.tokens.match(actor.token):
            return ticket.call.tokens.refusal()
        return self._obstacle(ticket, actor) or actor

    def _try(self, ticket: Ticket) -> Actor | Refusal:
        """Do as `check` does, within the limit on the caller's wrong tokens."""
        tokens = ticket.call.tokens
        if tokens.digests and isinstance(actor := self._find(ticket), Actor) and actor.token:
            self._guesses.note(ticket.call, actor, right=tokens.match(actor.token))
        return self.check(ticket)

    def _ticket(self, call: Call, caller: Caller) -> Ticket:
        key = call.namespace, call.name
        if key not in self._view.actors.objects and (match := _WITH_PORT.fullmatch(call.name)):
            return Ticket(call, caller, (call.namespace, match[2]), int(match[1]))
        return Ticket(call, caller, key, None)

    def _find(self, ticket: Ticket) -> Actor | Refusal:
        """Return the actor, if it exists and its pool allows the caller."""
        (namespace, name), caller = ticket.key, ticket.caller
        actor = self._view.actors.objects.get(ticket.key)
        pool = self._view.pool_of(namespace, actor) if actor else None
        if not _allows(pool.allow_from if pool else frozenset(), namespace, caller):
            # The same answer whether or not the actor exists.
            host = f"{ticket.call.name}.{namespace}"
            who = f"namespace {', '.join(sorted(caller))}" if caller else "an address that is no pod's own"
            message = f"No actor {host} takes requests from {who}. See its pool's gateway.allowFrom."
            return Refusal(Outcome.FORBIDDEN, "Forbidden", message)
        if actor is None or actor.deleting:
            names = f"{ticket.call.name} or {name}" if ticket.port else name
            message = f"There is no PausedActor {names} in namespace {namespace}."
            return Refusal(Outcome.NOT_FOUND, Reason.ACTOR_NOT_FOUND, message)
        return actor

    def _obstacle(self, ticket: Ticket, actor: Actor) -> Refusal | None:
        namespace, _ = ticket.key
        if not self._view.serves(namespace, actor):
            message = (
                "The gateway serves only actors whose spec.state is Auto, or Running if their pool sets "
                "gateway.serveRunning."
            )
            return Refusal(Outcome.NOT_AUTO, "NotAuto", message)
        if self._view.pool_of(namespace, actor) is None:
            message = f"There is no WorkerPool {actor.pool} in namespace {namespace}. Apply it."
            return Refusal(Outcome.UNAVAILABLE, Reason.POOL_NOT_FOUND, message)
        if ticket.port and ticket.port not in (ports := self._view.ports_of(namespace, actor)):
            message = (
                f"Port {ticket.port} is not among the actor's TCP ports ({', '.join(map(str, ports)) or 'none'}). "
                "Declare it in the pool's template, and change spec.restart if the actor has already started."
            )
            return Refusal(Outcome.NOT_FOUND, "PortNotDeclared", message)
        return None

    async def _look_up(self, call: Call) -> Ticket:
        """Bring the view up to date and check again. A new pod gets time for its address to be published."""
        await self._catch_up((call.namespace, call.name))
        if match := _WITH_PORT.fullmatch(call.name):
            await self._catch_up((call.namespace, match[2]))
        give_up_at = time.monotonic() + self._settings.new_pod_timeout
        while True:
            caller, certain = self._identify(call.address)
            if self._view.fresh:
                if not isinstance(result := self._try(ticket := self._ticket(call, caller)), Refusal):
                    return ticket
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
