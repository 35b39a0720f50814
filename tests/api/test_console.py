"""Who gets through the console. The API server, its policy, the operator's rights and the agent are real."""

import json
import secrets
import time
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import pytest

from tests.api.conftest import Kubectl
from tests.support.agents import HOST, NAMESPACE, LoopbackNode, new_secrets, start_run
from tests.support.control_plane import control_plane
from tests.support.ports import unused_port
from unpin.api import console
from unpin.api.console import Channel, End
from unpin.controller.console import Console
from unpin.controller.console_tickets import Tickets
from unpin.core.cluster.objects import Kind, parse
from unpin.core.cluster.view import View
from unpin.core.settings import Settings
from unpin.kube.client import Kube
from unpin.pki import AGENT_SECRET, AUTHORITY_SECRET
from unpin.pki.certificates import AGENT
from unpin.pki.tls import AgentIdentity

MANIFESTS = Path(__file__).parents[2] / "manifests"
SECRETS = new_secrets()


def pod(name, **metadata):
    spec = {"nodeName": "node1", "containers": [{"name": "actor", "image": "none"}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}, "spec": spec}


def logs_of(actor, worker=None, **options):
    return {"session": {"actor": actor, "worker": worker or f"{actor}-worker", "logs": options}}


def exec_in(actor, worker=None, **what):
    return {
        "session": {"actor": actor, "exec": what or {"command": ["id"]}}
        | ({"worker": worker} if worker else {})
    }


LISTING = {"file": {"operation": "list", "path": "/"}}


def apply_for(kubectl, spec, *flags, **metadata):
    secret = secrets.token_hex(8)
    metadata["name"] = console.ticket_name(secret)
    ticket = {"apiVersion": console.API_VERSION, "kind": "ConsoleTicket", "metadata": metadata, "spec": spec}
    return secret, kubectl.run("create", "--validate=false", "-f", "-", *flags, stdin=ticket)


def ticket_for(kubectl, spec, *flags):
    secret, done = apply_for(kubectl, spec, *flags)
    assert done.returncode == 0, done.stderr
    return f"{NAMESPACE}/{secret}"


def until_policy(kubectl, in_force):
    deadline = time.monotonic() + 30
    while (
        "denied" in apply_for(kubectl, logs_of("x"), "--as=nobody", "--dry-run=server")[1].stderr
    ) != in_force:
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    """Carol may read the logs of alice's worker, and no more."""
    with control_plane(tmp_path_factory.mktemp("console")) as path:
        system, team = Kubectl(path, "unpin-system"), Kubectl(path, NAMESPACE)
        system("apply", *(f"-f{MANIFESTS / name}.yaml" for name in ("namespace", "operator-rbac", "console")))
        system("wait", "--for=condition=Established", "crd", "--all")
        data = {key: b64encode(value).decode() for key, value in SECRETS[AUTHORITY_SECRET].items()}
        system.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": AUTHORITY_SECRET}, "data": data}
        )
        team("create", "namespace", NAMESPACE)
        team.apply([pod("alice-worker"), pod("bob-worker")])
        team("create", "role", "logs", "--verb=get", "--resource=pods/log", "--resource-name=alice-worker")
        team("create", "rolebinding", "logs", "--role=logs", "--user=carol")
        config = json.loads(path.read_text())
        config["users"][0]["user"]["token"] = system("create", "token", "unpin-operator").strip()
        path.with_name("operator").write_text(json.dumps(config))
        until_policy(team, in_force=True)
        yield team


@dataclass
class Served:
    port: int
    node: LoopbackNode
    kube: Kube

    async def session(self, ticket):
        """The output, and the error."""
        url, output = f"https://{HOST}:{self.port}{console.SESSION_PATH}", b""
        async with (
            aiohttp.ClientSession() as http,
            http.ws_connect(url, ssl=False, headers={console.TICKET_HEADER: ticket}) as socket,
        ):
            while (frame := await socket.receive_bytes())[0] != Channel.END:
                output += frame[1:]
        return output, End.model_validate_json(frame[1:]).error


