"""Names the mistakes in a pool's spec that the API server lets through."""

import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from unpin.api import pod_fields
from unpin.api.pod_fields import ANY_KEY, QUANTITY, ROOT, PodFields
from unpin.api.pool import WorkerPool
from unpin.api.ports import beyond_the_limit
from unpin.api.quantity import CORES_IN_WORDS, is_cores, parse_bytes
from unpin.api.reasons import Reason
from unpin.core.cluster.view import View
from unpin.core.conditions import MAX_MESSAGE, Verdict, recorded

CONDITION = "SpecValid"
_NOT_IN_A_TEMPLATE = "ephemeralContainers"
_MOST_NAMED = 25
_LONGEST_QUOTE = 48
_ROOM_FOR_THE_COUNT = 30
_PATTERN_IN_A_REFUSAL = re.compile(r", regex used for validation is '.*?'\)")
_NAME_IN_A_REFUSAL = re.compile('^(Pod|pods) "[^"]*"')


class _Field(NamedTuple):
    path: str
    name: str
    value: object
    type: str | None  # None if it is unknown
    within: tuple[str, ...]  # the types of the objects that it is in, innermost first


def verdict(view: View, pool: WorkerPool) -> Verdict | None:
    """The condition SpecValid. Until the cluster's fields have been read, the last one stands if it is current."""
    if not view.pod_fields:
        is_current = pool.status.observed_generation == pool.metadata.generation
        return recorded(pool.status, CONDITION) if is_current else None
    faulty = [field for field in _walk(view.pod_fields, pool) if field.type is None or _bad_quantity(field)]
    sentences = [_bad_quantity(field) or _unknown(view.pod_fields, field) for field in faulty[:_MOST_NAMED]]
    unnamed = len(faulty) - len(sentences)
    if (idle := pool.spec.idle_when) and idle.cpu_below is not None and not is_cores(idle.cpu_below):
        sentences.insert(0, _must_be("spec.idleWhen.cpuBelow", CORES_IN_WORDS, idle.cpu_below))
    if unforwarded := _unforwarded_ports(pool):
        sentences.insert(0, f"{unforwarded[0].upper()}{unforwarded[1:]}.")
    if not sentences:
        return Verdict(True, Reason.SPEC_VALID)
    while len(" ".join(sentences)) > MAX_MESSAGE - _ROOM_FOR_THE_COUNT:
        sentences.pop()
        unnamed += 1
    more = f" And {unnamed} more." if unnamed else ""
    return Verdict(False, Reason.SPEC_MISTAKES, " ".join(sentences) + more)


def explain_refusal(view: View, pool: WorkerPool, refusal: str) -> str:
    """Why the API server refuses the pool's workers, and what to do. Its own words for a quantity name no field."""
    if "quantit" in refusal and (malformed := " ".join(islice(_malformed(view, pool), _MOST_NAMED))):
        return f"{malformed} Correct the pool's template."
    if "quota" in refusal:
        remedy = (
            "Raise the namespace's ResourceQuota, or fit the template's resources and the replicas to it."
        )
    elif "PodSecurity" in refusal:
        remedy = "Change the template as that says, or the namespace's Pod Security level."
    else:
        remedy = "Correct the pool's template, or create or change what the refusal names."
    # Each try has another name, which would rewrite the status of every waiting actor.
    cause = _NAME_IN_A_REFUSAL.sub("the pod", _PATTERN_IN_A_REFUSAL.sub(")", refusal))
    return f"{cause[: MAX_MESSAGE // 2].rstrip('.')}. {remedy}"


def _unforwarded_ports(pool: WorkerPool) -> str:
    declared = pool.spec.template["spec"]["containers"][0].get("ports") or ()
    tcp = [port["containerPort"] for port in declared if port.get("protocol", "TCP") == "TCP"]
    return beyond_the_limit(tcp) if pool.spec.actors_per_worker > 1 else ""


def _walk(table: PodFields, pool: WorkerPool) -> Iterator[_Field]:
    """The template's unknown fields and quantities. A value of the wrong shape is left to the API server."""

    def fields_of(value: object, path: str, within: tuple[str, ...]) -> Iterator[_Field]:
        if isinstance(value, list):
            for index, item in enumerate(value):
                yield from fields_of(item, f"{path}[{index}]", within) if isinstance(item, dict) else ()
        elif isinstance(value, dict):
            known = table[within[0]]
            for name, inner in value.items():
                type_ = known.get(name, known.get(ANY_KEY))
                if type_ in (None, QUANTITY):
                    yield _Field(f"{path}.{name[:_LONGEST_QUOTE]}", name, inner, type_, within)
                elif type_ in table:
                    yield from fields_of(inner, f"{path}.{name}", (type_, *within))

    return fields_of(pool.spec.template, "spec.template", (ROOT,)) if table else iter(())


def _malformed(view: View, pool: WorkerPool) -> Iterator[str]:
    return filter(None, map(_not_a_quantity, _walk(view.pod_fields, pool)))


def _not_a_quantity(field: _Field) -> str:
    if field.type != QUANTITY or field.value is None:
        return ""
    with suppress(ValueError):
        parse_bytes(str(field.value).strip().removeprefix("-"))
        return ""
    wanted = pod_fields.CPU_IN_WORDS if field.name == "cpu" else pod_fields.QUANTITY_IN_WORDS
    return _must_be(field.path, wanted, field.value)


def _bad_quantity(field: _Field) -> str:
    is_size = field.type == QUANTITY and field.name in pod_fields.SIZES
    if is_size and re.match(pod_fields.TINY_SIZE, str(field.value)):
        return f"{field.path} {pod_fields.TINY_IN_WORDS}."
    return _not_a_quantity(field)


def _must_be(path: str, wanted: str, value: object) -> str:
    return f'{path} must be {wanted}, not "{str(value)[:_LONGEST_QUOTE]}".'


def _unknown(table: PodFields, field: _Field) -> str:
    return f"{field.path} is an unknown field, and has no effect.{_advice(table, field)}"


def _advice(table: PodFields, field: _Field) -> str:
    """The field that was meant, or the place where this one belongs."""
    name, known = field.name, table[field.within[0]]
    plain = {each.lower(): each for each in known}
    typed = re.sub("[-_]", "", name[:_LONGEST_QUOTE].lower())
    if near := get_close_matches(typed, plain, n=1, cutoff=0.85):
        return f" Did you mean {plain[near[0]]}?"
    homes = [
        each for each, type_ in known.items() if name in table.get(type_, ()) and each != _NOT_IN_A_TEMPLATE
    ]
    if name in (*pod_fields.SIZES, "cpu"):
        homes += [each for each, type_ in known.items() if type_ == pod_fields.QUANTITIES]
    if 0 < len(homes) <= 2:
        return f" It belongs under {' or '.join(homes)}."
    if any(name in table[outer] for outer in field.within[1:2]):
        return " It belongs one level further out."
    near = get_close_matches(typed, plain, n=1, cutoff=0.65)
    return f" Did you mean {plain[near[0]]}?" if near else ""
