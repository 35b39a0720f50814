"""The operator's way in: reports and commands over mutual TLS."""

import asyncio
from collections.abc import Callable
from typing import Annotated
from weakref import WeakValueDictionary

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BeforeValidator, ValidationError

from unpin.agent.copies.copies import Copies
from unpin.agent.inventory import Inventory
from unpin.agent.jobs import Jobs
from unpin.agent.runs.runs import Runs, StillRunning
from unpin.agent.server.fence import Fence, Stale, StaleEpoch
from unpin.agent.server.networks import Networks
from unpin.agentclient import wire
from unpin.api.agent import (
    CancelRun,
    Command,
    DeleteCopy,
    Envelope,
    FetchCopy,
    FinishHandover,
    ForgetRun,
    Job,
    PauseRun,
    StartRun,
    StopRun,
)
from unpin.api.model import Model
from unpin.pki.tls import AgentIdentity
from unpin.store import StoreError

# Etcd holds no larger object, so no pool's template is larger.
MAX_COMMAND_BYTES = 2 << 20


class _Watch(Model):
    epoch: int
    session: str | None = None
    since: int | None = None
    gateways: Annotated[tuple[str, ...], BeforeValidator(str.split)] | None = None


class Server:
    """Answers the operator's requests for reports, and passes each command to the part that carries it out."""

    def __init__(
        self,
        identity: Callable[[], AgentIdentity],
        fence: Fence,
        inventory: Inventory,
        runs: Runs,
        copies: Copies,
        jobs: Jobs,
        networks: Networks,
    ) -> None:
        self.closing = False  # commands are turned away, and reports go on
        self._identity = identity
        self._fence = fence
        self._inventory = inventory
        self._runs = runs
        self._copies = copies
        self._jobs = jobs
        self._networks = networks
        self._turns = WeakValueDictionary[tuple[bool, str, str], asyncio.Lock]()

    def application(self) -> web.Application:
        @web.middleware
        async def admit_operator(request: web.Request, handler: Handler) -> web.StreamResponse:
            if not self._identity().is_operator(request.get_extra_info("peercert") or {}):
                return web.Response(status=403, text="only the operator may command an agent")
            try:
                return await handler(request)
            except StaleEpoch as error:
                return web.Response(status=wire.DEPOSED, text=str(error))
            except Stale as error:
                return web.Response(status=409, text=str(error))
            except ValidationError as error:
                return web.Response(status=400, text=str(error))
            except (StillRunning, StoreError, OSError) as error:
                return web.Response(status=503, text=str(error))

        application = web.Application(middlewares=[admit_operator], client_max_size=MAX_COMMAND_BYTES)
        application.router.add_get(wire.REPORT_PATH, self._watch)
        application.router.add_put(wire.COMMAND_PATH, self._command)
        return application

    async def _watch(self, request: web.Request) -> web.Response:
        """Answer with the changes since the operator's last report, and wait for some if there are none."""
        watch = _Watch.model_validate(dict(request.query))
        await self._fence.raise_to(self._identity().authority, watch.epoch)
        self._networks.hear(watch.gateways)
        since = watch.since if watch.session == self._inventory.session else None
        await self._inventory.wait_for_change(since, wire.POLL_SECONDS)
        self._fence.check(watch.epoch)
        return self._report(since)

    async def _command(self, request: web.Request) -> web.Response:
        """Carry out a command unless it is stale. Commands for the same run or copy take turns."""
        authority = self._identity().authority
        envelope = Envelope.model_validate_json(await request.read())
        await self._fence.raise_to(authority, envelope.epoch)
        if envelope.session != self._inventory.session:
            raise Stale(f"session {envelope.session} is over: the agent has restarted")
        command = envelope.command
        subject = isinstance(command, FetchCopy | DeleteCopy | Job), command.namespace, command.id
        async with self._turns.setdefault(subject, asyncio.Lock()):
            if self.closing:
                return web.Response(status=503, text="the agent is shutting down")
            self._fence.admit(subject, envelope.epoch, envelope.serial)
            await self._carry_out(command)
        return self._report(envelope.seen)

    async def _carry_out(self, command: Command) -> None:
        match command:
            case StartRun():
                await self._runs.start(command)
                self._networks.expect(command)
            case PauseRun():
                self._runs.pause(command)
            case FinishHandover():
                self._runs.finish_handover(command)
            case CancelRun():
                await self._runs.cancel(command)
            case StopRun():
                await self._runs.stop(command)
            case ForgetRun():
                await self._runs.forget(command)
            case FetchCopy():
                await self._copies.fetch(command)
            case DeleteCopy():
                await self._runs.release((command.namespace, command.id))
                await self._jobs.release((command.namespace, command.id))
                await self._copies.delete(command)
            case _:
                await self._jobs.start(command)

    def _report(self, since: int | None) -> web.Response:
        report = self._inventory.report(since)
        return web.json_response(text=report.model_dump_json(by_alias=True, exclude_defaults=True))
