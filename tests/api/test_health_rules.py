"""What Argo CD, Flux and `helm --wait` make of each status.

Argo CD's rules run in Lua 5.1, the version that it implements. Flux's run in an admission policy, because the API
server has the same CEL library as Flux.
"""

import asyncio
import json
import re
import time

import pytest
import yaml
from lupa.lua51 import LuaRuntime

from tests.api.conftest import Kubectl
from tests.support.install import ROOT, HelmFailed, helm
from unpin.api import names
from unpin.api.actor import ActorPhase
from unpin.api.reasons import Reason
from unpin.kube.errors import Rejected

GOOD, WAIT, BAD = "Healthy", "Progressing", "Degraded"
HOME = "health-rules"
LUA = yaml.safe_load((ROOT / "health/argocd.yaml").read_text())["data"]
CEL = yaml.safe_load((ROOT / "health/flux.yaml").read_text())["spec"]["healthCheckExprs"]
SPECS = {
    "PausedActor": {"pool": "pool"},
    "Snapshot": {"actor": "actor"},
    "WorkerPool": {"template": {"spec": {"containers": [{"name": "a", "image": "a", "command": ["a"]}]}}},
}


def body(kind, spec, status, **conditions):
    entries = [
        {
            "type": type_,
            "status": str(holds),
            "reason": Reason(reason).value,
            "message": f"About {type_}.",
            "observedGeneration": 1,
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }
        for type_, (holds, reason) in conditions.items()
    ]
    return {
        "apiVersion": names.API_VERSION,
        "kind": kind,
        "metadata": {"name": spec.get("state", "any").lower(), "generation": 1},
        "spec": SPECS[kind] | spec,
        "status": status | {"observedGeneration": 1, "conditions": entries},
    }


def actor(state, phase, ready, paused=None, resumable="Resumable"):
    paused = paused or ready
    return body(
        "PausedActor",
        {"state": state},
        {"phase": phase},
        Ready=(ready == "Running", ready),
        Paused=(paused in ("Paused", "NeverStarted"), paused),
        Resumable=(resumable == "Resumable", resumable),
        RolledBack=(False, "NoRollback"),
    )


def pool(ready):
    return body("WorkerPool", {}, {}, Draining=(True, "Draining"), Ready=(ready == "WorkersReady", ready))


def snapshot(ready):
    return body("Snapshot", {}, {}, Protected=(False, "NotEnoughNodes"), Ready=(ready == "Verified", ready))


CASES = [
    (GOOD, actor("Running", "Running", "Running")),
    (GOOD, actor("Auto", "Running", "Running")),
    (GOOD, actor("Auto", "Paused", "Paused")),
    (GOOD, actor("Paused", "Paused", "Paused")),
    (GOOD, actor("Paused", "Paused", "Paused", "NeverStarted")),
    (WAIT, actor("Running", "Paused", "Paused")),
    (WAIT, actor("Running", "Pending", "NoCapacity", "Paused")),
    (WAIT, actor("Auto", "Pending", "NoCapacity", "Paused")),
    (WAIT, actor("Running", "Resuming", "SnapshotMigrating")),
    (WAIT, actor("Running", "Running", "ProbeFailed", "Running")),
    (WAIT, actor("Running", "Running", "WorkerUnreachable", "Running")),
    (WAIT, actor("Paused", "Pausing", "Pausing")),
    (WAIT, actor("Paused", "Running", "Running", "CheckpointFailed")),
    (WAIT, actor("Paused", "Paused", "Paused", resumable="SnapshotUnavailable")),
    (WAIT, actor("Auto", "Paused", "Paused", resumable="PoolNotFound")),
    (WAIT, actor("Paused", "Paused", "Deleting", resumable="Deleting")),
    (BAD, actor("Running", "Failed", "StartFailed")),
    (BAD, actor("Running", "Running", "NotListening", "Running")),
    (BAD, actor("Auto", "Failed", "RestoreFailed", "Paused")),
    (BAD, actor("Running", "Lost", "WorkerLost")),
    (BAD, actor("Paused", "Lost", "SnapshotLost", resumable="SnapshotLost")),
    (GOOD, pool("WorkersReady")),
    *((WAIT, pool(each)) for each in ("WorkersStarting", "Unschedulable", "AgentUnreachable")),
    *((BAD, pool(each)) for each in ("WorkersFailing", "ImagePullFailed", "TemplateRejected")),
    *((BAD, pool(each)) for each in ("NodeUnfit", "ObjectStoreRefused", "GuardNotRunning")),
    (GOOD, snapshot("Verified")),
    *((WAIT, snapshot(each)) for each in ("Queued", "Taking", "ActorNotFound", "NeverStarted")),
    *((WAIT, snapshot(each)) for each in ("AgentUnreachable", "SnapshotUnavailable", "Deleting")),
    *((BAD, snapshot(each)) for each in ("SnapshotLost", "SnapshotDamaged", "CheckpointFailed")),
    *((BAD, snapshot(each)) for each in ("AdoptionFailed", "QuotaExceeded", "RecoveryNeeded")),
]


