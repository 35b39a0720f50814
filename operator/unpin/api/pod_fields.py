"""The fields of a pod template, as a table, and the words for a mistake in one.

The admission policies and a pool's status both walk a template by such a table.
"""

type PodFields = dict[str, dict[str, str]]
"""For each type of object, its fields, and the type of the object or list of objects in each, or else PLAIN."""

ROOT = "PodTemplateSpec"
PLAIN = ""
QUANTITY = "Quantity"
QUANTITIES = "Quantities"  # a map of them
ANY_KEY = "*"

_QUANTITY_FIELDS = {
    **dict.fromkeys(("limits", "requests", "overhead"), QUANTITIES),
    **dict.fromkeys(("sizeLimit", "divisor"), QUANTITY),
}

SIZES = ("memory", "ephemeral-storage", "storage", "sizeLimit")
TINY_SIZE = "^[1-9][0-9]{0,5}m?$"  # Kubernetes itself writes 1.2Gi in thousandths, with more digits
CPU_IN_WORDS = "a number of cores such as 2, 0.5 or 500m"
QUANTITY_IN_WORDS = "a quantity such as 500M, 1G or 1Gi, with no B and no space"
TINY_IN_WORDS = (
    "is under a megabyte: a bare number counts bytes, and m means thousandths. Use Mi, as in 512Mi"
)


def of_a_template(types: PodFields) -> PodFields:
    """The types that a template can have, out of all of them. A field of any other type becomes PLAIN."""
    table: PodFields = {QUANTITIES: {ANY_KEY: QUANTITY}}
    waiting = [ROOT]
    while waiting:
        if types.get(name := waiting.pop()) and name not in table:
            table[name] = {
                field: _QUANTITY_FIELDS.get(field, type_ if types.get(type_) else PLAIN)
                for field, type_ in types[name].items()
            }
            waiting += table[name].values()
    return table
