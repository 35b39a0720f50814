"""The console: logs of, and commands and files in, an actor. It runs through the operator to an agent.

The API server does not tell a proxied Service who calls. So a caller first creates a ConsoleTicket, named by
the hash of a secret, and an admission policy lets only those who may use the actor do that. The operator
takes the secret, once, in exchange for what the ticket says.

A session is a WebSocket of binary messages. The first byte of each is its Channel.

A call is a session at CALL_PATH. The caller sends its Options, and then nothing until it gets BEGUN. A call
that names no worker wakes an actor in state Auto, and counts as a request to it.
"""

from enum import StrEnum
from typing import Self

from pydantic import AwareDatetime, Field, model_validator

from unpin.api.actor import ActorPhase, PausedActor
from unpin.api.console_wire import API_VERSION as API_VERSION
from unpin.api.console_wire import CALL_CHUNK_BYTES as CALL_CHUNK_BYTES
from unpin.api.console_wire import CALL_PATH as CALL_PATH
from unpin.api.console_wire import CHECKUP_PATH as CHECKUP_PATH
from unpin.api.console_wire import CHUNK_BYTES as CHUNK_BYTES
from unpin.api.console_wire import POLICY as POLICY
from unpin.api.console_wire import PROXY_PATH as PROXY_PATH
from unpin.api.console_wire import SERVICE as SERVICE
from unpin.api.console_wire import SESSION_PATH as SESSION_PATH
from unpin.api.console_wire import TICKET_HEADER as TICKET_HEADER
from unpin.api.console_wire import Channel as Channel
from unpin.api.console_wire import new_ticket as new_ticket
from unpin.api.console_wire import ticket_name as ticket_name
from unpin.api.model import DnsLabel, DnsName, Model
from unpin.api.reasons import Reason

TICKET_SECONDS = 60.0
KEEPALIVE_SECONDS = 15.0
MAX_MESSAGE_BYTES = 2 << 20  # the first one holds a command, and etcd takes no larger ticket


def takes_calls(actor: PausedActor) -> bool:
    """Whether the actor runs as its spec asks, and is past its start. A probe that fails keeps no call out."""
    status = actor.status
    is_up = status.holds("Ready") or status.reason("Ready") in (Reason.PROBE_FAILED, Reason.NOT_LISTENING)
    is_current = status.observed_generation >= actor.metadata.generation
    return is_up and is_current and status.phase is ActorPhase.RUNNING


class Logs(Model):
    follow: bool = False
    tail: int | None = Field(None, ge=0)


class FileOperation(StrEnum):
    """native/files.c says what each does."""

    STAT = "stat"
    LIST = "list"
    READ = "read"
    READ_TREE = "read-tree"
    WRITE = "write"
    REMOVE = "remove"
    REMOVE_TREE = "remove-tree"


class File(Model):
    operation: FileOperation
    path: str  # percent-encoded, since it need not be UTF-8


class Exec(Model):
    """Exactly one of command and file. A file is here so that every release's policy asks for the right to exec."""

    command: tuple[str, ...] = ()
    file: File | None = None
    stdin: bool = False
    tty: bool = False

    @model_validator(mode="after")
    def _has_one_job(self) -> Self:
        if bool(self.command) == bool(self.file):
            raise ValueError("give either a command or a file")
        return self


class Options(Model):
    """What a call does not put in its ticket, which is stored and audited: a variable may be a secret."""

    variables: dict[str, str] = Field({}, repr=False)
    directory: str = ""
    timeout: float | None = Field(None, gt=0, allow_inf_nan=False)


class Session(Model):
    """Exactly one of logs and exec."""

    actor: DnsLabel
    worker: DnsName | None = None
    logs: Logs | None = None
    exec: Exec | None = None


class Ticket(Model):
    """The spec of a ConsoleTicket: exactly one of these."""

    session: Session | None = None
    checkup: bool | None = None


class Opening(Model):
    """The operator's first message to an agent, as text."""

    namespace: DnsLabel
    worker_uid: str
    session: Session
    options: Options | None = None  # of a call


class Size(Model):
    rows: int = Field(ge=0, lt=1 << 16)
    columns: int = Field(ge=0, lt=1 << 16)


class Cause(StrEnum):
    NOT_BEGUN = "NotBegun"  # nothing was done, and a later try may succeed
    INTERRUPTED = "Interrupted"  # by a pause, a checkpoint or the actor's end
    TIMED_OUT = "TimedOut"


class End(Model):
    status: int = 0
    error: str = ""  # why there was no session, or why it broke
    cause: str = ""  # a Cause, or nothing


class NodeHealth(Model):
    unreachable: str = ""  # why the operator has no answer from the agent
    unfit: str = ""
    disk_full: bool = False


class Checkup(Model):
    expiries: dict[str, AwareDatetime]  # of the certificates, by Secret
    nodes: dict[str, NodeHealth]  # those with an agent
