"""One actor, as a program drives it."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from yarl import URL

from unpin.api.actor import ActorStatus, PausedActor, WantedState
from unpin.api.model import Json
from unpin.api.reasons import Reason
from unpin.client import snapshots
from unpin.client.errors import CommandFailed, Conflict, NotFound
from unpin.client.files import AsyncFiles
from unpin.client.jobs import AsyncJob, start_job
from unpin.client.processes import MAX_OUTPUT_BYTES, AsyncProcess, Command, communicate, streaming
from unpin.client.reference import ACTOR, Reference
from unpin.client.remedies import is_current
from unpin.client.results import Result
from unpin.client.specs import State, hash_of, inherited_from, named, to_retry
from unpin.client.urls import Url
from unpin.client.waiting import (
    NEEDS_A_PERSON,
    WAIT_SECONDS,
    NotYet,
    cannot_run,
    deadline_in,
    error_of,
    pause_has_failed,
    seconds_until,
    until,
)

_QUOTED_CHARACTERS = 1000


class AsyncActor:
    """An actor. `AsyncClient` makes and finds them."""

    def __init__(self, reference: Reference, gateway: URL | None = None, token: str | None = None) -> None:
        self.name = reference.name
        self.files = AsyncFiles(reference)
        self._reference = reference
        self._gateway = gateway
        self._token = token

    def __repr__(self) -> str:
        return f"<actor {self._reference.connection.namespace}/{self.name}>"

    async def status(self) -> ActorStatus:
        return (await self._reference.read()).status

    async def run(
        self,
        command: Command,
        *,
        stdin: bytes | str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str = "",
        timeout: float | None = None,
        check: bool = False,
        max_output: int = MAX_OUTPUT_BYTES,
    ) -> Result:
        """Run a command to its end. A string goes to /bin/sh, and a list of words needs no shell.

        After `timeout` seconds the command is killed. With `check`, an exit code other than 0 is an error.
        """
        async with streaming(self._reference, command, stdin is not None, env, cwd, timeout) as process:
            result = await communicate(process, stdin, max_output)
        if check and result.exit_code:
            said = (result.stderr or result.stdout).strip()[-_QUOTED_CHARACTERS:]
            raise CommandFailed(
                f"{self.name}: the command ended with {result.exit_code}: {said}".rstrip(": "), result
            )
        return result

    @asynccontextmanager
    async def stream(
        self,
        command: Command,
        *,
        stdin: bool = False,
        env: Mapping[str, str] | None = None,
        cwd: str = "",
        timeout: float | None = None,
    ) -> AsyncIterator[AsyncProcess]:
        """Run a command, and talk to it while it runs. It is killed if it outlasts the block."""
        async with streaming(self._reference, command, stdin, env, cwd, timeout) as process:
            yield process

    async def start(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str = "",
        log_directory: str = "/tmp",
    ) -> AsyncJob:
        """Start a command in the background. It outlasts this program, and pauses, checkpoints and moves."""
        return await start_job(self._reference, command, env, cwd, log_directory)

    def job(self, id: str) -> AsyncJob:
        """Return the job with this id, which `start` gave in this actor or in the one that it was forked from."""
        return AsyncJob(self._reference, id)

    def url(self, port: int | None = None) -> Url:
        """Return where the gateway serves a port that the pool's template declares. The default is the first."""
        label = self.name if port is None else f"{port}-{self.name}"
        return Url.of(f"{label}.{self._reference.connection.namespace}", self._gateway, self._token)

    async def wait(self, timeout: float | None = WAIT_SECONDS) -> None:
        """Wait until the actor is ready. One in state Auto is woken, and one in state Paused is an error."""
        deadline = deadline_in(timeout)
        if (await self._reference.read()).spec.state is WantedState.AUTO:
            await AsyncFiles(replace(self._reference, wake_timeout=timeout)).stat("/")

        def is_ready(actor: PausedActor) -> bool:
            if actor.spec.state is WantedState.PAUSED or cannot_run(actor, self._reference.is_new):
                raise error_of(actor)
            is_idle_again = actor.spec.state is WantedState.AUTO and actor.status.holds("Paused")
            return actor.status.holds("Ready") or is_idle_again

        await self._until(is_ready, deadline)

    async def pause(self, *, keep_auto: bool = True, timeout: float | None = WAIT_SECONDS) -> None:
        """Pause the actor, and wait for its snapshot.

        One in state Auto is put back in that state, so that a call or a request wakes it, unless `keep_auto` is off.
        """

        def paused(actor: PausedActor) -> Json:
            failed_before = actor.status.reason("Paused") == Reason.CHECKPOINT_FAILED
            return {"state": WantedState.PAUSED} | (to_retry(actor) if failed_before else {})

        def is_paused(actor: PausedActor) -> bool:
            if actor.spec.state is not WantedState.PAUSED:
                raise Conflict(f"{self.name}: someone else has set its state to {actor.spec.state} meanwhile")
            if pause_has_failed(actor):
                raise error_of(actor, "Paused")
            if actor.status.phase in NEEDS_A_PERSON:
                raise error_of(actor)
            return actor.status.holds("Paused")

        before = await self._reference.change(paused)
        try:
            await self._until(is_paused, deadline_in(timeout))
        finally:
            if keep_auto and before.spec.state is WantedState.AUTO:
                await self._reference.change(lambda actor: _leave_paused(actor, WantedState.AUTO))

    async def resume(self, *, retry: bool = False, timeout: float | None = WAIT_SECONDS) -> None:
        """Resume the actor, and wait until it is ready. One in state Auto stays in that state.

        `retry` releases one that is Failed or Lost. A Lost one goes back to an older state.
        """

        def resumed(actor: PausedActor) -> Json:
            is_held = retry and actor.status.phase in NEEDS_A_PERSON
            return _leave_paused(actor, WantedState.RUNNING) | (to_retry(actor) if is_held else {})

        await self._reference.change(resumed)
        await self.wait(timeout)

    async def set_state(self, state: State) -> None:
        """Set `spec.state`, and do not wait."""
        await self._reference.change(lambda _: {"state": state})

    async def checkpoint(self, name: str | None = None, *, timeout: float | None = WAIT_SECONDS) -> str:
        """Save the actor's state while it runs on, and return the Snapshot's name.

        One that you name outlives the actor. Any other is deleted with it.
        """
        await self._reference.read()
        return await snapshots.take(self._reference, name, deadline_in(timeout))

    async def revert(self, snapshot: str, *, timeout: float | None = WAIT_SECONDS) -> None:
        """Drop the actor's present memory and files, and go back to one of its checkpoints or to its origin."""

        def is_settled(actor: PausedActor) -> bool:
            if actor.spec.revert_to != snapshot:
                raise Conflict(f"{self.name}: someone else has changed spec.revertTo meanwhile")
            return actor.status.holds("Reverted") or actor.status.reason("Reverted") == Reason.REVERT_REFUSED

        deadline = deadline_in(timeout)
        await self._reference.change(lambda actor: {"revertTo": snapshot, "retry": actor.spec.retry + 1})
        settled = await self._until(is_settled, deadline, "Reverted")
        # While the field is set, any later retry would revert the actor.
        await self._reference.change(lambda actor: {"revertTo": None} if actor.spec == settled.spec else {})
        if not settled.status.holds("Reverted"):
            raise error_of(settled, "Reverted")
        if settled.spec.state is WantedState.RUNNING:
            await self.wait(seconds_until(deadline))

    async def fork(
        self,
        name: str | None = None,
        *,
        token: str | None = None,
        labels: Mapping[str, str] | None = None,
        timeout: float | None = WAIT_SECONDS,
    ) -> "AsyncActor":
        """Start one new actor from this one's present state. See `forks`."""
        return (await self.forks(1 if name is None else [name], token=token, labels=labels, timeout=timeout))[
            0
        ]

    async def forks(
        self,
        names: int | Sequence[str],
        *,
        token: str | None = None,
        labels: Mapping[str, str] | None = None,
        timeout: float | None = WAIT_SECONDS,
    ) -> list["AsyncActor"]:
        """Start new actors, so many or with these names, from one checkpoint of this one.

        They get its spec, with its token unless you give another. They do not get its labels, by which a GitOps tool
        would prune them. Those in state Running are waited for. If that fails, or one cannot be made, all are deleted.
        """
        if isinstance(names, str):
            raise TypeError("forks takes a number or a list of names; for one name, use fork")
        deadline, connection = deadline_in(timeout), self._reference.connection
        origin = await self._reference.read()
        spec = inherited_from(origin) | {
            "state": origin.spec.state,
            "onWorkerLoss": origin.spec.on_worker_loss,
        }
        spec |= {} if token is None else {"tokenSha256": hash_of(token)}
        given = [None] * names if isinstance(names, int) else names
        wanted = [named(name, self.name) | {"labels": dict(labels or {})} for name in given]
        for metadata in wanted:  # a name that is taken must not cost a checkpoint
            await connection.create(ACTOR, metadata, spec, dry_run=True)

        snapshot = await snapshots.take(self._reference, None, deadline)
        forks: list[AsyncActor] = []
        try:
            for metadata in wanted:
                made = (await connection.create(ACTOR, metadata, spec | {"fromSnapshot": snapshot}))[
                    "metadata"
                ]
                reference = replace(self._reference, name=made["name"], uid=made["uid"])
                forks.append(AsyncActor(reference, self._gateway, token or self._token))
            await snapshots.give(connection, snapshot, [fork._reference for fork in forks])
            for fork in forks if origin.spec.state is WantedState.RUNNING else ():
                await fork.wait(seconds_until(deadline))
        except BaseException:  # the caller would never learn their names
            for fork in forks:
                await fork.delete(wait=False)
            await snapshots.give(connection, snapshot, owners=())
            raise
        return forks

    async def delete(self, *, wait: bool = True, timeout: float | None = WAIT_SECONDS) -> None:
        """Delete the actor, with its state, and wait until it is gone. It is no error if it is gone already."""

        async def look() -> None:
            raise NotYet(error_of(await self._reference.read()))

        with suppress(NotFound, Conflict):  # the second is for another actor of its name
            await self._reference.connection.delete(ACTOR, self.name, self._reference.uid)
            if wait:
                await until(look, deadline_in(timeout))

    async def _until(
        self, is_done: Callable[[PausedActor], bool], deadline: float, condition: str = "Ready"
    ) -> PausedActor:
        """Wait until a status that describes the present spec is as wanted. A timeout quotes the condition."""

        async def look() -> PausedActor:
            actor = await self._reference.read()
            if is_current(actor) and is_done(actor):
                return actor
            raise NotYet(error_of(actor, condition))

        return await until(look, deadline)


def _leave_paused(actor: PausedActor, state: WantedState) -> Json:
    return {"state": state} if actor.spec.state is WantedState.PAUSED else {}
