"""A mistake in a pool's template is named by `kubectl apply`, and by a real operator in the pool's status."""

import json
import re
import time

import pytest
import yaml

from tests.api.conftest import CRDS, Kubectl
from tests.api.test_operator_replicas import kubeconfig as own_kubeconfig  # noqa: F401
from tests.api.test_operator_replicas import start, until  # noqa: F401
from tests.api.test_validation import ACTOR, HAND_WRITTEN, SIDECAR, pool, with_spec
from unpin.api.pod_fields import ANY_KEY, QUANTITIES, QUANTITY, ROOT
from unpin.api.pool import WorkerPool
from unpin.core.cluster.view import View
from unpin.core.pool import mistakes
from unpin.core.settings import Settings
from unpin.kube import pod_fields
from unpin.kube.errors import Rejected

FIRST = "spec.template.spec.containers[0]"
LIMITS = f"{FIRST}.resources.limits"


@pytest.fixture(scope="module")
def kubeconfig(own_kubeconfig):  # noqa: F811
    """The API server takes a moment to load a new policy."""
    kubectl, deadline = Kubectl(own_kubeconfig), time.monotonic() + 60
    while not (
        dry_run(kubectl, pool({"resource": {}})).stderr.startswith("Warning")
        and dry_run(kubectl, limited(memory="1GB")).returncode
    ):
        assert time.monotonic() < deadline, "the policies did not take effect"
    return own_kubeconfig


def dry_run(kubectl, manifest):
    return kubectl.run("create", "--dry-run=server", "-f", "-", stdin=manifest)


def limited(**limits):
    return pool({"resources": {"limits": limits}})


def named(message):
    """Each unknown field's path, with the field that is suggested for it."""
    return dict(re.findall(r"(\S+) is an unknown field[^.]*\.(?: Did you mean (\w+)\?)?", message))


@pytest.fixture
async def view(kube):
    view = View(Settings())
    view.pod_fields = await pod_fields.of_the_cluster(kube)
    return view


def stored(manifest):
    metadata = {"name": "p", "uid": "u", "resourceVersion": 1, "creationTimestamp": "2026-01-01T00:00:00Z"}
    return WorkerPool.model_validate(manifest | {"metadata": metadata})


def verdict(view, manifest):
    return mistakes.verdict(view, stored(manifest))


def test_a_misspelt_field_is_named_with_the_one_that_was_meant(kubectl, view):
    manifest = pool(
        metadata={"label": {}},
        containers=[
            ACTOR | {"resource": {}, "readinesProbe": {}, "evn": [], "image_pull_policy": "Never"},
            SIDECAR | {"ports": [{"containerPort": 1}, {"containerPort": 2, "protocl": "TCP"}], "colour": 1},
        ],
        nodeselector={},
    )
    expected = {
        "spec.template.metadata.label": "labels",
        f"{FIRST}.resource": "resources",
        f"{FIRST}.readinesProbe": "readinessProbe",
        f"{FIRST}.evn": "env",
        f"{FIRST}.image_pull_policy": "imagePullPolicy",
        "spec.template.spec.containers[1].ports[1].protocl": "protocol",
        "spec.template.spec.containers[1].colour": "",
        "spec.template.spec.nodeselector": "nodeSelector",
    }
    applied = kubectl.run("apply", "-f", "-", stdin=manifest)
    assert (applied.returncode, named(applied.stderr)) == (0, expected)
    assert named(verdict(view, manifest).message) == expected


@pytest.mark.parametrize(
    ("manifest", "advice"),
    [
        (pool({"limits": {}}), "It belongs under resources."),
        (pool({"resources": {"memory": "1Gi"}}), "It belongs under limits or requests."),
        (pool(ports=[]), "It belongs under containers or initContainers."),
        (pool(targetContainerName="a"), "and has no effect."),
        (pool({"volumes": []}), "It belongs one level further out."),
    ],
)
def test_the_status_says_where_a_misplaced_field_belongs(view, manifest, advice):
    assert verdict(view, manifest).message.endswith(advice)


