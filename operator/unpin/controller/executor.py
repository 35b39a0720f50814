"""Carries out the actions that any kind's plan may have: writes, live reads, commands and Events."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import structlog

from unpin.api import names
from unpin.api.agent import Envelope
from unpin.api.model import Json
from unpin.controller.mirror import Mirror
from unpin.controller.ports import Agents, Api
from unpin.core import plan as plans
from unpin.core.cluster.chores import Subject
from unpin.core.cluster.objects import Key, Object, key_of
from unpin.core.cluster.view import Rejection
from unpin.core.snapshot import leftovers
from unpin.kube.errors import Conflict, KubeError, NotFound, Rejected, Unavailable

log = structlog.get_logger(__name__)

# A reconcile keeps its place until its command is answered, so an agent that hangs must not get them all.
MOST_COMMANDS_TO_ONE_AGENT = 16


class Outdated(Exception):
    """The plan was made from a view that has since been corrected."""


class Busy(Exception):
    """The agent has too many commands to answer."""


class AddressedCommand(NamedTuple):
    """A command that is ready to send: it has its serial number, and its agent's address."""

    host: str
    envelope: Envelope


type Step = plans.Local | AddressedCommand


class Executor:
    """Carries out the steps of plans, and puts each answer into the view."""

    def __init__(
        self,
        api: Api,
        agents: Agents,
        mirror: Mirror,
        post_event: Callable[[plans.PostEvent], None],
        clock: Callable[[], float],
        save_leftovers: Callable[[], Awaitable[None]],
    ) -> None:
        self._save_leftovers = save_leftovers
        self._api, self._agents, self._post_event, self._clock = api, agents, post_event, clock
        self._mirror, self._updater, self._view = mirror, mirror.updater, mirror.view
        self._serials = count(1)
        self._unanswered: Counter[str] = Counter()  # commands, by host

    async def settle_uncertain_writes(self, key: Subject) -> None:
        """Read live each object that an earlier reconcile of this key wrote to without getting an answer."""
        uncertain = self._view.ledger.uncertain
        for target in [target for target, (_, writer) in uncertain.items() if writer == key]:
            await self._mirror.read(target)

    def steps(self, plan: plans.Plan, epoch: int) -> Iterator[Step]:
        """Yield the plan's actions in order, and raise Outdated as soon as this replica no longer leads.

        All commands get their serial numbers and sessions before the first step. They are thus those of the
        decision, and a slow plan cannot undo a later one.
        """
        steps = [
            self._address(action, epoch) if isinstance(action, plans.SendCommand) else action
            for action in plan.actions
        ]
        for step in steps:
            if not self._view.is_leading():
                raise Outdated
            yield step

    async def carry_out(self, key: Subject, step: Step) -> None:
        """Carry out one step of the key's plan. A step that is particular to a kind is left to its module."""
        match step:
            case AddressedCommand(host, envelope):
                await self._send_command(host, envelope)
            case plans.Confirm(target, seen):
                live = await self._mirror.read(target)
                version = int(live["metadata"]["resourceVersion"]) if live else None
                if version != (seen.metadata.resource_version if seen else None):
                    raise Outdated
            case plans.PostEvent(obj, reason, message):
                log.info(reason, about=str(key_of(obj)), message=message)
                self._post_event(step)
            case plans.Create(target, body):
                await self.create(key, step, self._api.create(target.kind, target.namespace, body))
            case plans.WriteStatus(obj, status):
                await self._note_leftovers(step)
                target = key_of(obj)
                metadata = {"name": target.name, "namespace": target.namespace, **_precondition(obj)}
                body = {"apiVersion": names.API_VERSION, "kind": target.kind, "metadata": metadata}
                body["status"] = status.to_json()
                await self._write(key, step, self._api.replace_status(*target, body))
            case plans.Patch(obj, metadata):
                await self._note_leftovers(step)
                patch = {"metadata": metadata | _precondition(obj)}
                await self._write(key, step, self._api.patch(*key_of(obj), patch))
            case plans.Delete(obj, grace, if_unchanged):
                version = obj.metadata.resource_version if if_unchanged else None
                await self._write(key, step, self._api.delete(*key_of(obj), obj.metadata.uid, grace, version))
            case _:
                raise TypeError(f"the reconcile of {key} does not handle {type(step).__name__}")

    async def create(
        self,
        key: Subject,
        action: plans.Create,
        request: Awaitable[Json],
        describe: Callable[[Rejected], str] = str,
    ) -> None:
        """Await a request that creates an object, and note a refusal so that the key's status can show it."""
        try:
            await self._write(key, action, request)
        except Rejected as error:
            self.note_rejection(key, describe(error))
            raise
        if isinstance(key, Key):
            self._view.rejections.pop(key, None)

    def note_rejection(self, key: Subject, cause: str) -> None:
        """Note in the view that the API server refused something that was to be made for this key."""
        if isinstance(key, Key) and (obj := self._view.get(key)):
            self._view.rejections[key] = Rejection(obj.metadata.generation, cause, self._clock())

    async def _note_leftovers(self, write: plans.WriteStatus | plans.Patch) -> None:
        """Save a note of the copies that a write gives up. After the write, a next leader could not find them."""
        if noted := leftovers.before_write(self._view, write, self._clock()):
            self._updater.add_leftovers(noted)
            with suppress(KubeError):  # no recovery waits for this, and it is tried again every second
                await self._save_leftovers()
            if not self._view.is_leading():
                raise Outdated

    async def _write(self, key: Subject, action: plans.Write, request: Awaitable[Json | None]) -> None:
        """Await a write, and put its outcome into the view. With no answer, the write is uncertain."""
        target = action.key if isinstance(action, plans.Create) else key_of(action.obj)
        log.debug("write", target=str(target), action=type(action).__name__)
        try:
            answer = await request
        except (Conflict, NotFound) as error:
            await self._mirror.read(target)
            if isinstance(action, plans.Delete) and isinstance(error, NotFound):
                return
            raise Outdated from error
        except Unavailable:
            self._view.ledger.mark_uncertain(target, key)
            raise
        if answer is not None:
            self._mirror.observe(target.kind, answer)
        elif isinstance(action, plans.Delete):
            self._updater.forget(target, action.obj.metadata.uid, self._clock())

    def _address(self, action: plans.SendCommand, epoch: int) -> AddressedCommand:
        header = self._view.inventories[action.node].header
        assert header is not None  # the core sends commands only to agents that are connected
        envelope = Envelope(
            epoch=epoch,
            serial=next(self._serials),
            session=header.session,
            seen=header.sequence,
            command=action.command,
        )
        return AddressedCommand(self._view.node(action.node).host, envelope)

    async def _send_command(self, host: str, envelope: Envelope) -> None:
        if self._unanswered[host] >= MOST_COMMANDS_TO_ONE_AGENT:
            raise Busy
        log.debug("command", host=host, kind=envelope.command.kind, id=envelope.command.id)
        self._unanswered[host] += 1
        try:
            report = await self._agents.send(host, envelope)
        finally:
            self._unanswered[host] -= 1
            if not self._unanswered[host]:
                del self._unanswered[host]
        self._updater.report(report, self._clock(), watched=False)


def _precondition(obj: Object) -> dict[str, str]:
    return {"uid": obj.metadata.uid, "resourceVersion": str(obj.metadata.resource_version)}
