"""Stops this node's actors when its Node is deleted, before the operator may start them elsewhere."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import structlog

from unpin.agent.cluster.api import ClusterError
from unpin.agent.cluster.takeover import Takeover

log = structlog.get_logger(__name__)


@dataclass(frozen=True)
class Timing:
    """The seconds that each phase may take.

    With a slow request at each end, these add up to less than SELF_FENCE_SECONDS.
    """

    poll: float = 4.0
    patience: float = 24.0  # a Node that is registered again within this time disturbs nothing
    pause: float = 15.0


class SelfFence:
    def __init__(self, actors: Takeover, has_node: Callable[[], Awaitable[bool]], timing: Timing) -> None:
        self._actors = actors
        self._has_node = has_node
        self._timing = timing
        self._seen = False
        self._deadline: float | None = None  # set while the API server's last word is "deleted"
        self._fenced = False

    async def watch(self) -> None:
        """Poll for the Node for ever, and stop its actors once it has been missing for too long."""
        while True:
            await self._poll()
            remaining = float("inf") if self._deadline is None else self._deadline - time.monotonic()
            if remaining <= 0 and not self._fenced:
                await self._fence()
            await asyncio.sleep(remaining if 0 < remaining < self._timing.poll else self._timing.poll)

    async def before_exit(self) -> None:
        """Stop the actors at once if the Node is deleted.

        A deleted Node's pods are collected, this one too, and no agent comes after it.
        """
        await self._poll()
        if self._deadline is not None:
            await self._fence()

    async def _poll(self) -> None:
        try:
            exists = await self._has_node()
        except ClusterError as error:
            log.warning("cannot tell whether the Node exists", error=str(error))
            return
        if exists:
            self._seen, self._deadline, self._fenced = True, None, False
            self._actors.lift_fence()
        elif self._deadline is None:
            # If this agent never saw the Node, it cannot know how much of the time is left.
            self._deadline = time.monotonic() + (self._timing.patience if self._seen else 0)

    async def _fence(self) -> None:
        log.warning("the Node is deleted: pausing its actors")
        self._fenced = True
        await self._actors.fence("the node's Node object was deleted", self._timing.pause)
