"""Wake on request, from a pod and through the Service."""

import hashlib
import json
from concurrent.futures import FIRST_COMPLETED, wait
from operator import gt

import pytest

from tests.e2e.harness import templates
from tests.e2e.harness.caller import Caller
from tests.e2e.harness.kube import API_VERSION, SYSTEM
from tests.e2e.harness.tenant import Tenant
from tests.e2e.harness.waiting import PATIENCE_SECONDS, consistently, eventually
from unpin.api.names import DEFAULT_IMAGE
from unpin.gateway.settings import Settings

COUNTER = templates.pod(templates.STATIC_IMAGE, "/counter")


def auto(tenant, name="alice"):
    return tenant.actor(name, pool="pool", state="Auto"), f"{name}.{tenant.name}"


def test_an_actor_wakes_for_a_request_and_pauses_when_idle_but_never_in_mid_request(tenant):
    talker = templates.pod(DEFAULT_IMAGE, "python", "-c", templates.program("talker.py"))
    tenant.pool(talker, workers=1, idleTimeout="1s", wait=False)
    caller = Caller(tenant)
    alice, host = auto(tenant)
    assert caller.count(host) == 1
    assert alice.wait_for("Paused").status["snapshot"]

    assert caller.count(host, "/?after=3") == 2
    assert alice.status["runs"] == 2
    alice.wait_for("Paused")

    assert caller("stream", host, 3) == [3, 4, 5]
    assert caller("say", host) == 6
    # Neither the idle time nor an actor that waits for the only slot closes a WebSocket.
    _, other = auto(tenant, "bob")
    waiting = caller.start("post", other)
    consistently("bob to wait", waiting.done, lambda done: not done, seconds=4)
    assert caller("say", host) == 7
    caller("hang_up", host)
    assert waiting.result(PATIENCE_SECONDS)["text"] == "1"
    assert caller.count(host) == 8


def test_only_auto_actors_are_served_and_only_to_callers_that_the_pool_allows(tenant, cluster):
    pool = tenant.pool(COUNTER, workers=1, wait=False)
    abroad = Tenant(cluster)
    cluster.undo.callback(abroad.remove)
    neighbour, stranger = Caller(tenant), Caller(abroad, cluster.nodes[1])
    host = f"alice.{tenant.name}"
    assert neighbour("post", host)["status"] == 404
    absent = stranger("post", host)

    alice, _ = auto(tenant)
    forwarded = {"X-Forwarded-For": tenant.get("pods", "caller").status["podIP"]}
    assert stranger("post", host, "/", forwarded) == absent
    assert absent["status"] == 403
    assert alice.wait_for("Paused").reason("Paused") == "NeverStarted"

    pool.patch(gateway={"allowFrom": [abroad.name]})
    assert [stranger.count(host), neighbour.count(f"{host}.example.com")] == [1, 2]

    alice.patch(state="Running")
    eventually("a refusal", lambda: neighbour("post", host), lambda answer: answer["status"] == 409)


def test_each_actor_has_its_own_token_and_every_declared_port(tenant, cluster):
    pod = templates.pod(templates.NODE_IMAGE, "node", "-e", templates.program("two_ports.js"))
    pod["containers"][0]["ports"] += [{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 9090}]
    shape = {"workers": 1, "actorsPerWorker": 2} if cluster.has_ipv4 else {"workers": 2}
    tenant.pool(pod, gateway={"serveRunning": True}, wait=False, **shape)
    alice, _ = (
        tenant.actor(name, pool="pool", state=state, tokenSha256=hashlib.sha256(token).hexdigest())
        for name, state, token in (("alice", "Auto", b"hers"), ("bob", "Running", b"his"))
    )
    caller = Caller(tenant)

    def ask(host, token):
        host, headers = f"{host}.{tenant.name}", {"unpin-token": token}
        call = ("get_by_http2", host, headers) if host.startswith("9090") else ("post", host, "/", headers)
        answer = caller(*call)
        assert "status" in answer, answer
        seen = json.loads(answer["text"])
        if answer["status"] != 200:
            return seen["reason"]
        assert "unpin-token" not in seen["headers"]
        return seen["port"], seen["count"]

    assert [ask("alice", "his"), ask("9090-alice", "his")] == ["WrongToken"] * 2
    assert ask("53-alice", "hers") == "PortNotDeclared"
    assert alice.wait_for("Paused").reason("Paused") == "NeverStarted"

    assert [ask(host, "hers") for host in ("9090-alice", "8080-alice")] == [(9090, 1), (8080, 2)]
    assert [ask(host, "his") for host in ("bob", "9090-bob")] == [(8080, 1), (9090, 2)]

    alice.patch(tokenSha256=hashlib.sha256(b"new").hexdigest())
    assert ask("alice", "new") == (8080, 3)
    eventually("the old token to be refused", lambda: ask("alice", "hers") == "WrongToken")


