"""Reads from a request's head, of either version of HTTP, whom it is for and what may be passed on."""

import re
from dataclasses import dataclass

from unpin.api.names import SYSTEM_NAMESPACE
from unpin.gateway import tokens
from unpin.gateway.refusal import OUTCOME_HEADER, Field, bad_request
from unpin.gateway.tokens import Tokens

HEALTH_PATH = b"/healthz"

_LABEL = rb"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_HOST = re.compile(rb"((?:[1-9][0-9]{0,4}-)?%s)\.(%s)(?:[.:]|$)" % (_LABEL, _LABEL))
_OWN_HOST = re.compile(rb"[0-9.]+(:|$)|unpin-gateway\.%s([.:]|$)" % SYSTEM_NAMESPACE.encode())
_OUTCOME_HEADER = OUTCOME_HEADER.lower().encode()
_CLIENT_BYTES = 64


@dataclass(slots=True)
class Call:
    """One request, as far as routing and access go."""

    address: str
    client: bytes  # whom a proxy at that address says it calls for
    namespace: str
    name: str  # ACTOR or PORT-ACTOR
    tokens: Tokens
    is_a_visit: bool  # a browser could repeat it at another URL
    target: bytes  # for the actor
    fields: list[Field]  # likewise, but for X-Forwarded-For
    forwarded_for: bytes
    has_failed: bool = False  # its tokens have been counted as wrong


def is_health_check(host: bytes, target: bytes) -> bool:
    """Tell whether a request asks after the gateway itself. Under an actor's name, every path is the actor's."""
    if not target.startswith(HEALTH_PATH) or target.partition(b"?")[0] != HEALTH_PATH:
        return False
    return bool(_OWN_HOST.match(host.lower()) or not _HOST.match(host.lower()))


def call_of(address: str, method: bytes, host: bytes, target: bytes, fields: list[Field]) -> Call:
    """Return the call that a request makes, or refuse a request that cannot be passed on."""
    if method == b"CONNECT":
        raise bad_request("CONNECT is not served. Send the request itself, or an Upgrade.")
    if not (match := _HOST.match(host.lower())):
        raise bad_request("The Host header, or a gRPC channel's authority, must begin with ACTOR.NAMESPACE.")
    shown, target, fields = tokens.take(target, fields)
    earlier, others, is_a_visit = [], [], method in (b"GET", b"HEAD")
    for field in fields:
        if (name := field[0].lower()) == b"x-forwarded-for":
            earlier.append(field[1])
        else:
            is_a_visit &= name != b"upgrade"
            others.append(field)
    return Call(
        address=address,
        client=earlier[-1].rpartition(b",")[2].strip()[:_CLIENT_BYTES] if earlier else b"",
        namespace=match[2].decode(),
        name=match[1].decode(),
        tokens=shown,
        is_a_visit=is_a_visit,
        target=target,
        fields=others,
        # The last address is the one that the gateway vouches for.
        forwarded_for=b", ".join([*earlier, address.encode()]),
    )


def for_actor(trailers: list[Field]) -> list[Field]:
    """Return a request's trailers as the actor gets them."""
    return tokens.take(b"", trailers)[2]


def for_caller(fields: list[Field]) -> list[Field]:
    """Return an answer's headers or trailers without those that only the gateway may send.

    An actor may pass on a refusal that it got itself. The caller must not take that for "nothing was done".
    """
    return [
        field
        for field in fields
        if (name := field[0].lower()) != _OUTCOME_HEADER
        and not (name == b"set-cookie" and tokens.sets_the_cookie(field[1]))
    ]
