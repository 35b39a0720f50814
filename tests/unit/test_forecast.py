"""A dry run of a drain knows which nodes take copies."""

import pytest

from unpin.api import names
from unpin.core.cluster.objects import Kind, parse
from unpin.plugin.forecast import forecast_of

READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def make(kind, name, namespace="", labels=None, **parts):
    metadata = {"name": name, "namespace": namespace, "uid": name, "resourceVersion": "1"}
    metadata |= {"creationTimestamp": "2026-01-01T00:00:00Z", "labels": labels or {}}
    return parse(kind, {"metadata": metadata, **parts})


def agent(node):
    status = READY | {"podIP": "10.0.0.1", "containerStatuses": [{"name": "a", "state": {"running": {}}}]}
    spec = {"nodeName": node, "containers": [{"name": "a"}]}
    return make(Kind.POD, node, names.SYSTEM_NAMESPACE, {names.ROLE_LABEL: "agent"}, spec=spec, status=status)


@pytest.mark.parametrize(
    ("taint", "place_on", "can_go"),
    [
        ("dedicated", [], True),
        ("node-role.kubernetes.io/control-plane", [], False),
        ("node-role.kubernetes.io/control-plane", ["other"], True),
    ],
)
def test_a_control_plane_node_is_somewhere_to_go_only_if_it_is_named(taint, place_on, can_go):
    target = make(Kind.NODE, "target", status=READY)
    other = make(Kind.NODE, "other", spec={"taints": [{"key": taint}]}, status=READY)
    status = {"copies": [{"node": "target", "state": "Verified", "nodeUid": "target", "disk": "d"}]}
    snapshot = make(Kind.SNAPSHOT, "s", "default", spec={"actor": "a", "placeOn": place_on}, status=status)
    result = forecast_of(target, [target, other], [agent("target"), agent("other")], [], [], [snapshot], 100)
    assert result.can_go is can_go
