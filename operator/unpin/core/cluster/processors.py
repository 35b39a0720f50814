"""Whether a process from one processor can go on with another. Placement and the agent share this rule."""

from collections.abc import Collection

from unpin.api.agent import Machine, Xsave

_MOST_FEATURES_NAMED = 8


def lacking_features(needed: Machine, present: Machine) -> list[str]:
    return sorted(set(needed.cpu_features.split()) - set(present.cpu_features.split()))


def difference(needed: Machine, present: Machine) -> str:
    """What keeps a process of `needed` from `present`, to follow the words "its processor". Empty if nothing."""
    if needed.architecture != present.architecture:
        return f"is {present.architecture}, not {needed.architecture}"
    if (needed.snapshot_format or 1) > (present.snapshot_format or 1):
        return "is on a node whose agent must be upgraded before it can read the snapshot"
    found = []
    if lacking := lacking_features(needed, present):
        more = len(lacking) - _MOST_FEATURES_NAMED
        named = " ".join(lacking[:_MOST_FEATURES_NAMED])
        found.append(f"lacks the CPU features {named}" + (f" and {more} more" if more > 0 else ""))
    if needed.xsave and present.xsave and (layout := _xsave_difference(needed.xsave, present.xsave)):
        found.append(layout)
    return ", and ".join(found)


def _xsave_difference(needed: Xsave, present: Xsave) -> str:
    """How the areas for saving registers differ, by CRIU's own rule.

    A larger area is no better: the C library would overrun the room that it set aside.
    """
    if needed.size != present.size:
        return f"saves its registers (xsave) in {present.size} bytes, not {needed.size}"
    if needed.max_size != present.max_size:
        return f"saves its registers (xsave) in at most {present.max_size} bytes, not {needed.max_size}"
    if lacking := needed.components & ~present.components:
        return f"lacks the sets of registers (xsave components) {lacking:#x}"
    return "lacks the instruction xsaves" if needed.supervisor and not present.supervisor else ""


def least_difference(needed: Machine, machines: Collection[Machine]) -> str:
    """How the closest of the machines differs. With no machine at all nothing does, as the one that comes may
    fit.
    """
    if needed in machines:
        return ""
    found = ((each.architecture != needed.architecture, difference(needed, each)) for each in machines)
    return min(found, key=lambda pair: (pair[0], len(pair[1]), pair[1]), default=(False, ""))[1]


def runs_on(needed: Machine, machine: Machine) -> bool:
    return needed == machine or not difference(needed, machine)