@pytest.fixture
async def served(admin, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(admin.kubeconfig.with_name("operator")))
    kube, node, port = (
        await Kube.connect(),
        await LoopbackNode(tmp_path / "node1", SECRETS).up(),
        unused_port(),
    )
    for actor in ("alice", "bob"):
        uid = (await kube.get("Pod", NAMESPACE, f"{actor}-worker"))["metadata"]["uid"]
        process = await node.running(start_run(f"{actor}-1", actor, worker_uid=uid))
        process.run.log.write_text(f"I am\n{actor}\n")
    known = {"uid": "1", "resourceVersion": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    agent = pod("agent", namespace="unpin-system", labels={"unpin.dev/role": "agent"}, **known)
    view = View(Settings())
    view.put(parse(Kind.POD, agent | {"status": {"podIP": HOST}}), 0)
    async with Console(kube, view, node.agent.port).serving(port, HOST):
        yield Served(port, node, kube)
    await node.down()
    await kube.close()


async def test_a_ticket_opens_its_actor_once(admin, served):
    ticket = ticket_for(admin, logs_of("alice"), "--as=carol")
    assert await served.session(ticket) == (b"I am\nalice\n", "")
    assert await served.session(ticket) == (b"", "the ticket is unknown, or has been used")


async def test_tail(admin, served):
    for tail, lines in {0: b"", 1: b"alice\n", 2: b"I am\nalice\n", 9: b"I am\nalice\n"}.items():
        assert await served.session(ticket_for(admin, logs_of("alice", tail=tail))) == (lines, "")


async def test_only_the_secret_redeems_a_ticket(admin, served):
    name = console.ticket_name(ticket_for(admin, logs_of("alice")).partition("/")[2])
    for header in ("", "/", "../x", f"{NAMESPACE}/", f"{NAMESPACE}/{name}"):
        assert await served.session(header) == (b"", "the ticket is unknown, or has been used")


@pytest.mark.parametrize(
    ("spec", "metadata", "cause"),
    [
        (logs_of("bob"), {}, '"carol" cannot get pods/log of worker bob-worker'),
        (
            {"session": {"actor": "alice", "worker": "alice-worker", "exec": {"command": ["id"]}}},
            {},
            '"carol" cannot create pods/exec',
        ),
        ({"session": logs_of("alice")["session"] | {"exec": {"command": ["id"]}}}, {}, "either logs or exec"),
        (
            exec_in("alice", "alice-worker", **LISTING),
            {},
            '"carol" cannot create pods/exec in worker alice-worker',
        ),
        (
            exec_in("alice"),
            {},
            "cannot create pods/exec in namespace team, nor pausedactors/exec in actor alice",
        ),
        (exec_in("alice", command=["id"], **LISTING), {}, "either a command or a file"),
        ({"session": {"actor": "alice", "logs": {}}}, {}, "logs need a worker"),
        ({"checkup": True}, {}, '"carol" cannot list nodes'),
        (logs_of("alice") | {"checkup": True}, {}, "at most 1"),
        (logs_of("alice"), {"finalizers": ["example.com/keep"]}, "no finalizers"),
    ],
)
def test_a_ticket_needs_the_right_that_it_stands_for(admin, spec, metadata, cause):
    _, done = apply_for(admin, spec, "--as=carol", **metadata)
    assert done.returncode == 1 and cause in done.stderr


def test_a_right_to_an_actor_or_to_a_worker_reaches_no_further(admin):
    def grant(user, group, resource, name):
        rule = {"apiGroups": [group], "resources": [resource], "resourceNames": [name], "verbs": ["create"]}
        rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": user}}
        binding = {
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": user},
            "subjects": [{"kind": "User", "name": user}],
        }
        admin.apply([rbac | {"kind": "Role", "rules": [rule]}, rbac | {"kind": "RoleBinding"} | binding])

    def may(user, spec):
        return apply_for(admin, spec, f"--as={user}", "--dry-run=server")[1].returncode == 0

    grant("dora", "unpin.dev", "pausedactors/exec", "alice")
    grant("emil", "", "pods/exec", "alice-worker")
    assert may("dora", exec_in("alice", **LISTING)) and not may("dora", exec_in("bob", "alice-worker"))
    assert may("emil", exec_in("alice", "alice-worker")) and not may("emil", exec_in("alice"))


def test_a_ticket_cannot_be_changed(admin):
    name = console.ticket_name(ticket_for(admin, logs_of("alice"), "--as=carol").partition("/")[2])
    done = admin.run(
        "patch", "consoleticket", name, "--type=merge", "-p", json.dumps({"spec": logs_of("bob")})
    )
    assert "cannot be changed" in done.stderr


async def test_a_right_to_one_worker_opens_no_actor_in_another(admin, served):
    ticket = ticket_for(admin, logs_of("bob", worker="alice-worker"), "--as=carol")
    assert await served.session(ticket) == (b"", "actor bob does not run in worker alice-worker")


async def test_old_tickets_are_refused_and_swept(admin, served, monkeypatch):
    old, _ = ticket_for(admin, logs_of("alice")), ticket_for(admin, logs_of("alice"))
    await Tickets(served.kube).sweep()
    assert len(admin.get("consoletickets")["items"]) >= 2
    monkeypatch.setattr(console, "TICKET_SECONDS", 0)
    output, error = await served.session(old)
    assert output == b"" and "expired" in error
    await Tickets(served.kube).sweep()
    assert admin.get("consoletickets")["items"] == []


async def test_an_agent_serves_the_console_to_the_operator_alone(served):
    peer = AgentIdentity.load(SECRETS[AGENT_SECRET]).client
    async with aiohttp.ClientSession() as http:
        for path in (console.SESSION_PATH, console.CHECKUP_PATH):
            url = f"https://{HOST}:{served.node.agent.port}{path}"
            async with http.get(url, ssl=peer, server_hostname=AGENT.name) as response:
                assert response.status == 403


async def test_without_its_policy_the_console_is_closed(admin, served):
    admin("delete", "validatingadmissionpolicybinding", console.POLICY)
    try:
        until_policy(admin, in_force=False)
        output, error = await served.session(ticket_for(admin, logs_of("bob"), "--as=carol"))
        assert output == b"" and "is not in force" in error
    finally:
        Kubectl(admin.kubeconfig, "unpin-system")("apply", f"-f{MANIFESTS / 'console.yaml'}")
        until_policy(admin, in_force=True)
