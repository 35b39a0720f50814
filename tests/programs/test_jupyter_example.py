"""examples/jupyter, as a user meets it: in Chromium, through Traefik and the gateway."""

import json
import time
from http import HTTPStatus

import pytest
import yaml

from tests.e2e.harness.cluster import WORKERS_AND_GUARDS
from tests.e2e.harness.kube import API_VERSION, ROOT, SYSTEM, kubectl, run
from tests.e2e.harness.resources import Actor, Pool
from tests.e2e.harness.templates import with_config_map
from tests.e2e.harness.waiting import eventually
from tests.programs import browser as chromium
from tests.programs import ingress

EXAMPLE = ROOT / "examples/jupyter"
DOMAIN = "notebooks.example.com"
POLL_SECONDS = 10  # JupyterLab's
# The example's minutes become seconds. With those, an autosave would come long after the pause, and not before it.
HASTY = {"idleTimeout": "12s", "idleWhen": {"streamsSilentFor": "6s"}}
HASTY_LAB = {
    "page_config.json": json.dumps({"awaySeconds": 3}),
    "overrides.json": json.dumps({"@jupyterlab/docmanager-extension:plugin": {"autosave": False}}),
}


def manifests(name):
    return list(yaml.safe_load_all((EXAMPLE / name).read_text()))


@pytest.fixture
def tenant(cluster, tmp_path):
    """The example, with its workers on the two nodes that have neither Traefik nor the browser."""
    tenant = ingress.named_tenant(cluster, "notebooks")
    tenant.config_map("settings", HASTY_LAB)
    namespace, pool, *policy = manifests("pool.yaml")
    spec, template = pool["spec"], pool["spec"]["template"]
    spec |= HASTY | {"idleWhen": spec["idleWhen"] | HASTY["idleWhen"]}
    template["spec"] = with_config_map(template["spec"], "settings", "/usr/local/share/jupyter/lab/settings")
    elsewhere = {"key": "metadata.name", "operator": "NotIn", "values": cluster.nodes[:1]}
    required = {"nodeSelectorTerms": [{"matchFields": [elsewhere]}]}
    template["spec"]["affinity"] = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
    }
    kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all([namespace, pool]))
    ingress.apply_for_now(cluster, *policy, *manifests("ingress.yaml"))

    key, certificate = tmp_path / "key", tmp_path / "certificate"
    subject = "-subj", "/CN=notebooks", "-addext", f"subjectAltName=DNS:*.{DOMAIN}"
    run(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        *subject,
        "-keyout",
        key,
        "-out",
        certificate,
    )
    cluster.undo.callback(kubectl, "-n", SYSTEM, "delete", "--ignore-not-found", "secret", "notebooks-tls")
    kubectl("-n", SYSTEM, "create", "secret", "tls", "notebooks-tls", "--key", key, "--cert", certificate)
    return tenant


@pytest.fixture
def browser(cluster, tenant):
    node, home = cluster.nodes[0], ingress.named_tenant(cluster, "at-home")
    address = ingress.start(cluster, node)
    ingress.serve(home, node, "browser", "unpin.local/browser:test", chromium.DRIVER, chromium.PORT)
    # Through a Service, because kubectl proxy refuses a pod's paths that contain /exec, as WebDriver's do.
    home.kubectl("label", "pod", "browser", "app=browser")
    home.kubectl("expose", "pod", "browser", f"--port={chromium.PORT}")
    driver = f"/api/v1/namespaces/{home.name}/services/browser:{chromium.PORT}/proxy"

    def request(method, path, body):
        return cluster.api.request(method, driver + path, body, timeout=180)

    eventually("its Service", lambda: request("GET", "/status", None), lambda seen: seen[0] == HTTPStatus.OK)
    return chromium.Browser(request, DOMAIN, address)


def add_user(name):
    return run(EXAMPLE / "add-user", name).strip()


