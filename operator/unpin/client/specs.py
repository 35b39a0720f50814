"""Builds the parts of an actor's spec from the client's arguments."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Literal

from unpin.api.actor import KeyRef, PausedActor, ValueFrom
from unpin.api.model import Json

type State = Literal["Running", "Paused", "Auto"]
type Env = Mapping[str, str | ValueFrom]


def from_secret(name: str, key: str) -> ValueFrom:
    """A value for `env` that is read from a Secret in the actor's namespace."""
    return ValueFrom(secret_key_ref=KeyRef(name=name, key=key))


def from_config_map(name: str, key: str) -> ValueFrom:
    """A value for `env` that is read from a ConfigMap in the actor's namespace."""
    return ValueFrom(config_map_key_ref=KeyRef(name=name, key=key))


def variables_of(env: Env) -> list[Json]:
    return [
        {"name": name}
        | ({"valueFrom": value.to_json()} if isinstance(value, ValueFrom) else {"value": value})
        for name, value in env.items()
    ]


def inherited_from(origin: PausedActor) -> Json:
    """Return what every fork takes from its origin's spec. It has the origin's secrets, so it gets its token too."""
    spec = origin.spec.to_json()
    return {key: spec[key] for key in ("pool", "env", "tokenSha256", "expireAfter") if spec.get(key)}


def hash_of(token: str) -> str:
    if not token:
        raise ValueError("the token is empty")
    return sha256(token.encode()).hexdigest()


def named(name: str | None, after: str) -> Json:
    """Return metadata with this name, or else with one that the API server makes up."""
    return {"generateName": f"{after[:50].rstrip('-')}-"} if name is None else {"name": name}


def to_retry(actor: PausedActor) -> Json:
    """Return the changes to its spec that release an actor, or repeat its failed pause."""
    return {"retry": actor.spec.retry + 1, "revertTo": None}  # or it would revert again
