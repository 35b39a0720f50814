"""The policies are judged here as Kubernetes defines them, because the test cluster does not enforce them."""

import pytest

from tests.support.install import WORKLOADS, kustomized, pod_of, ports_of
from unpin.api import names

# The API server and the kubelets are no pods. A tenant is a pod in another namespace, whatever its labels.
CALLERS = {*WORKLOADS, "API server", "kubelet", "Prometheus", "tenant"}


@pytest.fixture(scope="module")
def objects():
    return kustomized()


def selects(selector, pod):
    assert selector.keys() <= {"matchLabels"}, "this test does not know that kind of selector"
    return selector.get("matchLabels", {}).items() <= pod["metadata"]["labels"].items()


def admits(rule, objects, caller, port):
    assert all(each.keys() == {"port"} for each in rule["ports"])
    assert all(peer.keys() == {"podSelector"} for peer in rule.get("from", ()))
    if {"port": port} not in rule["ports"]:
        return False
    # A podSelector alone matches only in the policy's own namespace.
    peers = rule.get("from")
    return not peers or (
        caller in WORKLOADS and any(selects(p["podSelector"], pod_of(objects, caller)) for p in peers)
    )


def callers_of(objects, component, port):
    policies = [each for (kind, _), each in objects.items() if kind == "NetworkPolicy"]
    assert all(each["metadata"]["namespace"] == names.SYSTEM_NAMESPACE for each in policies)
    assert all(each["spec"]["policyTypes"] == ["Ingress"] for each in policies)
    mine = [
        each["spec"] for each in policies if selects(each["spec"]["podSelector"], pod_of(objects, component))
    ]
    rules = [rule for spec in mine for rule in spec["ingress"]]
    return {caller for caller in CALLERS if not mine or any(admits(r, objects, caller, port) for r in rules)}


def needed_flows(objects):
    """Caller, component and port, from the manifests and from the ports that the programs dial."""
    yield "operator", "agent", names.AGENT_PORT
    yield "agent", "agent", names.TRANSFER_PORT
    yield "operator", "gateway", names.GATEWAY_REPORT_PORT
    users = {"unpin-console": "API server", "unpin-gateway": "tenant"}
    for component in WORKLOADS:
        pod = pod_of(objects, component)
        ports, container = ports_of(pod), pod["spec"]["containers"][0]
        yield "Prometheus", component, int(pod["metadata"]["annotations"]["prometheus.io/port"])
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            yield "kubelet", component, ports[container[probe]["httpGet"]["port"]]
        for (kind, name), each in objects.items():
            if kind == "Service" and selects({"matchLabels": each["spec"]["selector"]}, pod):
                yield from (
                    (users[name], component, ports[port["targetPort"]]) for port in each["spec"]["ports"]
                )


def test_every_flow_that_unpin_needs_is_allowed_and_every_port_has_one(objects):
    flows = set(needed_flows(objects))
    assert {flow for flow in flows if flow[0] not in callers_of(objects, *flow[1:])} == set()
    declared = {(each, port) for each in WORKLOADS for port in ports_of(pod_of(objects, each)).values()}
    assert {flow[1:] for flow in flows} == declared


def test_the_ports_of_commands_transfers_and_reports_admit_one_caller_each(objects):
    assert callers_of(objects, "agent", names.AGENT_PORT) == {"operator"}
    assert callers_of(objects, "agent", names.TRANSFER_PORT) == {"agent"}
    assert callers_of(objects, "gateway", names.GATEWAY_REPORT_PORT) == {"operator"}


@pytest.mark.parametrize("component", WORKLOADS)
def test_an_undeclared_port_is_closed(objects, component):
    assert callers_of(objects, component, 22) == set()
