"""The client for programs without asyncio. Each class wraps its asynchronous twin, whose methods document it."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from functools import wraps
from typing import Any, Concatenate, Self

from unpin.client.actor import AsyncActor
from unpin.client.client import AsyncClient
from unpin.client.files import AsyncFiles
from unpin.client.jobs import AsyncJob
from unpin.client.processes import AsyncProcess
from unpin.client.results import Output
from unpin.client.urls import Url
from unpin.client.waiting import WAIT_SECONDS
from unpin.threads import cancel_once


class _Loop:
    """An event loop on a thread of its own, so that any thread can call, be it one that has a loop already."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="unpin-client", daemon=True)
        self._thread.start()

    @property
    def is_closed(self) -> bool:
        return not self._thread.is_alive()

    def run[T](self, work: Coroutine[Any, Any, T]) -> T:
        if self.is_closed or threading.current_thread() is self._thread:
            work.close()
            raise RuntimeError(
                "the client is closed, or is called from one of its callbacks or after os.fork"
            )
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def close(self, last: Coroutine[Any, Any, None]) -> None:
        """End the calls of all threads, do one last piece of work, and stop."""

        async def finish() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                cancel_once(task)
            await asyncio.gather(*others, return_exceptions=True)
            await last

        self.run(finish())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class _Twin[A]:
    def __init__(self, twin: A, loop: _Loop) -> None:
        self._twin = twin
        self._loop = loop


def _blocking[A, **P, T](
    method: Callable[Concatenate[A, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Twin[A], P], T]:
    return _wrapping(method, lambda result, _: result)


def _wrapping[A, **P, T, U](
    method: Callable[Concatenate[A, P], Coroutine[Any, Any, T]], wrap: Callable[[T, _Loop], U]
) -> Callable[Concatenate[_Twin[A], P], U]:
    """Return a blocking method with the same arguments, whose result has gone through `wrap`."""

    @wraps(method)
    def call(self: _Twin[A], /, *args: P.args, **kwargs: P.kwargs) -> U:
        return wrap(self._loop.run(method(self._twin, *args, **kwargs)), self._loop)

    return call


def _entering[A, **P, T, U](
    method: Callable[Concatenate[A, P], AbstractAsyncContextManager[T]], wrap: Callable[[T, _Loop], U]
) -> Callable[Concatenate[_Twin[A], P], AbstractContextManager[U]]:
    """Do as `_wrapping` does, for a method that is used in `async with`."""

    @wraps(method)
    @contextmanager
    def enter(self: _Twin[A], /, *args: P.args, **kwargs: P.kwargs) -> Iterator[U]:
        manager = method(self._twin, *args, **kwargs)
        entered = self._loop.run(manager.__aenter__())
        try:
            yield wrap(entered, self._loop)
        finally:
            self._loop.run(manager.__aexit__(None, None, None))

    return enter


class Process(_Twin[AsyncProcess]):
    """A command that runs. Iterate over it for its output, as that comes."""

    read = _blocking(AsyncProcess.read)
    write = _blocking(AsyncProcess.write)
    close_stdin = _blocking(AsyncProcess.close_stdin)
    wait = _blocking(AsyncProcess.wait)

    def __iter__(self) -> Iterator[Output]:
        while output := self.read():
            yield output


class Job(_Twin[AsyncJob]):
    """A command in the background."""

    output = _blocking(AsyncJob.output)
    poll = _blocking(AsyncJob.poll)
    wait = _blocking(AsyncJob.wait)
    kill = _blocking(AsyncJob.kill)

    @property
    def id(self) -> str:
        return self._twin.id

    @property
    def log(self) -> str:
        return self._twin.log


class Files(_Twin[AsyncFiles]):
    """An actor's files."""

    read = _blocking(AsyncFiles.read)
    read_text = _blocking(AsyncFiles.read_text)
    write = _blocking(AsyncFiles.write)
    list = _blocking(AsyncFiles.list)
    stat = _blocking(AsyncFiles.stat)
    exists = _blocking(AsyncFiles.exists)
    mkdir = _blocking(AsyncFiles.mkdir)
    remove = _blocking(AsyncFiles.remove)
    upload = _blocking(AsyncFiles.upload)
    download = _blocking(AsyncFiles.download)


def _actor(twin: AsyncActor, loop: _Loop) -> "Actor":
    return Actor(twin, loop)


def _actors(twins: list[AsyncActor], loop: _Loop) -> list["Actor"]:
    return [Actor(twin, loop) for twin in twins]


class Actor(_Twin[AsyncActor]):
    """An actor. `Client` makes and finds them."""

    status = _blocking(AsyncActor.status)
    run = _blocking(AsyncActor.run)
    stream = _entering(AsyncActor.stream, Process)
    start = _wrapping(AsyncActor.start, Job)
    wait = _blocking(AsyncActor.wait)
    pause = _blocking(AsyncActor.pause)
    resume = _blocking(AsyncActor.resume)
    set_state = _blocking(AsyncActor.set_state)
    checkpoint = _blocking(AsyncActor.checkpoint)
    revert = _blocking(AsyncActor.revert)
    fork = _wrapping(AsyncActor.fork, _actor)
    forks = _wrapping(AsyncActor.forks, _actors)
    delete = _blocking(AsyncActor.delete)

    def __repr__(self) -> str:
        return repr(self._twin)

    @property
    def name(self) -> str:
        return self._twin.name

    @property
    def files(self) -> Files:
        return Files(self._twin.files, self._loop)

    def job(self, id: str) -> Job:
        return Job(self._twin.job(id), self._loop)

    def url(self, port: int | None = None) -> Url:
        return self._twin.url(port)


class Client(_Twin[AsyncClient]):
    """The actors of one namespace. It takes the arguments of `AsyncClient`, and threads can share it."""

    def __init__(
        self,
        namespace: str | None = None,
        *,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        gateway: str | None = None,
        wake_timeout: float | None = WAIT_SECONDS,
    ) -> None:
        twin = AsyncClient(
            namespace, kubeconfig=kubeconfig, context=context, gateway=gateway, wake_timeout=wake_timeout
        )
        super().__init__(twin, _Loop())
        atexit.register(self.close)

    create = _wrapping(AsyncClient.create, _actor)
    get = _wrapping(AsyncClient.get, _actor)
    actors = _wrapping(AsyncClient.actors, _actors)
    delete_snapshot = _blocking(AsyncClient.delete_snapshot)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections, which kills the commands that are not jobs. The actors stay."""
        atexit.unregister(self.close)
        if not self._loop.is_closed:
            self._loop.close(self._twin.close())
