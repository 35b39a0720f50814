"""Puts a backed-up install key back, and restarts the agents, which read it only when they start."""

import asyncio
import hashlib
from base64 import b64decode, b64encode
from contextlib import suppress

from unpin.api import names
from unpin.kube.client import Kube
from unpin.kube.errors import Conflict, NotFound
from unpin.pki.secrets import AGENT_SECRET, AUTHORITY_SECRET, INSTALL_KEY
from unpin.recovery.cluster import RecoveryError, Say, agents, is_ready, node_of

KEY_BYTES = 32
RESTART_SECONDS = 120

_HOME = names.SYSTEM_NAMESPACE


def parse(backup: bytes) -> bytes:
    """Return the key in a backup, which is the key itself or its base64 as a Secret shows it."""
    with suppress(ValueError):
        key = backup if len(backup) == KEY_BYTES else b64decode(backup.strip(), validate=True)
        if len(key) == KEY_BYTES:
            return key
    raise RecoveryError(f"the file is not an install key, which is {KEY_BYTES} bytes or their base64")


async def present(kube: Kube) -> bytes:
    """Return the install key that the cluster has now."""
    secret = await kube.get("Secret", _HOME, AGENT_SECRET)
    if not (key := b64decode(secret.get("data", {}).get(INSTALL_KEY, ""))):
        raise RecoveryError(f"the Secret {AGENT_SECRET} has no install key yet: wait for the operator")
    return key


async def replace(kube: Kube, old: bytes, new: bytes, say: Say) -> None:
    """Save the old key in a Secret of its own, install the new one, and restart the agents."""
    # A node that is away may hold snapshots that only the old key opens.
    name = f"unpin-replaced-key-{hashlib.sha256(old).hexdigest()[:8]}"
    with suppress(Conflict):
        body = {"metadata": {"name": name}, "data": {INSTALL_KEY: b64encode(old).decode()}}
        await kube.create("Secret", _HOME, body)
    # The operator copies the agents' key over the authority's, so theirs goes first.
    for secret in (AGENT_SECRET, AUTHORITY_SECRET):
        await kube.patch("Secret", _HOME, secret, {"data": {INSTALL_KEY: b64encode(new).decode()}})
    say(f"Put the install key back. The one it replaced is in the Secret {_HOME}/{name}.")
    await _restart_agents(kube, say)


async def _restart_agents(kube: Kube, say: Say) -> None:
    old = [pod for pod in await agents(kube) if is_ready(pod)]
    for pod in old:
        with suppress(NotFound):
            await kube.delete("Pod", _HOME, pod["metadata"]["name"])
    awaited = set(map(node_of, old))
    say(f"Restarting {len(awaited)} agents.")
    for _ in range(RESTART_SECONDS * 2):
        awaited -= {node_of(pod) for pod in await agents(kube) if is_ready(pod)}
        if not awaited:
            return
        await asyncio.sleep(0.5)
    say(f"The agents on {', '.join(sorted(awaited))} are not ready yet. Their copies count once they are.")
