"""The console's names and numbers. They are apart from its models, which `kubectl unpin exec` has no time to import."""

from enum import IntEnum
from hashlib import sha256
from secrets import token_hex
from typing import TYPE_CHECKING

from unpin.api.names import SYSTEM_NAMESPACE

if TYPE_CHECKING:
    from unpin.api.model import Model

API_VERSION = "console.unpin.dev/v1alpha1"
SERVICE = "unpin-console"
POLICY = "unpin-console"

PROXY_PATH = f"/api/v1/namespaces/{SYSTEM_NAMESPACE}/services/https:{SERVICE}:https/proxy"
SESSION_PATH = "/v1/session"
CALL_PATH = "/v1/call"  # a path of its own, so that a release that would ignore the Options refuses it
CHECKUP_PATH = "/v1/checkup"
TICKET_HEADER = "Unpin-Ticket"  # NAMESPACE/SECRET

CHUNK_BYTES = 64 << 10
CALL_CHUNK_BYTES = 256 << 10


def ticket_name(secret: str) -> str:
    return sha256(secret.encode(errors="replace")).hexdigest()


def new_ticket(namespace: str) -> tuple[str, dict[str, str]]:
    """Return a name for a ConsoleTicket, and the header that presents it."""
    secret = token_hex(32)
    return ticket_name(secret), {TICKET_HEADER: f"{namespace}/{secret}"}


class Channel(IntEnum):
    STDIN = 0  # an empty one ends the input
    STDOUT = 1  # an empty one keeps the connection alive
    STDERR = 2
    END = 3  # an End
    RESIZE = 4  # a Size
    OPTIONS = 5  # a call's Options
    BEGUN = 6

    def frame(self, content: "bytes | memoryview | Model" = b"") -> bytes:
        if not isinstance(content, bytes | memoryview):
            content = content.model_dump_json().encode()
        return bytes([self]) + content
