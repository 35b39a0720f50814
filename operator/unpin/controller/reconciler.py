"""Takes a key, has the core decide, and carries the plan out."""

from collections import Counter
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import structlog

from unpin.agentclient import AgentRefused, AgentUnreachable, Deposed
from unpin.api import names
from unpin.api.agent import Envelope
from unpin.api.model import Json
from unpin.api.object_store import ObjectStore
from unpin.controller.mirror import Mirror
from unpin.controller.ports import Agents, Api, Install
from unpin.controller.queue import Queue, Urgency
from unpin.controller.resume_timing import ResumeTimer
from unpin.core import plan as plans
from unpin.core.cluster.chores import Chore, Subject
from unpin.core.cluster.objects import Key, Kind, Object, Pod, Role, key_of, node_key, parse
from unpin.core.cluster.view import Rejection, StoreSecret, View
from unpin.core.decisions import decide
from unpin.core.pool import seals
from unpin.core.settings import Settings, backoff
from unpin.core.updates.updater import ViewUpdater
from unpin.kube.errors import Conflict, KubeError, NotFound, Rejected, Unavailable

log = structlog.get_logger(__name__)

# Pools and nodes sum up many objects. Each rests between decisions, the longer the more they cost.
_LEAST_REST = {Kind.POOL: 0.1, Kind.NODE: 0.02, Kind.POD: 0.02}
_LEAST_REST_OF_A_CHORE = 0.02
_REST_PER_SECOND_OF_WORK = 10
# A pool's count of free slots can wait, or its write would race the one that a resume is waiting for.
_POOL_GIVES_WAY_FOR = 0.25
# A command holds its place until it is answered, so an agent that hangs must not get them all.
MOST_COMMANDS_TO_ONE_AGENT = 16


class Outdated(Exception):
    """The plan was made from a view that has since been corrected."""


class Busy(Exception):
    """The agent has too many commands to answer."""


class _Letter(NamedTuple):
    host: str
    envelope: Envelope


