"""The controller's ports. A request travels, lands and is answered, and a fault may strike at each point."""

from dataclasses import dataclass

from tests.sim.harness.clock import suspend
from tests.sim.harness.controllers import GUARD_OWNER
from tests.sim.harness.faults import Fate
from unpin.agentclient import AgentUnreachable
from unpin.api.object_store import StoreAccess
from unpin.kube.errors import KubeError, NotFound, Rejected, Unavailable

LATEST_LANDING = 20  # seconds after its sender has given up
PAGE = 8


@dataclass(frozen=True)
class Call:
    verb: str  # get, list, create, status, patch, delete, or a command's kind
    key: tuple  # of the object, or (node, namespace, id)
    body: object = None

    @property
    def has_effect(self):
        return self.verb not in ("get", "list")


class Ports:
    def __init__(self, replica):
        self._replica, self._world, self._api = replica, replica.world, replica.world.api

    async def get(self, kind, namespace, name):
        key = str(kind), namespace, name
        return await self._request(Call("get", key), lambda: self._api.get(*key))

    async def pages(self, kind, namespace="", selector=""):
        call = Call("list", (str(kind),))

        def listed():
            found = (obj for obj in self._api.all(kind) if namespace in ("", obj.namespace))
            return [obj for obj in found if obj.matches(selector)], self._api.version

        items, version = await self._request(call, listed)
        for first in range(0, len(items) or 1, PAGE):
            if first:
                await self._world.clock.sleep(self._latency())
            yield items[first : first + PAGE], version

    async def create(self, kind, namespace, body):
        call = Call("create", (str(kind), namespace, body["metadata"]["name"]), body)
        return await self._request(call, lambda: self._api.create(kind, namespace, body))

    async def replace_status(self, kind, namespace, name, body):
        call = Call("status", (str(kind), namespace, name), body)
        return await self._request(call, lambda: self._api.replace_status(*call.key, body))

    async def patch(self, kind, namespace, name, merge_patch):
        call = Call("patch", (str(kind), namespace, name), merge_patch)
        return await self._request(call, lambda: self._api.patch(*call.key, merge_patch))

    async def delete(self, kind, namespace, name, uid=None, grace=None, version=None):
        call = Call("delete", (str(kind), namespace, name))
        return await self._request(call, lambda: self._api.delete(*call.key, uid, grace, version))

    async def guard_owner(self):
        await self._world.clock.sleep(self._latency())
        return {"kind": "ConfigMap", "name": "unpin-guards", "uid": GUARD_OWNER, "controller": True}

    async def provide_idle_program(self, pool):
        await self._world.clock.sleep(self._latency())

    async def store_access(self, namespace, store):
        await self._world.clock.sleep(self._latency())
        if namespace in self._api.emptied_namespaces:
            raise NotFound("the Secret is gone")
        if "Secret" in self._world.store.refuses:
            raise Rejected("the endpoint is not allowed")
        return StoreAccess(url=store.url, options={})

    async def send(self, host, envelope):
        world, command = self._world, envelope.command

        def land(answer, _):
            agent = world.agents.get(host)
            if agent and agent.machine.online:
                agent.receive(envelope, answer)
            else:
                world.clock.after(4, lambda: answer(AgentUnreachable("timed out")))

        node = world.agents[host].machine.name if host in world.agents else host
        call = Call(command.kind, (node, command.namespace, command.id), command)
        return await self._exchange(call, land, AgentUnreachable)

    def _request(self, call, effect):
        api = self._api

        def land(answer, fate):
            if fate is Fate.CONFLICT and call.has_effect and (obj := api.find(*call.key)):
                api.edit(obj, {"metadata": {"annotations": {"touched": str(api.version)}}})
            api.by_operator, before = True, api.version
            try:
                outcome = effect()
            except KubeError as error:
                outcome = error
            api.by_operator = False
            if fate is Fate.ANSWER_LOST and api.version != before:
                outcome = _Unconfirmed(api.find(*call.key))
            answer(outcome)

        return self._exchange(call, land, Unavailable)

    def _latency(self):
        return self._world.random.uniform(0.001, 0.01)

    async def _exchange(self, call, land, no_answer):
        world, replica = self._world, self._replica
        clock, random, fate = world.clock, world.random, world.faults.fate(call)
        world.model.called(replica, call)
        if world.trace and (call.has_effect or fate is not Fate.FINE):
            world.say(replica.name, call.verb, *call.key, "" if fate is Fate.FINE else f"[{fate.value}]")
        if fate is not Fate.FINE:
            world.model.blur(LATEST_LANDING + 10)

        def arm(resume):
            def fail(delay):
                clock.after(delay, lambda: resume(no_answer(fate.value)))

            def answer(outcome):
                if fate is Fate.CRASH_AFTER:
                    clock.after(0, replica.crash)
                elif fate is Fate.ANSWER_LOST:
                    lost = outcome if isinstance(outcome, _Unconfirmed) else no_answer(fate.value)
                    clock.after(random.choice((0.01, 5)), lambda: resume(lost))
                else:
                    delay = random.uniform(0.1, 5) if fate is Fate.SLOW else self._latency()
                    clock.after(delay, lambda: resume(outcome))

            if fate is Fate.CRASH_BEFORE:
                clock.after(0, replica.crash)
            elif fate is Fate.LOST or (fate is Fate.THROTTLED and random.random() < 0.5):
                fail(random.choice((0.01, 5)))
            elif fate is Fate.LATE:
                fail(0.01)
                clock.after(random.choice((0.02, 0.3, 3, LATEST_LANDING)), lambda: land(lambda _: None, fate))
            else:
                delay = random.uniform(1, 3) if fate is Fate.THROTTLED else self._latency()
                clock.after(delay, lambda: land(answer, fate))

        outcome = await suspend(arm)
        if isinstance(outcome, _Unconfirmed):
            if outcome.written:
                replica.unconfirmed[call.key] = outcome.written
            raise Unavailable(fate.value)
        if isinstance(outcome, Exception):
            world.say(replica.name, call.verb, *call.key, "fails:", outcome)
            raise outcome
        return outcome


@dataclass(frozen=True)
class _Unconfirmed:
    """A write that has landed, though its sender will never hear so."""

    written: object