def admission_of_an_actor_without_a_token(tenant):
    actor = {
        "apiVersion": API_VERSION,
        "kind": "PausedActor",
        "metadata": {"name": "x"},
        "spec": {"pool": "jupyter"},
    }
    path = f"/apis/{API_VERSION}/namespaces/{tenant.name}/pausedactors?dryRun=All"
    return tenant.api.request("POST", path, json.dumps(actor), {"Content-Type": "application/json"})[1]


def stays(actor, condition, seconds):
    """Whether the condition holds now and after this time, with no resume in between."""
    before = actor.get()
    if not before.holds(condition):
        return False
    time.sleep(seconds)
    after = actor.get()
    return after.holds(condition) and after.status["runs"] == before.status["runs"]


def test_a_notebook_keeps_its_variables_through_idling_a_drain_and_a_wake(cluster, tenant, browser):
    tenant.kubectl("create", "secret", "generic", "alice", "--from-literal=api-key=sesame")
    link, bobs_link = add_user("alice"), add_user("bob")
    alice, page = Actor(tenant, "alice"), link.partition("?")[0]
    eventually(
        "the policy", lambda: "needs spec.tokenSha256" in admission_of_an_actor_without_a_token(tenant)
    )
    Pool(tenant, "jupyter").wait_for_free_slots(1)

    # Only her own token opens her server, or starts it.
    eventually("Traefik's route", lambda: browser.visit(page), HTTPStatus.UNAUTHORIZED.__eq__)
    assert browser.visit(f"{page}?{bobs_link.partition('?')[2]}") == HTTPStatus.UNAUTHORIZED
    assert alice.wait_for("Paused").reason("Paused") == "NeverStarted"
    assert browser.visit(link) == HTTPStatus.OK
    notebook = chromium.Notebook(browser)
    assert "token" not in browser.evaluate("location.href + document.cookie")
    assert notebook.run("import os; os.environ['USER'], os.environ['API_KEY']") == "('alice', 'sesame')"
    assert notebook.run("import itertools; counter = itertools.count(41); next(counter)") == "41"

    # The tab stays open and in view. Her very next key wakes the server, and is not lost.
    notebook.type("next(counter)")
    left = time.monotonic()
    alice.wait_for("Paused")
    until_paused = time.monotonic() - left
    eventually("a pause that outlasts the tab's polls", lambda: stays(alice, "Paused", POLL_SECONDS * 1.5))
    notebook.start()
    assert notebook.result() == "42"

    # A kernel that computes in silence is left alone for longer than an idle one was.
    notebook.type("any(os.path.exists('enough') for _ in itertools.count())")
    notebook.start()
    alice.wait_for("Ready")
    assert stays(alice, "Ready", until_paused + POLL_SECONDS)

    # Nobody gets to the server around the gateway.
    host, _, port = alice.status["address"].rpartition(":")
    call = f"import socket; socket.create_connection({(host.strip('[]'), int(port))}, 10)"
    with pytest.raises(AssertionError, match="ConnectionRefusedError"):
        kubectl("--namespace", "at-home", "exec", "browser", "--", "python", "-c", call)

    # Its node is drained in the middle of the cell, which goes on elsewhere though nobody asks for it.
    node = alice.node
    cluster.drain(node, WORKERS_AND_GUARDS).wait()
    moved = alice.wait_until("its move", lambda it: it.holds("Ready") and it.status["node"] != node)
    assert not moved.holds("RolledBack")
    notebook.upload("enough")
    assert notebook.result() == "True"
    assert notebook.run("next(counter)") == "43"

    # A new link shuts the old one out.
    new_link = add_user("alice")
    eventually(
        "the old cookie's end", lambda: browser.status_of("/api/status"), HTTPStatus.UNAUTHORIZED.__eq__
    )
    assert browser.status_of(new_link) == HTTPStatus.OK
    assert Actor(tenant, "bob").get().reason("Paused") == "NeverStarted"