def objects_in(table, type_, path):
    """Yield the path of each object that a template can have, with a way to build a template around it."""
    yield path, lambda inner: inner
    for field, child in table[type_].items():
        if child in table and ANY_KEY not in table[child]:
            for deeper, build in objects_in(table, child, f"{path}.{field}"):
                yield deeper, lambda inner, field=field, build=build: {field: build(inner)}


def test_an_unknown_field_is_named_at_the_greatest_depth(kubectl, view):
    path, build = max(objects_in(view.pod_fields, "Affinity", ""), key=lambda each: each[0].count("."))
    deepest, around = max(objects_in(view.pod_fields, "Volume", ""), key=lambda each: each[0].count("."))
    manifest = pool(affinity=build({"odd": 1}), volumes=[{"name": "v"} | around({"odd": 1})])
    expected = {f"spec.template.spec.affinity{path}.odd", f"spec.template.spec.volumes[0]{deepest}.odd"}
    assert set(named(dry_run(kubectl, manifest).stderr)) == expected
    assert set(named(verdict(view, manifest).message)) == expected


def test_a_correct_template_gets_no_warning(kubectl, view):
    files = (path.read_text() for path in (CRDS.parent / "examples").glob("*.yaml"))
    documents = [each for text in (HAND_WRITTEN, *files) for each in yaml.safe_load_all(text)]
    pools = [each for each in documents if each and each["kind"] == "WorkerPool"]
    pools += [limited(memory=text) for text in (" 1Gi", "1e9", 2**30, 0, "1288490188800m", None)]
    pools += [with_spec(pool(), idleWhen={"cpuBelow": cores}) for cores in ("50m", 1, 0.5, "0.5", "2")]
    result = dry_run(kubectl, pools)
    assert (result.returncode, result.stderr) == (0, "")
    assert {verdict(view, each).reason for each in pools} == {"SpecValid"}


def test_the_policy_knows_every_field_that_this_cluster_does(view):
    known = pod_fields.of_the_library()
    assert view.pod_fields["ResourceRequirements"]["limits"] == QUANTITIES
    assert view.pod_fields["EmptyDirVolumeSource"]["sizeLimit"] == QUANTITY
    assert view.pod_fields[ROOT] == {"metadata": "ObjectMeta", "spec": "PodSpec"}
    for type_, fields in view.pod_fields.items():
        assert fields.items() <= known[type_].items()


def test_ports_that_a_shared_worker_does_not_forward_are_named(view):
    manifest = pool({"ports": [{"containerPort": port} for port in range(1, 102)]})
    assert verdict(view, manifest).holds
    assert "cannot reach port 101" in verdict(view, with_spec(manifest, actorsPerWorker=2)).message


def test_a_field_is_a_mistake_only_on_a_cluster_that_lacks_it(view):
    manifest = pool(fromTheFuture={"any": "thing"})
    assert not verdict(view, manifest).holds
    view.pod_fields["PodSpec"]["fromTheFuture"] = ""
    assert verdict(view, manifest).holds


def test_a_large_template_with_many_mistakes_gets_a_message_that_counts_them(kubectl, view):
    variables = [{"name": f"V{index}", "value": "x"} for index in range(200)]
    manifest = pool({"env": variables} | {f"volumeMoun{index:02}\n{'é' * 500}": 1 for index in range(40)})
    warning, message = dry_run(kubectl, manifest).stderr, verdict(view, manifest).message
    assert "And 15 more." in warning
    assert message.count("unknown field") + int(re.search(r"And (\d+) more\.$", message)[1]) == 40


