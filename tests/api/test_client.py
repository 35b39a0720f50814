"""The client, against a real API server."""

import json
import shutil

import pytest
from kubernetes_asyncio.config import incluster_config
from yarl import URL

from unpin.api.names import API_VERSION
from unpin.kube import client
from unpin.kube.client import Kube
from unpin.kube.errors import Conflict, NotFound, Rejected, Unavailable
from unpin.kube.paths import RESOURCES

OTHER_UID = "00000000-0000-0000-0000-000000000000"


def named(name, **metadata):
    return {"metadata": {"name": name, **metadata}}


def pod(name, node="", **metadata):
    return named(name, **metadata) | {"spec": {"nodeName": node, "containers": [{"name": "c", "image": "i"}]}}


def actor(**metadata):
    return {"apiVersion": API_VERSION, "kind": "PausedActor", **named("a", **metadata), "spec": {"pool": "p"}}


def status_only(stored, status, **changes):
    metadata = {key: stored["metadata"][key] for key in ("name", "namespace", "uid", "resourceVersion")}
    return {
        "apiVersion": API_VERSION,
        "kind": "PausedActor",
        "metadata": metadata | changes,
        "status": status,
    }


async def test_each_refusal_has_its_own_error(kube, namespace):
    with pytest.raises(NotFound):
        await kube.get("ConfigMap", namespace, "a")
    with pytest.raises(NotFound):
        await kube.delete("ConfigMap", namespace, "a")
    first = await kube.create("ConfigMap", namespace, named("a"))
    with pytest.raises(Conflict, match="already exists"):
        await kube.create("ConfigMap", namespace, named("a"))
    await kube.patch("ConfigMap", namespace, "a", {"data": {"k": "v"}})
    with pytest.raises(Conflict):
        await kube.replace("ConfigMap", namespace, "a", first)
    with pytest.raises(Conflict):
        await kube.delete("ConfigMap", namespace, "a", uid=OTHER_UID)
    with pytest.raises(Rejected, match=r'^Pod "a" is invalid: spec.containers: Required value$'):
        await kube.create("Pod", namespace, named("a"))


async def test_a_name_never_reaches_another_object(kube, namespace):
    await kube.create("ConfigMap", namespace, named("a"))
    for name in ("", ".", "..", "a/", "../configmaps/a", "a?x=1", "a#x", "%61", "a b"):
        with pytest.raises((Rejected, NotFound)):
            await kube.delete("ConfigMap", namespace, name)
    assert await kube.get("ConfigMap", namespace, "a")


async def test_a_status_write_leaves_the_spec_and_metadata_alone(kube, namespace):
    metadata = {"labels": {"a": "b"}, "annotations": {"c": "d"}, "finalizers": ["unpin.dev/protect"]}
    before = await kube.create("PausedActor", namespace, actor(**metadata))
    first = await kube.replace_status("PausedActor", namespace, "a", status_only(before, {"node": "n"}))
    after = await kube.replace_status("PausedActor", namespace, "a", status_only(first, {"runs": 1}))
    assert after["status"] == {"runs": 1}
    assert after["spec"] == before["spec"]
    assert after["metadata"].items() >= (metadata | {"generation": 1}).items()

    for stale in (status_only(first, {}), status_only(after, {}, uid=OTHER_UID)):
        with pytest.raises(Conflict):
            await kube.replace_status("PausedActor", namespace, "a", stale)


async def test_a_delete_returns_the_object_only_if_it_lingers(kube, namespace):
    cases = [
        ("PausedActor", actor(), None, False),
        ("PausedActor", actor(finalizers=["unpin.dev/protect"]), None, True),
        ("Pod", pod("unscheduled"), None, False),
        ("Pod", pod("graceful", "node1"), None, True),
        ("Pod", pod("forced", "node1"), 0, False),
        ("Pod", pod("held", "node1", finalizers=["unpin.dev/protect"]), 0, True),
        ("Namespace", named(f"{namespace}-other"), None, True),
    ]
    for kind, body, grace, lingers in cases:
        metadata = (await kube.create(kind, namespace, body))["metadata"]
        left = await kube.delete(kind, namespace, metadata["name"], metadata["uid"], grace)
        uids = [item["metadata"]["uid"] async for items, _ in kube.pages(kind, namespace) for item in items]
        assert (left is not None) == (metadata["uid"] in uids) == lingers, body


async def test_a_list_comes_in_pages_of_one_moment(kube, namespace, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    for name in "abcde":
        await kube.create("Secret", namespace, named(name, labels={"listed": str(name != "c")}))
    seen, versions = [], []
    async for items, version in kube.pages("Secret", namespace, "listed in (True)"):
        await kube.create("Secret", namespace, named(f"late-{len(versions)}", labels={"listed": "True"}))
        seen += [(item["kind"], item["metadata"]["name"]) for item in items]
        versions.append(version)
    assert seen == [("Secret", name) for name in "abde"]
    assert len(versions) > 1
    assert len(set(versions)) == 1


async def test_every_kind_is_listed_over_one_connection(relayed):
    kube, relay = relayed
    for kind in RESOURCES.keys() - {"ConsoleTicket"}:  # which can only be created
        _, version = await anext(kube.pages(kind))
        assert version > 0
    assert relay.connections == 1


async def test_a_stalled_call_times_out_and_the_next_reconnects(relayed, monkeypatch):
    kube, relay = relayed
    await kube.get("Namespace", "", "default")
    relay.stall_open_connections()
    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="no answer"):
        patch.setattr(client, "TIMEOUT_SECONDS", 0.2)
        await kube.get("Namespace", "", "default")
    assert await kube.get("Namespace", "", "default")


async def test_a_pod_uses_its_service_account_and_follows_a_new_token(kubeconfig, tmp_path, monkeypatch):
    config = json.loads(kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    shutil.copy(cluster["certificate-authority"], tmp_path / "ca.crt")
    (tmp_path / "token").write_text("expired")
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(URL(cluster["server"]).port))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(tmp_path / "ca.crt"))
    kube = await Kube.connect()
    try:
        with pytest.raises(Unavailable, match="Unauthorized"):
            await kube.get("Namespace", "", "default")
        (tmp_path / "token").write_text(config["users"][0]["user"]["token"])
        assert await kube.get("Namespace", "", "default")
    finally:
        await kube.close()
