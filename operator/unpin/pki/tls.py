"""Makes TLS contexts from the Secrets' data."""

import os
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

from cryptography import x509

from unpin.pki import secrets as keys
from unpin.pki.certificates import OPERATOR, authority_of


def operator_context(authority_data: Mapping[str, bytes]) -> ssl.SSLContext:
    """Return the context with which the operator calls agents and the gateway.

    The same data gives the same context, so that connections are kept.
    """
    return _context(ssl.PROTOCOL_TLS_CLIENT, *_material(authority_data))


def listening_context(current: Callable[[], ssl.SSLContext]) -> ssl.SSLContext:
    """Return a context that hands each new connection to the `current` one.

    A listener keeps its context for life, and would otherwise never use a renewed certificate.
    """

    def use_current(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = current()

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    context.num_tickets = 0  # a resumed session would skip the check against a renewed bundle
    context.sni_callback = use_current
    return context


@dataclass(frozen=True)
class AgentIdentity:
    authority: str
    server: ssl.SSLContext
    client: ssl.SSLContext
    install_key: bytes = field(repr=False)

    @classmethod
    def load(cls, agent_data: Mapping[str, bytes]) -> Self:
        return cls(
            authority=authority_of(x509.load_pem_x509_certificate(agent_data[keys.CERTIFICATE])),
            server=_context(ssl.PROTOCOL_TLS_SERVER, *_material(agent_data)),
            client=_context(ssl.PROTOCOL_TLS_CLIENT, *_material(agent_data)),
            install_key=agent_data[keys.INSTALL_KEY],
        )

    def is_operator(self, peer: Mapping[str, Any]) -> bool:
        return _is_operator(peer, self.authority)


@dataclass(frozen=True)
class GatewayIdentity:
    authority: str
    server: ssl.SSLContext

    @classmethod
    def load(cls, gateway_data: Mapping[str, bytes]) -> Self:
        return cls(
            authority=authority_of(x509.load_pem_x509_certificate(gateway_data[keys.CERTIFICATE])),
            server=_context(ssl.PROTOCOL_TLS_SERVER, *_material(gateway_data)),
        )

    def is_operator(self, peer: Mapping[str, Any]) -> bool:
        return _is_operator(peer, self.authority)


def _is_operator(peer: Mapping[str, Any], authority: str) -> bool:
    """Tell whether a verified peer certificate, as `ssl` gives it, is that of this install's operator."""
    subject = dict(attribute for part in peer.get("subject", ()) for attribute in part)
    return subject == {"commonName": OPERATOR.name, "organizationalUnitName": authority}


def _material(data: Mapping[str, bytes]) -> tuple[bytes, bytes, bytes]:
    return data[keys.TRUSTED], data[keys.CERTIFICATE], data[keys.KEY]


@lru_cache(maxsize=8)
def _context(protocol: int, trusted: bytes, certificate: bytes, key: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.load_verify_locations(cadata=trusted.decode())
    with _as_path(certificate) as certificate_path, _as_path(key) as key_path:
        context.load_cert_chain(certificate_path, key_path)
    return context


@contextmanager
def _as_path(content: bytes) -> Iterator[str]:
    """Yield a path from which `content` can be read once.

    `ssl` loads keys only from paths. A pipe keeps them off the disk, and needs no writable directory.
    """
    reading, writing = os.pipe()
    try:
        with open(writing, "wb") as pipe:
            pipe.write(content)
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
