"""Checks who may use the console: whoever the API server has allowed to create a ticket."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from unpin.api import console
from unpin.api.console import Exec, Session, Ticket
from unpin.api.model import Json
from unpin.kube.client import Kube
from unpin.kube.errors import Conflict, KubeError, NotFound, Rejected

log = structlog.get_logger(__name__)

KIND = "ConsoleTicket"
_CONCURRENT_READS = 8  # anyone can ask, and each guess costs a call to the API server
_UNKNOWN = "the ticket is unknown, or has been used"

# The operator may not exec into pods or actors, so the policy must refuse it this.
_CANARY = {
    "apiVersion": console.API_VERSION,
    "kind": KIND,
    "metadata": {"generateName": "canary-"},
    "spec": Ticket(session=Session(actor="none", worker="none", exec=Exec(command=("true",)))).to_json(),
}


class Refused(Exception):
    """The caller may not use the console. The text is shown to the caller."""


class Tickets:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._reading = asyncio.Semaphore(_CONCURRENT_READS)

    async def redeem(self, header: str) -> tuple[str, Ticket]:
        """Use up the ticket that the header names, and return its namespace and content."""
        namespace, _, secret = header.partition("/")
        try:
            async with self._reading:
                body = await self._kube.get(KIND, namespace, console.ticket_name(secret))
        except (NotFound, Rejected):
            raise Refused(_UNKNOWN) from None
        await asyncio.gather(self._use_up(body), self._check_policy(namespace))
        if _has_expired(body):
            raise Refused("the ticket has expired; if it is new, the cluster's clocks disagree")
        return namespace, Ticket.model_validate(body["spec"])

    async def _use_up(self, body: Json) -> None:
        try:
            await self._delete(body)
        except (NotFound, Conflict, Rejected):
            raise Refused(_UNKNOWN) from None

    async def _check_policy(self, namespace: str) -> None:
        """Raise Refused unless the admission policy is in force. Without it anyone could have made the ticket."""
        try:
            await self._delete(await self._kube.create(KIND, namespace, _CANARY))
        except Rejected as error:
            if f"ValidatingAdmissionPolicy '{console.POLICY}'" in str(error):
                return
            raise
        raise Refused(
            f"the console is closed: the ValidatingAdmissionPolicy {console.POLICY} is not in force, or the "
            "operator has been given the right to exec into pods or actors"
        )

    async def sweep(self) -> None:
        """Delete the tickets that expired unused."""
        async for tickets, _ in self._kube.pages(KIND):
            for body in filter(_has_expired, tickets):
                with suppress(NotFound, Conflict):
                    await self._delete(body)

    async def keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(console.TICKET_SECONDS)
            try:
                await self.sweep()
            except KubeError as error:
                log.warning("cannot remove unused console tickets", cause=str(error))

    async def _delete(self, body: Json) -> None:
        metadata = body["metadata"]
        if await self._kube.delete(KIND, metadata["namespace"], metadata["name"], metadata["uid"]):
            raise Conflict("a finalizer holds the ticket, so it could be used again")


def _has_expired(body: Json) -> bool:
    age = datetime.now(UTC) - datetime.fromisoformat(body["metadata"]["creationTimestamp"])
    return age.total_seconds() > console.TICKET_SECONDS
