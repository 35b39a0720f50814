"""A bad spec is refused when it is applied, and an ordinary one is not."""

import re

import pytest
import yaml

from unpin.api.names import API_VERSION
from unpin.kube.errors import Rejected

ACTOR = {"name": "actor", "image": "python:3.12-slim", "command": ["python"]}
SIDECAR = {"name": "sidecar", "image": "busybox"}
HOOK = {"exec": {"command": ["true"]}}


def resource(kind, name, **spec):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def pool(actor=None, metadata=None, **pod):
    template = {"metadata": metadata, "spec": {"containers": [ACTOR | (actor or {})], **pod}}
    return resource("WorkerPool", "counters", template=template)


def mounting(source, **mount):
    mounts = [{"name": "data", "mountPath": "/data", **mount}]
    return pool({"volumeMounts": mounts}, volumes=[{"name": "data", **source}])


def with_spec(manifest, **spec):
    return manifest | {"spec": manifest["spec"] | spec}


def actor(**spec):
    return resource("PausedActor", "a", **{"pool": "p"} | spec)


def store(url="s3://bucket", secret="s3"):
    return with_spec(pool(), durability={"objectStore": {"url": url, "secretRef": {"name": secret}}})


def from_secret(**reference):
    return actor(env=[{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"} | reference}}])


def durations(text):
    return {
        "spec.idleTimeout": with_spec(pool(), idleTimeout=text),
        "spec.idleWhen.streamsSilentFor": with_spec(pool(), idleWhen={"streamsSilentFor": text}),
        "spec.durability.checkpointEvery": with_spec(pool(), durability={"checkpointEvery": text}),
        "spec.autoscaling.scaleDownAfter": with_spec(
            pool(), autoscaling={"maxReplicas": 1, "scaleDownAfter": text}
        ),
        "spec.expireAfter": actor(expireAfter=text),
    }


MALFORMED = [
    *(
        (field, "a duration such as", manifest)
        for text in ("300", "5 min", "1w", "5M", "", "-1m", "5m\n")
        for field, manifest in durations(text).items()
    ),
    *(
        ("spec.gateway.allowFrom[1]", "the whole name", with_spec(pool(), gateway={"allowFrom": ["*", text]}))
        for text in ("team-*", "a,b", "Team")
    ),
    *(
        ("spec.tokenSha256", "the 64 hex digits", actor(tokenSha256=text))
        for text in ("hunter2", f"{'a' * 64}  -", f"sha256:{'a' * 64}")
    ),
    ("spec.durability.objectStore.url", "s3://BUCKET", store(url="https://s3.example.com/bucket")),
    ("spec.durability.objectStore.secretRef.name", "a name of", store(secret="other/s3")),
    ("spec.pool", "a name of", actor(pool="My_Pool")),
    ("spec.fromSnapshot", "a name of", actor(fromSnapshot="snapshot/golden")),
    ("spec.revertTo", "a name of", actor(revertTo="Golden")),
    ("spec.env[0].name", "a variable's name", actor(env=[{"name": "A=b"}])),
    ("spec.env[0].valueFrom.secretKeyRef.name", "a name of", from_secret(name="other/s")),
    ("spec.env[0].valueFrom.secretKeyRef.key", "a key of", from_secret(key="a b")),
    ("spec.actor", "a name of", resource("Snapshot", "s", actor="Alice")),
    ("spec.parent", "a name of", resource("Snapshot", "s", actor="a", parent="a b")),
    ("spec.placeOn[0]", "a name of", resource("Snapshot", "s", actor="a", placeOn=["node1,node2"])),
    ("spec.source.node", "a name of", resource("Snapshot", "s", source={"node": "Node1", "path": "p"})),
]

MISSPELT = {
    "spec.replica": with_spec(pool(), replica=2),
    "spec.idleWhen.cpu": with_spec(pool(), idleWhen={"cpu": "50m"}),
    "spec.durability.copy": with_spec(pool(), durability={"copy": 2}),
    "spec.gateway.allowfrom": with_spec(pool(), gateway={"allowfrom": []}),
    "spec.snapshot": actor(snapshot="golden"),
    "spec.env[0].valueFrom.secretKeyRef.namespace": from_secret(namespace="other"),
    "spec.source.dir": resource("Snapshot", "s", source={"node": "n", "path": "p", "dir": "d"}),
    "template": resource("Snapshot", "s", actor="a") | {"template": {}},
}

REFUSED = [
    *(
        ("checkpointEvery must be at least 10s", with_spec(pool(), durability={"checkpointEvery": text}))
        for text in ("9s", "0d", "0d500ms")
    ),
    ("either value or valueFrom", actor(env=[from_secret()["spec"]["env"][0] | {"value": "v"}])),
    ("exactly one of secretKeyRef", actor(env=[{"name": "A", "valueFrom": {}}])),
    ("metadata.name must be a DNS label", pool() | {"metadata": {"name": "a.b"}}),
    ("metadata.name must be a DNS label", resource("PausedActor", "a" * 64, pool="p")),
    ("spec: Required", {"apiVersion": API_VERSION, "kind": "PausedActor", "metadata": {"name": "a"}}),
    ("spec.pool: Required", resource("PausedActor", "a")),
    ("spec.pool: Invalid", resource("PausedActor", "a", pool="Counters")),
    ("spec.state: Unsupported", resource("PausedActor", "a", pool="p", state="paused")),
    ("spec.copies", resource("Snapshot", "s", actor="a", copies=0)),
    ("spec.replicas", with_spec(pool(), replicas=-1)),
    ("spec.durability.copies", with_spec(pool(), durability={"copies": 0})),
    ("spec.template: Required", resource("WorkerPool", "p")),
    ("spec.template.spec: Required", resource("WorkerPool", "p", template={})),
    ("spec.template.spec.containers", pool(containers=[])),
    ("containers[0].name: Required", pool({"name": None})),
    ("containers[0].image is required", pool({"image": None})),
    ("containers[0].image is required", pool({"image": ""})),
    *(("containers[0].command is required", pool({"command": empty})) for empty in (None, [], [""])),
    ("containers[0].command", pool({"command": "python app.py"})),
    ("containers[0].env[0].value", pool({"env": [{"name": "PORT", "value": 8080}]})),
    ("containers[0].ports[0].containerPort", pool({"ports": [{"containerPort": 70000}]})),
    ("containers[0].lifecycle.postStart", pool({"lifecycle": {"postStart": HOOK}})),
    ("containers[0].lifecycle.preStop", pool({"lifecycle": {"preStop": HOOK}})),
    ("containers[0].lifecycle.stopSignal", pool({"lifecycle": {"stopSignal": "SIGKILL"}})),
    *(
        (f"containers[0].{probe}.grpc", pool({probe: {"grpc": {"port": 9}}}))
        for probe in ("startupProbe", "readinessProbe", "livenessProbe")
    ),
    *(
        (f"spec.template.spec.{field}", pool(**{field: True}))
        for field in ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace")
    ),
    *(
        ("spec.template.spec.runtimeClassName", pool(runtimeClassName=name))
        for name in ("gvisor", "runsc", "kata", "kata-qemu", "aws-firecracker", "wasmtime-spin")
    ),
    ("spec.template.spec.hostUsers", pool(hostUsers=False)),
    ("spec.template.spec.restartPolicy", pool(restartPolicy="Never")),
    ("spec.template.spec.activeDeadlineSeconds", pool(activeDeadlineSeconds=60)),
    ("spec.template.spec.terminationGracePeriodSeconds", pool(terminationGracePeriodSeconds=3601)),
    ("spec.template.spec.terminationGracePeriodSeconds", pool(terminationGracePeriodSeconds=0)),
    ("containers[0].volumeDevices", pool({"volumeDevices": [{"name": "d", "devicePath": "/dev/d"}]})),
    *(
        ("containers[0].volumeMounts: the volume data is writable", manifest)
        for manifest in (
            mounting({}),
            mounting({"emptyDir": {"medium": "Memory"}}),
            mounting({"emptyDir": {}, "configMap": None}),
            mounting({"hostPath": {"path": "/data"}}, readOnly=False),
            mounting({"persistentVolumeClaim": {"claimName": "data"}}),
        )
    ),
    *(
        ("mountPath /.unpin is reserved", mounting({"configMap": {"name": "c"}}, mountPath=path))
        for path in ("/.unpin", "/.unpin/idle", "//.unpin/", ".unpin")
    ),
    ("volumes[0].name", pool(volumes=[{"name": "unpin", "emptyDir": {}}])),
    ("initContainers[0].name", pool(initContainers=[SIDECAR | {"name": "unpin"}])),
    ("containers[0].name", pool({"name": "unpin"})),
    ("volumeMounts[0].name", pool({"volumeMounts": [{"name": "unpin", "mountPath": "/x"}]})),
    ("spec.template.metadata.labels", pool(metadata={"labels": {"unpin.dev/pool": "other"}})),
    ("spec.template.metadata.annotations", pool(metadata={"annotations": {"unpin.dev/drain": "true"}})),
]

ACCEPTED = {
    **{
        f"{field} {text}": manifest
        for text in ("10s", "7d", "0.001d", "1d12h", "0d10s")
        for field, manifest in durations(text).items()
    },
    "longest lists": with_spec(pool(), gateway={"allowFrom": ["n" * 63] * 1000}),
    "most variables": actor(env=from_secret(name="n" * 253, key="k" * 253)["spec"]["env"] * 256),
    **{
        source: mounting({source: {}})
        for source in ("configMap", "secret", "downwardAPI", "projected", "image")
    },
    "read-only claim": mounting({"persistentVolumeClaim": {"claimName": "data"}}, readOnly=True),
    "path like the reserved one": mounting({"secret": {}}, mountPath="/.unpinned"),
    "defaults spelled out": pool(
        {"lifecycle": {}, "volumeDevices": []}, hostNetwork=False, restartPolicy="Always"
    ),
    "ordinary runtime class": pool(runtimeClassName="nvidia"),
    "longest grace": pool(terminationGracePeriodSeconds=3600),
    "longest name": resource("PausedActor", "a" * 63, pool="p"),
    "unrestricted sidecar": pool(
        containers=[
            ACTOR,
            SIDECAR
            | {
                "lifecycle": {"preStop": HOOK},
                "readinessProbe": {"grpc": {"port": 9}},
                "volumeMounts": [{"name": "logs", "mountPath": "/logs"}],
            },
        ],
        volumes=[{"name": "logs", "emptyDir": {}}],
    ),
}

HAND_WRITTEN = """
apiVersion: unpin.dev/v1alpha1
kind: WorkerPool
metadata: {name: counters, creationTimestamp: null}
spec:
  template:
    metadata:
      creationTimestamp: null
      labels: {app.kubernetes.io/name: counter}
      annotations: {prometheus.io/scrape: "true"}
    spec:
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      tolerations: [{key: spot, operator: Exists}]
      initContainers:
      - {name: proxy, image: envoy, restartPolicy: Always}
      containers:
      - name: actor
        image: python:3.12-slim
        command: [python, -c, "print('é')"]
        ports: [{name: http, containerPort: 8080, protocol: TCP}]
        env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
        resources: {requests: {cpu: 0.5, memory: 64Mi}, limits: {cpu: 1, memory: "1e9"}}
        readinessProbe: {httpGet: {path: /, port: http}, periodSeconds: 2}
        livenessProbe: {tcpSocket: {port: 8080}}
        volumeMounts: [{name: app, mountPath: /app/run.sh, subPath: run.sh}]
      volumes: [{name: app, configMap: {name: app, defaultMode: 0755}}]
"""


async def test_a_bad_spec_is_refused_by_the_name_of_its_field(kube, namespace, subtests):
    for index, (cause, manifest) in enumerate(REFUSED):
        with subtests.test(cause, index=index):
            with pytest.raises(Rejected) as refusal:
                await kube.create(manifest["kind"], namespace, manifest)
            assert cause in str(refusal.value)
            assert "evaluating rule" not in str(refusal.value)


async def test_a_malformed_value_gets_a_sentence(kube, namespace, subtests):
    for index, (field, words, manifest) in enumerate(MALFORMED):
        with subtests.test(field, index=index):
            with pytest.raises(Rejected) as refusal:
                await kube.create(manifest["kind"], namespace, manifest)
            assert re.search(f"{re.escape(field)}: Invalid value: .*: must be {words}", str(refusal.value))
            assert not re.search(r"evaluating rule|\[a-z|\[0-9", str(refusal.value))


def test_kubectl_refuses_an_unknown_field_outside_the_template(kubectl):
    result = kubectl.run("create", "-f", "-", stdin="---\n".join(map(yaml.dump, MISSPELT.values())))
    assert re.findall('unknown field "(.*?)"', result.stderr) == list(MISSPELT)
    assert kubectl.get("unpin")["items"] == []


async def test_what_only_resembles_a_bad_spec_is_accepted(kube, namespace, subtests):
    for case, manifest in ACCEPTED.items():
        with subtests.test(case):
            created = await kube.create(manifest["kind"], namespace, manifest)
            assert await kube.delete(manifest["kind"], namespace, created["metadata"]["name"]) is None


def test_kubectl_says_why_a_writable_volume_is_not_needed(kubectl):
    result = kubectl.run("apply", "-f", "-", stdin=mounting({"emptyDir": {}}))
    assert result.returncode == 1
    assert "The actor's own file system travels with it" in result.stderr


@pytest.mark.parametrize("flags", [[], ["--server-side"]])
def test_a_hand_written_template_is_stored_as_written(kubectl, flags):
    for _ in range(2):
        kubectl("apply", *flags, "-f", "-", stdin=HAND_WRITTEN)
    written = yaml.safe_load(HAND_WRITTEN)["spec"]["template"]
    stored = kubectl.get("pool", "counters")["spec"]["template"]
    for template in (written, stored):
        template["metadata"].pop("creationTimestamp", None)
    assert stored == written


async def test_the_largest_template_stays_within_the_cost_budget(kube, namespace):
    names = [f"{'v' * 59}-{index}" for index in range(200)]
    first = ACTOR | {
        "command": ["sh", "-c", "echo hello\n" * 20_000],
        "env": [{"name": f"V{index}", "value": "x" * 100} for index in range(2000)],
        "volumeMounts": [{"name": name, "mountPath": f"/mnt/{name}"} for name in names],
    }
    sidecars = [SIDECAR | {"name": f"sidecar-{index}"} for index in range(63)]
    volumes = [{"name": name, "image": {"reference": "data"}} for name in names]
    stored = await kube.create("WorkerPool", namespace, pool(containers=[first, *sidecars], volumes=volumes))

    stored["spec"]["template"]["spec"]["volumes"][-1] = {"name": names[-1], "emptyDir": {}}
    with pytest.raises(Rejected, match=f"the volume {names[-1]} is writable"):
        await kube.replace("WorkerPool", namespace, "counters", stored)


@pytest.mark.parametrize(
    ("kind", "field", "allowed"),
    [("PausedActor", "pool", {"state": "Paused"}), ("Snapshot", "actor", {"copies": 3})],
)
async def test_an_immutable_field_cannot_change_while_others_can(kube, namespace, kind, field, allowed):
    await kube.create(kind, namespace, resource(kind, "a", **{field: "first"}))
    with pytest.raises(Rejected, match=rf"spec\.{field}: .* is immutable"):
        await kube.patch(kind, namespace, "a", {"spec": {field: "second"}})
    assert allowed.items() <= (await kube.patch(kind, namespace, "a", {"spec": allowed}))["spec"].items()