def test_too_many_held_requests_get_the_true_reason_and_the_rest_cause_one_resume(tenant):
    pool = tenant.pool(COUNTER, workers=0, wait=False)
    caller = Caller(tenant)
    alice, host = auto(tenant)
    calls = [caller.start("post", host)]
    message = alice.wait_for("Ready", False, "NoCapacity").message("Ready")

    calls += [caller.start("post", host) for _ in range(2 * Settings.max_held_per_actor)]
    refusal = wait(calls, PATIENCE_SECONDS, FIRST_COMPLETED).done.pop().result()
    assert (refusal["status"], refusal["retry_after"]) == (503, "5")
    assert json.loads(refusal["text"]) == {
        "outcome": "overloaded",
        "reason": "NoCapacity",
        "message": message,
    }

    pool.scale(1)
    answers = [call.result(PATIENCE_SECONDS) for call in calls]
    assert not [answer for answer in answers if answer.get("status") not in (200, 503)]
    counts = sorted(int(answer["text"]) for answer in answers if answer["status"] == 200)
    assert counts == list(range(1, len(counts) + 1)) and len(counts) >= Settings.max_held_per_actor
    assert alice.status["runs"] == 1


@pytest.mark.slow
def test_100_actors_share_6_slots_through_a_drain_with_no_failed_request_and_no_lost_count(tenant, cluster):
    # The drain takes a replica of the gateway too.
    replicas = cluster.api.list("pods", SYSTEM, "unpin.dev/role=gateway")
    node = next(name for pod in replicas if (name := pod["spec"]["nodeName"]) in cluster.nodes)
    pool = tenant.pool(COUNTER, workers=6, wait=False)
    names = [f"actor-{number}" for number in range(100)]
    common = {"apiVersion": API_VERSION, "kind": "PausedActor", "spec": {"pool": "pool", "state": "Auto"}}
    tenant.kubectl(
        "create",
        "-f",
        "-",
        stdin="".join(json.dumps(common | {"metadata": {"name": name}}) for name in names),
    )
    caller = Caller(tenant, next(other for other in cluster.nodes if other != node))
    pool.wait_for_free_slots(6)
    assert node in {worker["spec"]["nodeName"] for worker in pool.workers()}

    load = caller.start("start_load", [f"{name}.{tenant.name}" for name in names], 10)

    def go_on_until(what, accept):
        def enough(seen):
            return seen["failures"] or accept(seen["visits"])

        seen = eventually(what, lambda: caller("look_at_load"), enough, seconds=4 * PATIENCE_SECONDS)
        assert not seen["failures"]

    go_on_until("half of the actors to have a count", lambda visits: sum(map(bool, visits)) >= 50)
    cluster.drain(node).wait()
    before = caller("look_at_load")["visits"]
    go_on_until("each count to be read after the drain", lambda visits: all(map(gt, visits, before)))
    caller("look_at_load", True)

    assert load.result(PATIENCE_SECONDS)["failures"] == []
    actors = tenant.list("pausedactors")
    assert not [each.name for each in actors if each.holds("RolledBack") or each.status.get("node") == node]