def label(case):
    words = [case["kind"], case["spec"].get("state"), case["status"].get("phase")]
    return "-".join(filter(None, words + [each["reason"] for each in case["status"]["conditions"][:3]]))


each_case = pytest.mark.parametrize(("health", "case"), CASES, ids=[label(case) for _, case in CASES])


def unobserved(case):
    """With a status that is about an earlier spec, and with an empty one."""
    return [case | {"status": status} for status in (case["status"] | {"observedGeneration": 0}, {})]


def test_the_cases_cover_every_phase():
    assert {case["status"]["phase"] for _, case in CASES if case["kind"] == "PausedActor"} == set(ActorPhase)


def argo(case):
    lua = LuaRuntime()
    lua.execute("string, math, io, os = nil")  # Argo CD withholds them
    lua.globals().obj = lua.table_from(case, recursive=True)
    return dict(lua.execute(LUA[f"resource.customizations.health.{names.GROUP}_{case['kind']}"]))


@each_case
def test_argo_cd(health, case):
    verdict = argo(case)
    assert verdict["status"] == health
    assert verdict["message"].startswith("About ")
    new = {key: value for key, value in case.items() if key != "status"}
    for each in [*unobserved(case), new]:
        assert argo(each) == {"status": WAIT, "message": "Waiting for the operator."}


def policy(rule):
    """Refuses each write of a status in HOME, with the rule's verdict on it as the message."""
    verdict = (
        f"({rule['inProgress']}) ? '{WAIT}' : ({rule['failed']}) ? '{BAD}' : "
        f"({rule['current']}) ? '{GOOD}' : '{WAIT}'"
    )
    for field in ("metadata", "spec", "status"):  # Flux makes a variable of each
        verdict = f"[dyn(object).{field}].map({field}, {verdict})[0]"
    group, version = rule["apiVersion"].split("/")
    resource = f"{rule['kind'].lower()}s/status"
    match = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": HOME}},
        "resourceRules": [
            {
                "apiGroups": [group],
                "apiVersions": [version],
                "resources": [resource],
                "operations": ["UPDATE"],
            }
        ],
    }
    validation = {"expression": "false", "messageExpression": f"'verdict=' + {verdict}"}
    name = f"{HOME}-{rule['kind'].lower()}"
    specs = {
        "ValidatingAdmissionPolicy": {"matchConstraints": match, "validations": [validation]},
        "ValidatingAdmissionPolicyBinding": {"policyName": name, "validationActions": ["Deny"]},
    }
    return [
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": name},
            "spec": spec,
        }
        for kind, spec in specs.items()
    ]


def bare(case):
    return {key: case[key] for key in ("apiVersion", "kind", "spec")} | {
        "metadata": {"name": case["metadata"]["name"]}
    }


@pytest.fixture(scope="module")
def flux_rules(kubeconfig):
    kubectl = Kubectl(kubeconfig, HOME)
    objects = {(case["kind"], case["metadata"]["name"]): bare(case) for _, case in CASES}
    objects = [*objects.values(), *(each for rule in CEL for each in policy(rule))]
    kubectl("create", "namespace", HOME)
    kubectl("create", "-f", "-", stdin=objects)
    yield
    kubectl("delete", "-f", "-", stdin=objects)


async def flux(kube, case):
    address = case["kind"], HOME, case["metadata"]["name"]
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            await kube.replace_status(*address, await kube.get(*address) | {"status": case["status"]})
        except Rejected as refusal:
            verdict = re.search(r"verdict=(\w+)", str(refusal))
            assert verdict, refusal
            return verdict[1]
        await asyncio.sleep(0.1)
    raise TimeoutError("the policy is not in force")


@each_case
async def test_flux(flux_rules, kube, health, case):
    assert await flux(kube, case) == health
    for each in unobserved(case):
        assert await flux(kube, each) == WAIT


def test_only_helm_4_waits_for_an_actor_and_it_waits_in_vain_for_a_paused_one(kubeconfig, kubectl, tmp_path):
    paused = actor("Auto", "Paused", "Paused")
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/actor.yaml").write_text(json.dumps(bare(paused)))
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: tenant, version: 1.0.0}")

    def deploy(*flags, program="helm"):
        where = [f"--kubeconfig={kubeconfig}", f"--namespace={kubectl.namespace}"]
        helm("upgrade", "--install", "tenant", tmp_path, *where, *flags, program=program)

    def report(case):
        patch = json.dumps({"status": case["status"]})
        kubectl("patch", "pausedactor/auto", "--subresource=status", "--type=merge", "--patch", patch)

    deploy("--wait")  # with no status yet, it passes for ready
    report(actor("Auto", "Running", "Running"))
    deploy("--wait")
    report(paused)
    with pytest.raises(HelmFailed, match=r"PausedActor.*InProgress"):
        deploy("--wait", "--timeout=3s")
    deploy("--wait=legacy")
    deploy("--wait", program="helm3")
