"""Implements `doctor`, which checks the install, the certificates, and CRIU on each node."""

from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from http import HTTPStatus
from typing import NamedTuple

from unpin.api import console, names
from unpin.api.console import Checkup, NodeHealth, Ticket
from unpin.core.cluster.objects import Kind, Node
from unpin.core.conditions import counted
from unpin.plugin.cluster import Cluster
from unpin.plugin.errors import Failure, Refusal, Unreachable, explain_denial
from unpin.plugin.output import say_json, table

_HOME = names.SYSTEM_NAMESPACE
_GATEWAY = "unpin-gateway"
# The operator renews a certificate long before this.
_EXPIRY_MARGIN = timedelta(days=30)
_LEASE_SLACK = timedelta(seconds=60)  # for this machine's clock


class Result(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    UNKNOWN = "unknown"  # the caller may not look


class Finding(NamedTuple):
    check: str
    result: Result
    detail: str


async def doctor(cluster: Cluster, as_json: bool) -> None:
    checks: dict[str, Callable[[], Awaitable[tuple[Result, str]]]] = {
        "crds": lambda: _crds(cluster),
        "priority class": lambda: _priority_class(cluster),
        "operator": lambda: _workload(cluster, "Deployment", "unpin-operator"),
        "leader": lambda: _leader(cluster),
        "agents": lambda: _workload(cluster, "DaemonSet", "unpin-agent"),
        "gateway": lambda: _workload(cluster, "Deployment", _GATEWAY),
    }
    findings = []
    for name, check in checks.items():
        try:
            findings.append(Finding(name, *await check()))
        except Unreachable:
            raise
        except Failure as failure:
            findings.append(_failed_check(name, failure))
    try:
        findings += [finding async for finding in _through_the_operator(cluster)]
    except Failure as failure:
        findings.append(_failed_check("console, certificates and nodes", failure))

    if as_json:
        say_json({"checks": [finding._asdict() for finding in findings]})
    else:
        table(("CHECK", "RESULT", "DETAIL"), findings)
    for result, words in ((Result.FAILED, "failed"), (Result.UNKNOWN, "could not be made with your rights")):
        if count := sum(finding.result is result for finding in findings):
            raise Failure(f"{counted(count, 'check')} {words}")


def _failed_check(check: str, failure: Failure) -> Finding:
    forbidden = isinstance(failure, Refusal) and failure.status == HTTPStatus.FORBIDDEN
    return Finding(check, Result.UNKNOWN if forbidden else Result.FAILED, str(failure))


async def _crds(cluster: Cluster) -> tuple[Result, str]:
    served = {
        resource["kind"]
        for resource in (await cluster.call("GET", f"/apis/{names.API_VERSION}"))["resources"]
    }
    if missing := sorted({Kind.POOL, Kind.ACTOR, Kind.SNAPSHOT} - served):
        return Result.FAILED, f"{names.API_VERSION} lacks {', '.join(missing)}"
    return Result.OK, f"{names.API_VERSION} is served"


async def _priority_class(cluster: Cluster) -> tuple[Result, str]:
    await cluster.call("GET", f"/apis/scheduling.k8s.io/v1/priorityclasses/{names.GUARD_PRIORITY_CLASS}")
    return Result.OK, f"guards have {names.GUARD_PRIORITY_CLASS}"


async def _workload(cluster: Cluster, kind: str, name: str) -> tuple[Result, str]:
    body = await cluster.read(kind, name, _HOME)
    status = body.get("status", {})
    if kind == "DaemonSet":
        ready, wanted = status.get("numberReady", 0), status.get("desiredNumberScheduled", 0)
    else:
        ready, wanted = status.get("readyReplicas", 0), body["spec"]["replicas"]
    if name == _GATEWAY and not wanted:
        return Result.WARNING, "it has no replicas, so no request wakes an actor in state Auto"
    detail = (
        f"{ready} of {wanted} ready, with image {body['spec']['template']['spec']['containers'][0]['image']}"
    )
    if ready and ready >= wanted:
        return Result.OK, detail
    return Result.WARNING if ready else Result.FAILED, f"{detail}. See: kubectl get pods -n {_HOME}"


async def _leader(cluster: Cluster) -> tuple[Result, str]:
    spec = (await cluster.read("Lease", names.LEASE, _HOME))["spec"]
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return Result.FAILED, "no replica holds the Lease"
    age = datetime.now(UTC) - datetime.fromisoformat(spec["renewTime"])
    if age > _LEASE_SLACK:
        return (
            Result.FAILED,
            f"{spec['holderIdentity']} last renewed the Lease {age.total_seconds():.0f} s ago",
        )
    return Result.OK, spec["holderIdentity"]


async def _through_the_operator(cluster: Cluster) -> AsyncIterator[Finding]:
    checkup = await _check_up(cluster)
    yield Finding("console", Result.OK, "it answers, and its admission policy is in force")
    for secret, expiry in checkup.expiries.items():
        left = expiry - datetime.now(UTC)
        result = (
            Result.OK if left > _EXPIRY_MARGIN else Result.WARNING if left > timedelta() else Result.FAILED
        )
        yield Finding(f"certificate {secret}", result, f"valid until {expiry:%Y-%m-%d}")
    for node in await cluster.list(Node):
        yield Finding(f"node {node.metadata.name}", *_node(checkup.nodes.get(node.metadata.name)))


def _node(health: NodeHealth | None) -> tuple[Result, str]:
    if health is None:
        return Result.WARNING, "it has no agent, so it runs no actors"
    if health.unreachable:
        return Result.FAILED, f"the operator cannot reach its agent: {health.unreachable}"
    if health.unfit:
        return Result.FAILED, health.unfit
    if health.disk_full:
        return Result.WARNING, "CRIU works, but the disk is too full to take copies"
    return (
        Result.OK,
        "mutual TLS works, and a confined test actor was checkpointed and restored at the agent's start",
    )


async def _check_up(cluster: Cluster) -> Checkup:
    """Ask the operator for the state of the certificates and of each node."""
    name, headers = console.new_ticket(names.SYSTEM_NAMESPACE)
    metadata = {"namespace": names.SYSTEM_NAMESPACE, "name": name}
    try:
        await cluster.create("ConsoleTicket", metadata, Ticket(checkup=True).to_json())
    except Refusal as refusal:
        raise explain_denial(refusal) from None
    return Checkup.model_validate(
        await cluster.call("GET", console.PROXY_PATH + console.CHECKUP_PATH, headers=headers)
    )