@pytest.mark.parametrize(
    ("manifest", "sentence"),
    [
        (limited(memory="1GB"), f"{LIMITS}.memory must be a quantity such as 500M, 1G or 1Gi"),
        (limited(cpu="2 cores"), f"{LIMITS}.cpu must be a number of cores such as"),
        (
            pool(volumes=[{"name": "v", "emptyDir": {"sizeLimit": "1 gi"}}]),
            "spec.template.spec.volumes[0].emptyDir.sizeLimit must be a quantity",
        ),
        *(
            (
                with_spec(pool(), idleWhen={"cpuBelow": cores}),
                "spec.idleWhen.cpuBelow must be a number of cores",
            )
            for cores in ("5%", "50M", -1, {"cpu": 1})
        ),
    ],
)
def test_a_malformed_quantity_is_refused_with_a_sentence(kubectl, view, manifest, sentence):
    result = dry_run(kubectl, manifest)
    assert (result.returncode, sentence in result.stderr) == (1, True)
    assert sentence in verdict(view, manifest).message


@pytest.mark.parametrize("size", ["512m", 512, "512"])
def test_a_size_with_the_wrong_unit_is_only_warned_of(kubectl, view, size):
    result = dry_run(kubectl, manifest := limited(memory=size, cpu="500m"))
    for message in (result.stderr, verdict(view, manifest).message):
        assert re.findall(r"(\S+) is under a megabyte", message) == [f"{LIMITS}.memory"]
    assert result.returncode == 0


async def test_a_refusal_loses_its_pattern_and_the_name_of_the_try(kube, namespace, view):
    body = {"metadata": {"name": "try-1"}, "spec": {"containers": [ACTOR | {"name": "My_Actor"}]}}
    with pytest.raises(Rejected, match="regex") as refusal:
        await kube.create("Pod", namespace, body)
    words = mistakes.explain_refusal(view, stored(pool()), str(refusal.value))
    assert words.startswith(
        'the pod is invalid: spec.containers[0].name: Invalid value: "My_Actor": a lowercase'
    )
    assert "[a-z" not in words


async def test_the_operator_names_the_mistakes_of_a_pool_that_was_stored_before(
    kube,
    kubectl,
    namespace,
    start,  # noqa: F811
    tmp_path,
):
    async def conditions(type_, words):
        async def look():
            status = (await kube.get("WorkerPool", namespace, "counters")).get("status", {})
            found = {each["type"]: each for each in status.get("conditions", ())}
            return words in found.get(type_, {}).get("message", "") and found

        return await until(f"{type_} to say {words}", look)

    def bind(action):
        patch = json.dumps({"spec": {"validationActions": [action]}})
        kubectl(
            "patch", "validatingadmissionpolicybinding/unpin-pool-quantities", "--type=merge", "-p", patch
        )

    async def is_stored():
        return not kubectl.run("apply", "-f", "-", stdin=manifest).returncode

    async def is_enforced():
        return "denied" in dry_run(kubectl, manifest).stderr

    manifest = pool({"resources": {"limits": {"memory": "1GB"}}, "readinesProbe": {}})
    manifest = with_spec(manifest, idleWhen={"cpuBelow": "5%"})
    bind("Audit")
    try:
        await until("the pool to be stored", is_stored)
    finally:
        bind("Deny")
    await until("the policy to be back", is_enforced)
    kubectl("patch", "pool/counters", "--type=merge", "-p", '{"spec": {"replicas": 2}}')

    (idle := tmp_path / "idle").write_bytes(b"never run")
    start("one", flags=[f"--idle-program={idle}"])
    found = await conditions("Ready", f"No worker can be made: {LIMITS}.memory must be a quantity")
    assert "regular expression" not in found["Ready"]["message"]
    assert named(found["SpecValid"]["message"]) == {f"{FIRST}.readinesProbe": "readinessProbe"}

    kubectl.apply(pool({"resource": {}}))
    found = await conditions("Ready", "Did you mean resources?")
    assert (found["SpecValid"]["status"], found["SpecValid"]["reason"]) == ("False", "SpecMistakes")

    async def has_workers_and_an_event():
        events = kubectl.get("events", "--field-selector=reason=SpecMistakes")["items"]
        return kubectl.get("pods")["items"] and any("resources?" in event["message"] for event in events)

    await until("workers and an Event", has_workers_and_an_event)
