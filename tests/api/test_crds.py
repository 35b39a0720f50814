"""The installed CRDs serve kubectl and the models."""

import json

import pytest

from unpin.api.names import API_VERSION
from unpin.api.snapshot import Snapshot, SnapshotStatus
from unpin.kube.errors import Rejected

TEMPLATE = {"spec": {"containers": [{"name": "actor", "image": "python", "command": ["python"]}]}}
SPECS = {"WorkerPool": {"template": TEMPLATE}, "PausedActor": {"pool": "one"}, "Snapshot": {"actor": "one"}}
READY = {
    "type": "Ready",
    "status": "False",
    "reason": "NoCapacity",
    "lastTransitionTime": "2026-01-01T00:00:00Z",
}


@pytest.fixture
async def created(kube, namespace):
    return {
        kind: await kube.create(
            kind,
            namespace,
            {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "one"}, "spec": spec},
        )
        for kind, spec in SPECS.items()
    }


@pytest.fixture
def set_status(kube, namespace, created):
    return lambda kind, status: kube.replace_status(
        kind, namespace, "one", created[kind] | {"status": status}
    )


async def test_a_spec_gets_its_defaults_and_a_status_gets_none(created, set_status):
    assert created["WorkerPool"]["spec"].items() >= {"replicas": 1, "durability": {"copies": 2}}.items()
    assert created["PausedActor"]["spec"].items() >= {"state": "Running", "onWorkerLoss": "RollBack"}.items()
    assert "copies" not in created["Snapshot"]["spec"]
    assert (await set_status("PausedActor", {"runs": 1}))["status"] == {"runs": 1}


async def test_a_status_comes_back_as_the_model_wrote_it(set_status):
    transfer = {"purpose": "Drain", "since": "2026-01-01T00:00:00.123456Z"}
    copies = [{"node": "n", "state": "Transferring", "transfer": transfer}]
    status = SnapshotStatus.model_validate({"sizeBytes": 2**40, "copies": copies, "conditions": [READY]})
    assert Snapshot.model_validate(await set_status("Snapshot", status.to_json())).status == status


async def test_a_condition_cannot_appear_twice(set_status):
    with pytest.raises(Rejected, match=r"status\.conditions\[1\]: Duplicate"):
        await set_status("PausedActor", {"conditions": [READY, READY]})


async def test_a_pool_scales_and_shows_its_selector(kubectl, namespace, set_status):
    await set_status("WorkerPool", {"replicas": 1, "selector": "unpin.dev/pool=one"})
    kubectl("scale", "wp/one", "--replicas=3")
    scale = json.loads(
        kubectl("get", "--raw", f"/apis/{API_VERSION}/namespaces/{namespace}/workerpools/one/scale")
    )
    assert scale["spec"] == {"replicas": 3}
    assert scale["status"] == {"replicas": 1, "selector": "unpin.dev/pool=one"}


async def test_kubectl_lists_by_short_name_and_category(kubectl, set_status):
    await set_status("PausedActor", {"phase": "Pending", "node": "node1", "conditions": [READY]})
    header, row = (line.split() for line in kubectl("get", "actors").splitlines())
    shown = {"POOL": "one", "PHASE": "Pending", "READY": "False", "REASON": "NoCapacity", "NODE": "node1"}
    assert dict(zip(header, row, strict=True)).items() >= shown.items()
    assert {item["kind"] for item in kubectl.get("unpin")["items"]} == set(SPECS)


def test_kubectl_explains_a_field(kubectl):
    assert "How many nodes hold each snapshot" in kubectl("explain", "workerpool.spec.durability.copies")
