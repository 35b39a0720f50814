"""What the API server admits in env and in durations."""

import pytest

from unpin.api import names
from unpin.kube.errors import Rejected

TEMPLATE = {"spec": {"containers": [{"name": "actor", "image": "app", "command": ["run"]}]}}
REF = {"name": "keys", "key": "key"}


def create(kube, namespace, kind, name, **spec):
    body = {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
    return kube.create(kind, namespace, body)


async def test_every_duration_may_be_in_days(kube, namespace):
    for name, duration in enumerate(("7d", "1d12h", "0.5d", "0d10s")):
        await create(kube, namespace, "PausedActor", f"a{name}", pool="pool", expireAfter=duration)
        durations = {
            "idleTimeout": duration,
            "idleWhen": {"streamsSilentFor": duration},
            "durability": {"checkpointEvery": duration},
            "autoscaling": {"maxReplicas": 1, "scaleDownAfter": duration},
        }
        await create(kube, namespace, "WorkerPool", f"p{name}", template=TEMPLATE, **durations)
    with pytest.raises(Rejected, match="at least 10s"):
        await create(
            kube, namespace, "WorkerPool", "p", template=TEMPLATE, durability={"checkpointEvery": "0d9s"}
        )


async def test_a_bad_variable_is_refused_without_its_value(kube, namespace):
    for variable, words in (
        ({"name": "A=B", "value": "hunter2"}, r"env\[0\].name"),
        ({"name": "A", "value": "hunter2", "valueFrom": {"secretKeyRef": REF}}, "either value or valueFrom"),
        ({"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}, "exactly one of"),
        ({"name": "A", "valueFrom": {"secretKeyRef": REF | {"name": "other/keys"}}}, "secretKeyRef.name"),
    ):
        with pytest.raises(Rejected, match=words) as refusal:
            await create(kube, namespace, "PausedActor", "alice", pool="pool", env=[variable])
        assert "hunter2" not in str(refusal.value)
