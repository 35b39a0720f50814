"""The admission policies that check what a pool's CRD cannot see.

A template may have any field, so that one for a newer Kubernetes is kept. A CRD's rules see only the fields
that it lists, and cannot warn. A policy sees the whole object.

The expressions use only what Kubernetes 1.30 has: no recursion, no flatten, no index in a loop, and no
optMap, which it fails to compile on a nested macro.
"""

import json
from collections.abc import Callable

from unpin.api import names, pod_fields
from unpin.api.model import Json
from unpin.api.pod_fields import ANY_KEY, PLAIN, QUANTITY, ROOT, PodFields
from unpin.api.quantity import CORES_IN_WORDS, CORES_PATTERN

_UNKNOWN = "?"
_MOST_NAMED = 25
_LONGEST_MESSAGE = 3500  # the API server cuts a warning of over 4 KiB very short
_LONGEST_FIELD = 48
_SEE_THE_STATUS = (
    "The pool's condition SpecValid goes by this cluster's version of Kubernetes, and has more advice."
)

type _Finding = Callable[[str, str, str, str], str]
"""Makes an expression for a line, or for "", from expressions for an object's type and path, a key and its value."""


def policies(fields: PodFields) -> list[Json]:
    return [*_refusals(fields), *_warnings(fields)]


def _refusals(fields: PodFields) -> list[Json]:
    """These stop no manifest that ever ran: the API server refuses each worker with such a quantity."""

    def malformed(_type: str, path: str, key: str, value: str) -> str:
        wanted = f"({key} == 'cpu' ? '{pod_fields.CPU_IN_WORDS}' : '{pod_fields.QUANTITY_IN_WORDS}')"
        line = f"{path} + '.' + {_short(key)} + ' must be ' + {wanted} + ', not ' + {_quoted(value)} + '.\\n'"
        return f"type({value}) != string || isQuantity({value}.trim()) ? '' : {line}"

    cpu_below = "dyn(object).spec.idleWhen.cpuBelow"
    return _policy(
        "unpin-pool-quantities",
        "Deny",
        _variables(_leading_to_quantities(fields), {QUANTITY: malformed}, otherwise=PLAIN),
        [
            {
                # A pool that is stored with one can still be scaled, labelled and deleted.
                "expression": "size(variables.found) == 0"
                " || (oldObject != null && oldObject.spec.template == object.spec.template)",
                "message": f"A quantity in the template is malformed. Each must be {pod_fields.QUANTITY_IN_WORDS}.",
                "messageExpression": _sentences("line"),
            },
            {
                "expression": f"!has(object.spec.idleWhen) || !has({cpu_below})"
                f" || (type({cpu_below}) != map && type({cpu_below}) != list"
                f" && string({cpu_below}).matches('{CORES_PATTERN}'))"
                " || (oldObject != null && has(oldObject.spec.idleWhen)"
                " && oldObject.spec.idleWhen == object.spec.idleWhen)",
                "message": f"spec.idleWhen.cpuBelow must be {CORES_IN_WORDS}.",
            },
        ],
    )


def _warnings(fields: PodFields) -> list[Json]:
    """A pool runs in spite of these, so they must not stop it."""

    def unknown(type_: str, path: str, key: str, _value: str) -> str:
        return f"{type_} + ' ' + {path} + ' ' + {_short(key)} + '\\n'"

    def tiny(_type: str, path: str, key: str, value: str) -> str:
        is_scalar = f"(type({value}) == string || type({value}) == int)"
        is_tiny = f"{is_scalar} && string({value}).matches('{pod_fields.TINY_SIZE}')"
        line = f"'{QUANTITY} ' + {path} + ' ' + {key} + '\\n'"
        return f"{key} in {json.dumps(pod_fields.SIZES)} && {is_tiny} ? {line} : ''"

    advice = f"({_near('part[0]', 'part[2]')}.map(f, ' Did you mean ' + f + '?') + [''])[0]"
    sentence = (
        "[line.split(' ', 3)].map(part, part[1] + '.' + part[2] + "
        f"(part[0] == '{QUANTITY}' ? ' {pod_fields.TINY_IN_WORDS}.' : ' is an unknown field.' + {advice}))[0]"
    )
    return _policy(
        "unpin-pool-fields",
        "Warn",
        _variables(fields, {_UNKNOWN: unknown, QUANTITY: tiny}, otherwise=_UNKNOWN),
        [
            {
                "expression": "size(variables.found) == 0",
                "message": f"The template has mistakes. {_SEE_THE_STATUS}",
                "messageExpression": f"{_sentences(sentence)} + {json.dumps(f' {_SEE_THE_STATUS}')}",
            }
        ],
    )


