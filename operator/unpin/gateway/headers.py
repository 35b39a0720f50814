"""Reads the actor's name from a request's head, and makes the few changes to heads that a proxy must."""

import re

import h11

from unpin.gateway.refusal import OUTCOME_HEADER, Outcome, Refusal
from unpin.gateway.watch import Key

type _Message = h11.Request | h11.Response | h11.InformationalResponse

_LABEL = rb"([a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?)"
_HOST = re.compile(_LABEL + rb"\." + _LABEL + rb"(?:[.:]|$)")
_HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-connection", b"upgrade"}
_FRAMING = {b"content-length", b"transfer-encoding"}


def actor_of(request: h11.Request) -> Key:
    """Return the namespace and name that the Host header gives, or refuse a request that cannot be passed on."""
    headers = dict(request.headers)
    if headers.keys() >= _FRAMING:
        raise bad_request("A request cannot have both Content-Length and Transfer-Encoding.")
    if request.method == b"CONNECT":
        raise bad_request("CONNECT is not served. Send the request itself, or an Upgrade.")
    if not (match := _HOST.match(headers.get(b"host", b"").lower())):
        raise bad_request("The Host header must begin with ACTOR.NAMESPACE.")
    return match[2].decode(), match[1].decode()


def bad_request(message: str) -> Refusal:
    return Refusal(Outcome.BAD_REQUEST, "BadRequest", message)


def for_actor(request: h11.Request, address: str) -> h11.Request:
    """Return the request's head as the actor gets it."""
    if upgrade := _upgrade(request):
        headers = _end_to_end(request) + upgrade
    else:
        headers = [*_end_to_end(request), (b"Connection", b"close")]
    # The last address is the one that the gateway vouches for.
    earlier = [value for name, value in request.headers if name == b"x-forwarded-for"]
    headers = [header for header in headers if header[0].lower() != b"x-forwarded-for"]
    headers.append((b"X-Forwarded-For", b", ".join([*earlier, address.encode()])))
    return h11.Request(method=request.method, target=request.target, headers=headers)


def for_caller(response: h11.Response, *, close: bool) -> h11.Response:
    """Return the response's head as the caller gets it."""
    # An actor may pass on a refusal that it got itself. The caller must not take that for "nothing was done".
    ours = OUTCOME_HEADER.lower().encode()
    headers = [header for header in _end_to_end(response) if header[0].lower() != ours]
    headers += [(b"Connection", b"close")] * close
    return h11.Response(status_code=response.status_code, reason=response.reason, headers=headers)


def interim_for_caller(response: h11.InformationalResponse) -> h11.InformationalResponse:
    """Return the head of a 1xx response as the caller gets it."""
    headers = _end_to_end(response) + _upgrade(response)
    return h11.InformationalResponse(
        status_code=response.status_code, reason=response.reason, headers=headers
    )


def _connection_options(message: _Message) -> set[bytes]:
    values = (value for name, value in message.headers if name == b"connection")
    return {option.strip().lower() for value in values for option in value.split(b",")}


def _end_to_end(message: _Message) -> list[tuple[bytes, bytes]]:
    """Return the headers without those that apply to one connection only."""
    dropped = (_HOP_BY_HOP | _connection_options(message)) - _FRAMING - {b"host"}
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]


def _upgrade(message: _Message) -> list[tuple[bytes, bytes]]:
    offers = [(b"Upgrade", value) for name, value in message.headers if name == b"upgrade"]
    return [*offers, (b"Connection", b"Upgrade")] if offers else []
