"""Takes the token out of a request, so that the actor sees nothing of it, and checks it."""

import hashlib
import hmac
import re
from dataclasses import dataclass
from itertools import chain
from urllib.parse import quote, unquote_to_bytes

from unpin.gateway.refusal import Field, Outcome, Refusal

_NAME = b"unpin-token"  # of the header, the query parameter and the cookie
_SECURE_NAME = b"__Host-" + _NAME  # a browser lets no other host set such a cookie
_MOST_COOKIES = 4  # a page can add cookies of the same name, for another path or the whole domain
_SETS_OUR_COOKIE = re.compile(rb"[=\s]*(__host-)?unpin-token\s*(=|;|$)", re.IGNORECASE)
_HOST_NAME = re.compile(rb"(?:[a-z]+://)?([^:,/]*)")


@dataclass(frozen=True, slots=True)
class Tokens:
    """The tokens that one request shows. Only cookies can be more than one."""

    digests: tuple[bytes, ...] = ()
    new_cookie: bytes = b""  # if the token came in the query: the Set-Cookie that replaces it
    end_of_cookie: bytes = b""  # if it came in a cookie: the Set-Cookie that removes that
    foreign: bool = False  # a cookie was left out, since another site's page made the browser send it

    def __repr__(self) -> str:
        return "Tokens(...)"

    def match(self, digest: bytes) -> bool:
        """Tell whether one of the tokens has this SHA-256, in a time that says nothing about it."""
        return sum(hmac.compare_digest(each, digest) for each in self.digests) > 0

    def refusal(self) -> Refusal:
        """Return the answer to a request whose tokens do not match."""
        fields = [(b"WWW-Authenticate", b"Unpin-Token")]
        if self.digests:
            # Without its cookie, a forgotten tab stops counting as a caller that guesses.
            fields += [(b"Set-Cookie", self.end_of_cookie)] * bool(self.end_of_cookie)
            reason, message = "WrongToken", "The token's SHA-256 is not the actor's spec.tokenSha256."
        elif self.foreign:
            reason = "ForeignOrigin"
            message = (
                "The token's cookie counts only for pages of the actor's own host. A proxy that changes the "
                "Host header must send the browser's in X-Forwarded-Host."
            )
        else:
            reason = "NoToken"
            message = "The actor wants a token, in the header Unpin-Token or the query parameter unpin-token."
        return Refusal(Outcome.UNAUTHORIZED, reason, message, fields)

    def swap(self, target: bytes) -> Refusal:
        """Return the redirect that sets the cookie, and takes the token out of the browser's address bar."""
        # A browser would read the start of //name/path as a host.
        location = b"/." + target if target.startswith((b"//", b"/\\")) else target
        fields = [(b"Location", location), (b"Set-Cookie", self.new_cookie), (b"Cache-Control", b"no-store")]
        return Refusal(Outcome.REDIRECTED, "TokenAccepted", "The token is now in a cookie.", fields)


_NONE = Tokens()


def take(target: bytes, fields: list[Field]) -> tuple[Tokens, bytes, list[Field]]:
    """Return a request's tokens, and its target and headers without them.

    The query goes before the header, and the header before cookies.
    """
    if _NAME not in b"\n".join(chain((target,), *fields)).lower():
        return _NONE, target, fields
    target, in_query = _split_url(target)
    in_header, in_cookies, others = list[bytes](), list[Field](), list[Field]()
    for name, value in fields:
        if (lowered := name.lower()) == _NAME:
            in_header.append(value)
        elif lowered == b"cookie" and _NAME in value:
            rest, ours = _split_cookies(value)
            in_cookies += ours
            others += [(name, rest)] * bool(rest)
        else:
            # Referer has the URL, and so have the headers in which proxies keep it, such as X-Forwarded-Uri.
            others.append((name, _split_url(value)[0]))
    named = {name.lower(): value for name, value in others}
    if in_query:
        secure = named.get(b"x-forwarded-proto", b"").lower().startswith(b"https")
        cookie = _cookie(_SECURE_NAME if secure else _NAME, quote(in_query, safe="").encode())
        tokens = Tokens(_digests(in_query), new_cookie=cookie)
    elif any(in_header) or not in_cookies:
        tokens = Tokens(_digests(*in_header[-1:]))
    elif _is_foreign(named):
        tokens = Tokens(foreign=True)
    else:
        in_cookies.sort(key=lambda cookie: cookie[0] != _SECURE_NAME)
        values = (unquote_to_bytes(value) for _, value in in_cookies[:_MOST_COOKIES])
        tokens = Tokens(_digests(*values), end_of_cookie=_cookie(in_cookies[0][0], b"") + b"; Max-Age=0")
    return tokens, target, others


def sets_the_cookie(set_cookie: bytes) -> bool:
    """Tell whether the value of a Set-Cookie header would replace the token's cookie."""
    return bool(_SETS_OUR_COOKIE.match(set_cookie))


def _digests(*tokens: bytes) -> tuple[bytes, ...]:
    return tuple(hashlib.sha256(token).digest() for token in tokens if token)


def _cookie(name: bytes, value: bytes) -> bytes:
    return b"%s=%s; Path=/; HttpOnly; SameSite=Lax" % (name, value) + b"; Secure" * (name == _SECURE_NAME)


def _split_url(url: bytes) -> tuple[bytes, bytes]:
    """Return a URL without the token's parameter, and the token."""
    path, _, query = url.partition(b"?")
    if _NAME not in query:
        return url, b""
    token, kept = b"", []
    for parameter in query.split(b"&"):
        name, _, value = parameter.partition(b"=")
        if name == _NAME:
            token = unquote_to_bytes(value)  # a plus stays one, as in a base64 token that was pasted
        else:
            kept.append(parameter)
    return path + b"?" * bool(kept) + b"&".join(kept), token


def _split_cookies(header: bytes) -> tuple[bytes, list[Field]]:
    """Return a Cookie header without the token's cookies, and those."""
    ours, kept = [], []
    for cookie in header.split(b";"):
        name, _, value = cookie.strip().partition(b"=")
        if name in (_NAME, _SECURE_NAME):
            ours.append((name, value))
        else:
            kept.append(cookie)
    return b";".join(kept).strip(), ours


def _is_foreign(named: dict[bytes, bytes]) -> bool:
    """Tell whether a page of another host caused the request, other than by a link.

    SameSite does not help: to a browser, all actors under one domain are one site.
    """
    if named.get(b"sec-fetch-site") == b"same-origin":  # its Origin may be "null"
        return False
    if origin := named.get(b"origin"):
        hosts = (named.get(name, b"") for name in (b"host", b":authority", b"x-forwarded-host"))
        return _host_name(origin) not in map(_host_name, filter(None, hosts))
    from_elsewhere = named.get(b"sec-fetch-site") in (b"same-site", b"cross-site")
    return from_elsewhere and named.get(b"sec-fetch-mode") != b"navigate"


def _host_name(value: bytes) -> bytes:
    match = _HOST_NAME.match(value.lower())
    assert match
    return match[1]
