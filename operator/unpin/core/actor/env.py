"""An actor's own variables: which objects they come from, and their values or why there are none.

Values go only into the command that starts the process. No message here may quote one.
"""

import json
from base64 import b64decode
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import NamedTuple

from unpin.api.actor import ActorPhase, EnvVar, KeyRef, PausedActor
from unpin.api.model import Json
from unpin.core.cluster.objects import key_of
from unpin.core.cluster.view import EnvReading, View
from unpin.core.conditions import sized

MOST_BYTES_IN_ONE = (128 << 10) - 2  # of a name and its value: Linux takes no longer string
MOST_BYTES = 256 << 10  # so that they fit in a command to an agent, however they are escaped
_READ_AGAIN_AFTER = 1.0, 30.0  # at the least, and at the most


class Source(NamedTuple):
    kind: str
    name: str


class Unusable(Exception):
    """The variables cannot be given to a process. The text says why, and what to do."""


def digest(actor: PausedActor) -> str | None:
    """What tells one spec.env from another. It covers nothing that is read from a Secret."""
    entries = json.dumps([each.to_json() for each in actor.spec.env])
    return sha256(entries.encode()).hexdigest()[:12] if actor.spec.env else None


def _reference(variable: EnvVar) -> tuple[Source, KeyRef] | None:
    if variable.value_from and (secret := variable.value_from.secret_key_ref):
        return Source("Secret", secret.name), secret
    if variable.value_from and (config_map := variable.value_from.config_map_key_ref):
        return Source("ConfigMap", config_map.name), config_map
    return None


def sources(actor: PausedActor) -> Iterator[Source]:
    """The objects to read, each once. All are in the actor's own namespace."""
    return iter({found[0]: None for each in actor.spec.env if (found := _reference(each))})


def resolve(actor: PausedActor, objects: Mapping[Source, Json]) -> dict[str, str]:
    """The values by name, given those of the sources that exist. As in a container, the last of a name wins."""
    values, sizes = {}, {}
    for variable in actor.spec.env:
        if (value := _value(variable, actor.metadata.namespace, objects)) is None:
            continue
        name = variable.name
        values[name], sizes[name] = value, len(name) + len(value.encode())
        if "\0" in value:
            raise Unusable(f"The value of variable {name} has a NUL character. Encode it, as with base64.")
        if sizes[name] > MOST_BYTES_IN_ONE:
            raise Unusable(f"Variable {name} is over 128 KiB, which Linux refuses. Pass it in a file.")
    if (size := sum(sizes.values())) > MOST_BYTES:
        raise Unusable(
            f"The variables of spec.env take {sized(size)}, and may take 256 KiB. Pass some in files."
        )
    return values


def _value(variable: EnvVar, namespace: str, objects: Mapping[Source, Json]) -> str | None:
    if (reference := _reference(variable)) is None:
        return variable.value or ""
    source, ref = reference
    needs = f"Variable {variable.name} needs key {ref.key} of {source.kind} {source.name}"
    text: str | None = objects.get(source, {}).get("data", {}).get(ref.key)
    if text is None and not ref.optional:
        lack = (
            "which has no such key. Add the key"
            if source in objects
            else f"and namespace {namespace} has no such {source.kind}. Create it"
        )
        raise Unusable(f"{needs}, {lack}, or correct spec.env.")
    if text is None or source.kind != "Secret":
        return text
    try:
        return b64decode(text).decode()
    except UnicodeDecodeError:
        raise Unusable(f"{needs}, which is not UTF-8 text. Encode it, as with base64.") from None


def reading_of(view: View, actor: PausedActor) -> EnvReading | None:
    """What was last read for the actor, unless its spec has changed since."""
    reading, metadata = view.env_readings.get(key_of(actor)), actor.metadata
    is_current = reading and (reading.uid, reading.generation) == (metadata.uid, metadata.generation)
    return reading if is_current else None


def new_reading(view: View, actor: PausedActor, outcome: dict[str, str] | Unusable, now: float) -> EnvReading:
    """What to remember of a read. Values are kept only for a launch, which reads them anew."""
    uid, generation, run = actor.metadata.uid, actor.metadata.generation, actor.status.run
    if not isinstance(outcome, Unusable):
        is_launch = run is not None and run.launched
        return EnvReading(
            uid, generation, run.number if run and is_launch else 0, outcome if is_launch else {}
        )
    last = reading_of(view, actor)
    since = last.refused_since if last and last.refusal else now
    least, most = _READ_AGAIN_AFTER
    due = now + min(max((now - since) / 4, least), most)
    return EnvReading(uid, generation, refusal=str(outcome), refused_since=since, due=due)


def is_on_its_way(actor: PausedActor | None) -> bool:
    """Whether what was read for the actor may still be needed."""
    return actor is not None and actor.status.phase in (ActorPhase.PENDING, ActorPhase.RESUMING)
