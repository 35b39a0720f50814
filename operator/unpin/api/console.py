"""The console: logs of, and commands in, an actor. It runs from the plugin through the operator to an agent.

The API server does not tell a proxied Service who calls. So a caller first creates a ConsoleTicket, named by
the hash of a secret, and an admission policy lets only those who may use the worker do that. The operator
takes the secret, once, in exchange for what the ticket says.

A session is a WebSocket of binary messages. The first byte of each is its Channel.
"""

from enum import IntEnum
from hashlib import sha256

from pydantic import AwareDatetime, Field

from unpin.api.model import DnsLabel, DnsName, Model

API_VERSION = "console.unpin.dev/v1alpha1"
SERVICE = "unpin-console"
POLICY = "unpin-console"

SESSION_PATH = "/v1/session"
CHECKUP_PATH = "/v1/checkup"
TICKET_HEADER = "Unpin-Ticket"  # NAMESPACE/SECRET
TICKET_SECONDS = 60.0

CHUNK_BYTES = 64 << 10
MAX_MESSAGE_BYTES = 2 << 20  # the first one holds a command, and etcd takes no larger ticket


def ticket_name(secret: str) -> str:
    return sha256(secret.encode(errors="replace")).hexdigest()


class Logs(Model):
    follow: bool = False
    tail: int | None = Field(None, ge=0)


class Exec(Model):
    command: tuple[str, ...] = Field(min_length=1)
    stdin: bool = False
    tty: bool = False


class Session(Model):
    """Exactly one of logs and exec."""

    actor: DnsLabel
    worker: DnsName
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


class Channel(IntEnum):
    STDIN = 0  # an empty one ends the input
    STDOUT = 1  # an empty one keeps the connection alive
    STDERR = 2
    END = 3  # an End
    RESIZE = 4  # a Size

    def frame(self, content: bytes | Model = b"") -> bytes:
        return bytes([self]) + (content.model_dump_json().encode() if isinstance(content, Model) else content)


class Size(Model):
    rows: int = Field(ge=0, lt=1 << 16)
    columns: int = Field(ge=0, lt=1 << 16)


class End(Model):
    status: int = 0
    error: str = ""  # why there was no session, or why it broke


class NodeHealth(Model):
    unreachable: str = ""  # why the operator has no answer from the agent
    unfit: str = ""
    disk_full: bool = False


class Checkup(Model):
    expiries: dict[str, AwareDatetime]  # of the certificates, by Secret
    nodes: dict[str, NodeHealth]  # those with an agent