def _near(type_: str, key: str) -> str:
    """The type's fields that differ from the key only in case and separators, then those that differ in one place."""
    same_around = (
        "(f.startsWith(k.substring(0, i)) && f.endsWith(k.substring(i + 2 > size(k) ? size(k) : i + 2)))"
    )
    places = list(range(_LONGEST_FIELD))
    close = (
        f"size(k) > 2 && size(f) - size(k) in [-1, 0, 1] && {places}.exists(i, i < size(k) && {same_around})"
    )
    fields = f"variables.fields[{type_}]"
    return (
        f"[{key}.lowerAscii().replace('_', '').replace('-', '')].map(k, {fields}.filter(f, f.lowerAscii() == k)"
        f" + {fields}.filter(field, [field.lowerAscii()].exists(f, {close})))[0]"
    )


def _sentences(sentence: str) -> str:
    """A message with this expression's value for each `line` that was found, up to a limit."""
    first = f"{list(range(_MOST_NAMED))}.filter(n, n < size(variables.found)).map(n, variables.found[n])"
    cut = f"size(all) > {_LONGEST_MESSAGE} ? all.substring(0, {_LONGEST_MESSAGE}) + '...' : all"
    rest = f"size(variables.found) - {_MOST_NAMED}"
    more = f"({rest} > 0 ? ' And ' + string({rest}) + ' more.' : '')"
    return f"[{first}.map(line, {sentence}).join(' ')].map(all, {cut})[0] + {more}"


def _short(text: str) -> str:
    """A user's text, fit for one line of a message."""
    return f"{text}.find('^[[:print:]]{{0,{_LONGEST_FIELD}}}')"


def _quoted(text: str) -> str:
    return f"strings.quote({_short(text)})"


def _variables(fields: PodFields, findings: dict[str, _Finding], otherwise: str) -> list[Json]:
    """`fields` is the table, and `found` has the lines that a walk through the template gives."""

    def walk(level: int, type_: str, path: str, value: str) -> str:
        key, child, item = f"k{level}", f"t{level}", f"v{level}"
        known, inner = f"variables.fields[{type_}]", f"{value}[{key}]"
        branches = [f"{child} == '{PLAIN}' ? ''"]
        branches += [
            f"{child} == '{on}' ? ({make(type_, path, key, inner)})" for on, make in findings.items()
        ]
        below = "''"
        if level < _depth(fields, ROOT):
            # The path is worked out only for a finding, as it takes a search.
            index = f"(type({inner}) == list ? '[' + string({inner}.indexOf({item})) + ']' : '')"
            items = f"(type({inner}) == list ? {inner} : dyn([{inner}]))"
            deeper = walk(level + 1, child, f"{path} + '.' + {key} + {index}", item)
            below = f"{items}.map({item}, type({item}) == map, {deeper}).join()"
        child_type = f"{known}[?{key}].or({known}[?'{ANY_KEY}']).orValue('{otherwise}')"
        return f"{value}.map({key}, [{child_type}].map({child}, {' : '.join(branches)} : {below})[0]).join()"

    lines = walk(1, f"'{ROOT}'", "'spec.template'", "dyn(object.spec.template)")
    table = ",\n".join(f'"{name}": {json.dumps(fields[name], sort_keys=True)}' for name in sorted(fields))
    return [
        {"name": "fields", "expression": f"{{{table}}}"},
        {"name": "found", "expression": f"{lines}.split('\\n').filter(line, line != '')"},
    ]


def _depth(fields: PodFields, type_: str) -> int:
    return 1 + max(_depth(fields, child) for child in fields[type_].values()) if type_ in fields else 0


def _leading_to_quantities(fields: PodFields) -> PodFields:
    def leads(type_: str) -> bool:
        return type_ == QUANTITY or any(map(leads, fields.get(type_, {}).values()))

    return {
        name: {field: child for field, child in fields[name].items() if leads(child)}
        for name in filter(leads, fields)
    }


def _policy(name: str, action: str, variables: list[Json], validations: list[Json]) -> list[Json]:
    """A policy for pools, and its binding."""
    pools = {
        "apiGroups": [names.GROUP],
        "apiVersions": [names.VERSION],
        "resources": ["workerpools"],
        "operations": ["CREATE", "UPDATE"],
    }
    specs = {
        "ValidatingAdmissionPolicy": {
            "failurePolicy": "Ignore",  # a template that is too large to check is still named in the status
            "matchConstraints": {"resourceRules": [pools]},
            "variables": variables,
            "validations": validations,
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": name, "validationActions": [action]},
    }
    # `unpin uninstall` finds them by the second label.
    metadata = {"name": name, "labels": {f"app.kubernetes.io/{key}": "unpin" for key in ("name", "part-of")}}
    return [
        {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}
        for kind, spec in specs.items()
    ]