class Reconciler:
    def __init__(
        self,
        api: Api,
        agents: Agents,
        install: Install,
        notify: Callable[[plans.PostEvent], None],
        settings: Settings,
        clock: Callable[[], float],
    ) -> None:
        self.queue = Queue()
        self.view = View(settings)
        self.updater = ViewUpdater(self.view, self.wake)
        self.mirror = Mirror(api, self.updater, clock)
        self.epoch = 0
        self.leading: Callable[[], bool] = lambda: False
        self.view.is_leading = lambda: self.leading()
        self.on_deposed: Callable[[], None] = lambda: None
        self._api, self._agents, self._install, self._clock = api, agents, install, clock
        self._notify = notify
        self._timer = ResumeTimer(self.view)
        self._serials = count(1)
        self._failures: Counter[Subject] = Counter()
        self._unanswered: Counter[str] = Counter()  # commands, by host
        self._giving_way: dict[Subject, float] = {}  # pools, until when; at most once between two decisions

    def take_over(self) -> None:
        """Once every kind is listed. Each agent gets the full time to answer, and everything is looked at."""
        now = self.view.synced_at = self._clock()
        self._timer.forget()
        self.updater.recall_drains()
        # A refusal from an earlier term may have been mended since.
        self.view.store_secrets = {
            place: StoreSecret(keys.access) for place, keys in self.view.store_secrets.items()
        }
        for node, inventory in list(self.view.inventories.items()):
            if inventory.lost_at is not None:
                inventory.lost_at = now
            self.updater.refresh_node(node, now)
        self.updater.wake(map(node_key, self.view.nodes))
        for kind in (Kind.POOL, Kind.SNAPSHOT, Kind.ACTOR):
            self.updater.wake(self.view.objects[kind])
        self.updater.wake(
            key for key, pod in self.view.objects[Kind.POD].items() if isinstance(pod, Pod) and pod.change
        )

    def wake(self, key: Subject) -> None:
        if self.leading() and isinstance(key, Key):
            self._timer.heard(key, self._clock())
        self.queue.add(key, self._urgency(key))

    def _urgency(self, key: Subject) -> Urgency:
        if isinstance(key, Chore) or key.kind in (Kind.POOL, Kind.NODE, Kind.POD):
            return Urgency.NORMAL
        snapshot = self.view.snapshot(key.namespace, key.name) if key.kind is Kind.SNAPSHOT else None
        if snapshot and not snapshot.metadata.controller(Kind.ACTOR):
            return Urgency.NORMAL  # a user's own, which any number of forks may wait for
        actor = self.view.actor(key.namespace, (snapshot.spec.actor or "") if snapshot else key.name)
        if actor is None:
            return Urgency.BACKGROUND
        if not actor.status.conditions:
            return Urgency.NORMAL
        changed = actor.status.observed_generation != actor.metadata.generation
        under_way = actor.status.run is not None and not actor.status.holds("Ready")
        awaited = actor.status.waiting or self.view.requests.has_waiting(actor)
        return Urgency.RESUME if changed or under_way or awaited else Urgency.BACKGROUND

    async def reconcile(self, key: Subject) -> None:
        """For a key taken from the queue. No failure of one key reaches another."""
        if self._clock() < (until := self._giving_way.get(key, 0.0)):
            self.wake(key)
            self.queue.done(key, until)
            return
        self._giving_way.pop(key, None)
        rest = _LEAST_REST_OF_A_CHORE if isinstance(key, Chore) else _LEAST_REST.get(key.kind, 0.0)
        with structlog.contextvars.bound_contextvars(object=str(key)):
            try:
                took = await self._decide_and_act(key)
                rest = rest and max(rest, _REST_PER_SECOND_OF_WORK * took)
                del self._failures[key]
            except (Outdated, Busy):
                self._retry(key, first=0.002)
            except (KubeError, AgentUnreachable, AgentRefused) as error:
                log.warning("will retry", cause=str(error))
                self._retry(key, first=0.1)
                if isinstance(error, Deposed):
                    self.on_deposed()
            except Exception:
                log.exception("will retry after an unexpected error")
                self._retry(key, first=1.0)
            finally:
                self.queue.done(key, self._clock() + rest if rest else None)

    def _retry(self, key: Subject, first: float) -> None:
        self._failures[key] += 1
        self.queue.add_at(key, self._clock() + backoff(self._failures[key], first, 15), self._urgency(key))

    async def _decide_and_act(self, key: Subject) -> float:
        """Returns how long the decision took."""
        ledger = self.view.ledger
        for uncertain in [target for target, (_, writer) in ledger.uncertain.items() if writer == key]:
            await self.mirror.read(uncertain)
        now = self._clock()
        if key == node_key(key.name):
            self.updater.refresh_node(key.name, now)
        plan = decide(self.view, key, now)
        took = self._clock() - now
        if isinstance(key, Key):
            self._timer.decided(key, plan, now)
        self.queue.add_at(key, plan.again_at, self._urgency(key))
        self.updater.wake(plan.wakes)
        for reminded in plan.reminders:
            self.queue.add(reminded, Urgency.BACKGROUND)
        if plan.reservation and isinstance(key, Key):
            ledger.reservations[key] = plan.reservation
            self._giving_way.setdefault(plan.reservation.pool, now + _POOL_GIVES_WAY_FOR)
        # Serials and sessions are those of the decision, so a slow plan cannot undo a later one.
        steps = [
            self._sealed(action) if isinstance(action, plans.SendCommand) else action
            for action in plan.actions
        ]
        try:
            for step in steps:
                if not self.leading():
                    raise Outdated
                await (self._tell(step) if isinstance(step, _Letter) else self._carry_out(key, step))
        finally:
            if isinstance(key, Key) and key not in ledger.uncertain:
                self.updater.release_reservation(key)
        for place in dict.fromkeys(plan.stores_to_open):
            await self._open_store(*place)
            self.wake(key)
        return took

    async def _open_store(self, namespace: str, store: ObjectStore) -> None:
        last = self.view.store_secrets.get((namespace, store), StoreSecret())
        try:
            keys = StoreSecret(await self._install.store_access(namespace, store), read_at=self._clock())
        except (NotFound, Rejected) as error:
            keys = StoreSecret(last.access, str(error), isinstance(error, NotFound), self._clock())
        self.view.store_secrets[namespace, store] = keys

    async def _carry_out(self, key: Subject, action: plans.Local) -> None:
        match action:
            case plans.Confirm(target, seen):
                live = await self.mirror.read(target)
                version = int(live["metadata"]["resourceVersion"]) if live else None
                if version != (seen.metadata.resource_version if seen else None):
                    raise Outdated
            case plans.ProvideIdleProgram(pool):
                try:
                    await self._install.provide_idle_program(pool)
                except Rejected as error:
                    self._note_rejection(key, str(error))
                    raise
            case plans.PostEvent(obj, reason, message):
                log.info(reason, about=str(key_of(obj)), message=message)
                self._notify(action)
            case plans.NoteNode(node, notes):
                self.updater.note(node, notes)
            case plans.NoteUnknown(node, copies, sizes):
                self.view.unknown_copies[node] = copies
                self.view.unclaimed.replace(node, sizes)
            case plans.NoteChange(pool, changes):
                self.view.worker_changes[pool] = changes
            case plans.NoteLeftover(address, None):
                self.view.leftovers.pop(address, None)
            case plans.NoteLeftover(address, leftover) if leftover:
                self.view.leftovers[address] = leftover
            case plans.WriteStatus() | plans.Patch() | plans.Create() | plans.Delete():
                await self._write(key, action)

    def _sealed(self, action: plans.SendCommand) -> _Letter:
        header = self.view.inventories[action.node].header
        assert header is not None  # the core tells only agents that are connected
        envelope = Envelope(
            epoch=self.epoch,
            serial=next(self._serials),
            session=header.session,
            seen=header.sequence,
            command=action.command,
        )
        return _Letter(self.view.node(action.node).host, envelope)

    async def _tell(self, letter: _Letter) -> None:
        command = letter.envelope.command
        if self._unanswered[letter.host] >= MOST_COMMANDS_TO_ONE_AGENT:
            raise Busy
        log.debug("command", host=letter.host, kind=command.kind, id=command.id)
        self._unanswered[letter.host] += 1
        try:
            report = await self._agents.send(*letter)
        finally:
            self._unanswered[letter.host] -= 1
            if not self._unanswered[letter.host]:
                del self._unanswered[letter.host]
        self.updater.report(report, self._clock(), watched=False)

    async def _write(self, key: Subject, action: plans.Write) -> None:
        target = action.key if isinstance(action, plans.Create) else key_of(action.obj)
        began = self._clock()
        try:
            await self._send(target, action)
        except (Conflict, NotFound) as error:
            await self.mirror.read(target)
            if not (isinstance(action, plans.Delete) and isinstance(error, NotFound)):
                raise Outdated from error
        except Unavailable:
            self.view.ledger.mark_uncertain(target, key)
            raise
        except Rejected as error:
            if isinstance(action, plans.Create):
                # Each try at a guard has a new name, which would make each refusal news.
                cause = (
                    str(error).replace(target.name, "unpin-guard") if key.kind is Kind.NODE else str(error)
                )
                self._note_rejection(key, cause)
            raise
        if isinstance(action, plans.Create) and isinstance(key, Key):
            self.view.rejections.pop(key, None)
        elif isinstance(action, plans.WriteStatus):
            self._timer.recorded(action, began, self._clock())

    async def _send(self, target: Key, action: plans.Write) -> None:
        log.debug("write", target=str(target), action=type(action).__name__)
        match action:
            case plans.Create(_, body):
                if body["metadata"].get("labels", {}).get(names.ROLE_LABEL) == Role.GUARD:
                    owner = {"ownerReferences": [await self._install.guard_owner()]}
                    body = body | {"metadata": body["metadata"] | owner}
                answer = await self._api.create(target.kind, target.namespace, body)
                if body["metadata"].get("labels", {}).get(names.ROLE_LABEL) == Role.WORKER:
                    answer = await self._seal(body["metadata"], answer)
            case plans.WriteStatus(obj, status):
                metadata = {"name": target.name, "namespace": target.namespace, **_precondition(obj)}
                body = {"apiVersion": names.API_VERSION, "kind": target.kind, "metadata": metadata}
                answer = await self._api.replace_status(*target, body | {"status": status.to_json()})
            case plans.Patch(obj, metadata):
                answer = await self._api.patch(*target, {"metadata": metadata | _precondition(obj)})
            case plans.Delete(obj, grace):
                lingering = await self._api.delete(*target, uid=obj.metadata.uid, grace=grace)
                if lingering is None:
                    self.updater.forget(target, obj.metadata.uid, self._clock())
                    return
                answer = lingering
        self.mirror.observe(target.kind, answer)

    async def _seal(self, asked: Json, made: Json) -> Json:
        """As the API server made it, and not as it is by now, so that even the first change shows."""
        key, pod = self.mirror.observe(Kind.POD, made), parse(Kind.POD, made)
        assert isinstance(pod, Pod)
        seal = seals.sealed(self.view, pod, asked["labels"], asked["annotations"])
        return await self._api.patch(*key, {"metadata": seal | {"uid": pod.metadata.uid}})

    def _note_rejection(self, key: Subject, cause: str) -> None:
        if isinstance(key, Key) and (obj := self.view.get(key)):
            self.view.rejections[key] = Rejection(obj.metadata.generation, cause, self._clock())


def _precondition(obj: Object) -> dict[str, str]:
    return {"uid": obj.metadata.uid, "resourceVersion": str(obj.metadata.resource_version)}
