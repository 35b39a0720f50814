"""Works out what the Secrets should contain now.

The other Secrets follow from the authority's, which is written first, so the next call mends a crash between the
writes. A new CA is trusted for `OVERLAP` before it signs, and an old one until it expires.
"""

import os
from collections.abc import Mapping
from datetime import datetime, timedelta

from unpin.pki import secrets as keys
from unpin.pki.certificates import (
    AGENT,
    GATEWAY,
    OPERATOR,
    KeyPair,
    Role,
    authority_of,
    from_pem,
    issue_ca,
    issue_leaf,
    to_pem,
)

LEAF_MARGIN = timedelta(days=180)
CA_MARGIN = timedelta(days=730)
OVERLAP = timedelta(days=7)

type Data = Mapping[str, bytes]


def renew(secrets: Mapping[str, Data], now: datetime) -> dict[str, dict[str, bytes]]:
    """Return the wanted data of the Secrets, in the order to write them. It equals `secrets` if nothing is due."""
    authority = secrets.get(keys.AUTHORITY_SECRET, {})
    agent = secrets.get(keys.AGENT_SECRET, {})
    gateway = secrets.get(keys.GATEWAY_SECRET, {})
    issuer, successor = _roll_ca(authority, (agent, gateway), now)

    trusted = [each for each in from_pem(authority.get(keys.TRUSTED, b"")) if now < each.not_valid_after_utc]
    trusted += [ca.certificate for ca in (issuer, successor) if ca and ca.certificate not in trusted]
    # Without the install key no snapshot can be restored, so it outlives the loss of either Secret.
    install_key = agent.get(keys.INSTALL_KEY) or authority.get(keys.INSTALL_KEY) or os.urandom(32)
    shared = {keys.TRUSTED: to_pem(trusted), keys.INSTALL_KEY: install_key}

    signers = {keys.ISSUER_CERTIFICATE: issuer.certificate_pem, keys.ISSUER_KEY: issuer.key_pem}
    if successor:
        signers[keys.SUCCESSOR_CERTIFICATE] = successor.certificate_pem
        signers[keys.SUCCESSOR_KEY] = successor.key_pem
    return {
        keys.AUTHORITY_SECRET: shared | signers | _leaf(authority, issuer, OPERATOR, now),
        keys.AGENT_SECRET: shared | _leaf(agent, issuer, AGENT, now),
        keys.GATEWAY_SECRET: {keys.TRUSTED: shared[keys.TRUSTED]} | _leaf(gateway, issuer, GATEWAY, now),
    }


def _roll_ca(authority: Data, others: tuple[Data, ...], now: datetime) -> tuple[KeyPair, KeyPair | None]:
    """Return the CA that signs now, and the one that is waiting to, if any."""
    issuer = _pair(authority, keys.ISSUER_CERTIFICATE, keys.ISSUER_KEY)
    successor = _pair(authority, keys.SUCCESSOR_CERTIFICATE, keys.SUCCESSOR_KEY)
    if successor and not successor.lasts(now):
        successor = None
    if issuer is None:
        return successor or issue_ca(os.urandom(16).hex(), now), None
    if not issuer.lasts(now):
        return successor or issue_ca(authority_of(issuer.certificate), now), None
    if successor:
        all_trust_it = all(successor.certificate in from_pem(data.get(keys.TRUSTED, b"")) for data in others)
        if all_trust_it and successor.age(now) >= OVERLAP:
            return successor, None
    elif not issuer.lasts(now, CA_MARGIN):
        successor = issue_ca(authority_of(issuer.certificate), now)
    return issuer, successor


def _leaf(data: Data, issuer: KeyPair, role: Role, now: datetime) -> dict[str, bytes]:
    """Return a role's certificate and key: the present ones, or new ones if they are due."""
    leaf = _pair(data, keys.CERTIFICATE, keys.KEY)
    if not (leaf and leaf.lasts(now, LEAF_MARGIN) and issuer.has_signed(leaf)):
        leaf = issue_leaf(issuer, role, now)
    return {keys.CERTIFICATE: leaf.certificate_pem, keys.KEY: leaf.key_pem}


def _pair(data: Data, certificate: str, key: str) -> KeyPair | None:
    return KeyPair.load(data.get(certificate, b""), data.get(key, b""))
