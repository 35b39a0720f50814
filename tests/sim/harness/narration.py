"""Objects in one line each, for traces and failures."""

from tests.sim.harness.api_server import ACTOR, KINDS, NODE, POD, POOL
from unpin.api import names


def describe(obj):
    status = obj.status
    if obj.kind == NODE:
        facts = [
            obj.uid,
            obj.holds("Ready") and "ready",
            obj.spec,
            obj.annotations.get(names.ABANDON_ANNOTATION),
        ]
    elif obj.kind == POD:
        marks = [obj.annotations.get(name) for name in (names.GUARD_ANNOTATION, names.DRAIN_ANNOTATION)]
        facts = [obj.node, obj.phase, obj.holds("Ready") and "ready", *marks, obj.finalizers and "held"]
        facts += [obj.spec["containers"][0]["image"] if obj.role == "worker" else None]
    elif obj.kind == POOL:
        facts = [{name: value for name, value in obj.spec.items() if name != "template"}]
        facts += [obj.spec["template"]["spec"]["containers"][0]["image"], obj.reason(), status.get("drains")]
    elif obj.kind == ACTOR:
        run = status.get("run")
        facts = [obj.uid, f"wants {obj.spec['state']}:", obj.phase, obj.reason(), status.get("snapshot")]
        facts += [
            run and f"run {run['number']} in {run['worker']} on {run['node']} launched={run['launched']}"
        ]
        facts += [obj.holds("RolledBack") and "RolledBack", status.get("setback", {}).get("message")]
    else:
        facts = [
            obj.reason(),
            obj.reason("Protected"),
            *(f"{c['node']}={c['state']}" for c in status.get("copies", ())),
        ]
        facts += [f"{name}={status[name]}" for name in ("keeper", "nextKeeper", "taking") if name in status]
        facts += [(stored := status.get("objectStore")) and (stored["state"], stored.get("errand"))]
    facts += [obj.deleting and f"deleting({obj.grace})"]
    return " ".join(map(str, filter(None, [obj.kind, obj.namespace, obj.name, *facts])))


def summary(world):
    return "\n".join(describe(obj) for kind in KINDS for obj in world.api.all(kind))
