"""What is saved after a violation, so that its cause can be found without another run."""

import json

from tests.e2e.harness.kube import SYSTEM, UNPIN_KINDS

_ON_A_NODE = {
    "processes": "ps -eo pid,ppid,stat,lstart,wchan:20,comm,args --cols 220",
    "files": "find /var/lib/unpin -xdev -maxdepth 4 -printf '%T+ %s %p\\n'",
    "space": "df /var/lib/unpin",
    "runs": "tail -v -n 60 /var/lib/unpin/runs/*.json /var/lib/unpin/runs/*/*.log",
}


def save_state(world, directory):
    directory.mkdir(parents=True, exist_ok=True)
    lists = [(kind, world.namespace) for kind in (*UNPIN_KINDS, "pods", "events")]
    for kind, namespace in [
        *lists,
        ("pods", SYSTEM),
        ("events", SYSTEM),
        ("events", "default"),
        ("nodes", None),
    ]:
        with world.journal.surviving("saving objects"):
            objects = world.api.list(kind, namespace)
            for each in objects:
                each["metadata"].pop("managedFields", None)
            name = kind if namespace in (world.namespace, None) else f"{namespace}-{kind}"
            (directory / f"{name}.json").write_text(json.dumps(objects, indent=1))
    for node in world.nodes.values():
        with world.journal.surviving("saving a node's state"):
            for name, script in _ON_A_NODE.items():
                (directory / f"{node.name}-{name}.txt").write_text(node.ask(script))


def save_logs(world, directory):
    """Of every pod of unpin and every worker since the run began, dead ones too."""
    for node in world.nodes.values():
        with world.journal.surviving("saving logs"):
            node.save_logs(directory / node.name)
