"""Recovery against a real API server and a real S3 server. Nodes are directories, and no operator runs."""

import base64
import itertools
from contextlib import suppress

import msgspec
import pytest

from tests.support.s3 import s3_server
from tests.unit.store.trees import KEY, ORIGIN, put
from unpin.api.names import API_VERSION, SYSTEM_NAMESPACE
from unpin.api.object_store import StoreAccess
from unpin.kube.errors import Conflict, Unavailable
from unpin.objectstore.upload import upload
from unpin.recovery import install_key, listing
from unpin.recovery.cluster import RecoveryError, list_all
from unpin.recovery.run import Options, recover
from unpin.store import Store

OTHER_KEY = b"o" * 32
SECRETS = ("unpin-agent", "unpin-authority")
LABELS = {"unpin.dev/role": "agent"}


def encoded(value):
    return base64.b64encode(value).decode()


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


class Ruins:
    """A fresh installation, over the disks of the old one."""

    def __init__(self, kube, namespace, root):
        self.kube, self.namespace, self.root = kube, namespace, root
        self.disks = {node: Store(root / node, [KEY]) for node in ("node1", "node2")}
        self.silent = set()

    def pause(self, node, number, actor="alice", uid=None, pool="counters"):
        origin = ORIGIN.but(actor=actor, actor_uid=uid or f"uid-{actor}", pool=pool)
        return put(self.disks[node], {"a": b"a"}, f"{origin.actor_uid}-{number}", self.namespace, origin)

    async def create(self, kind, name, **spec):
        body = {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
        return await self.kube.create(kind, self.namespace, body)

    async def use_store(self, s3):
        await self.kube.create(
            "Secret", self.namespace, {"metadata": {"name": "s3"}, "stringData": s3.secret()}
        )
        store = {"url": s3.access().url, "secretRef": {"name": "s3"}}
        await self.kube.patch(
            "WorkerPool", self.namespace, "counters", {"spec": {"durability": {"objectStore": store}}}
        )
        return store

    async def set_key(self, key):
        for name in SECRETS:
            await self.kube.patch("Secret", SYSTEM_NAMESPACE, name, {"data": {"install.key": encoded(key)}})

    async def keys(self):
        secrets = await list_all(self.kube, "Secret", SYSTEM_NAMESPACE)
        return {
            each["metadata"]["name"][:18]: base64.b64decode(each["data"]["install.key"]) for each in secrets
        }

    async def ask(self, pod, arguments, given):
        if pod in self.silent:
            raise RecoveryError("no answer")
        if arguments:
            return msgspec.json.encode(
                await listing.in_store(StoreAccess.model_validate_json(given), arguments[1])
            )
        return msgspec.json.encode(listing.on_disk(self.root / pod))

    async def recover(self, **options):
        lines = []
        complete = await recover(
            self.kube, self.ask, Options(namespace=self.namespace, **options), lines.append
        )
        return complete, "\n".join(lines)

    async def records(self):
        return [
            each
            for kind in ("PausedActor", "Snapshot")
            for each in await list_all(self.kube, kind, self.namespace)
        ]

    async def snapshots(self):
        """The status of each actor's snapshot."""
        found = {}
        for actor in await list_all(self.kube, "PausedActor", self.namespace):
            assert (actor["spec"]["state"], actor["status"]["phase"]) == ("Paused", "Paused")
            snapshot = await self.kube.get("Snapshot", self.namespace, actor["status"]["snapshot"])
            assert snapshot["metadata"]["ownerReferences"][0]["uid"] == actor["metadata"]["uid"]
            found[actor["metadata"]["name"]] = snapshot["status"]
        return found

    async def ids(self):
        return {actor: status["id"] for actor, status in (await self.snapshots()).items()}


@pytest.fixture
async def ruins(kube, namespace, tmp_path, monkeypatch):
    monkeypatch.setattr(install_key, "RESTART_SECONDS", 0)
    ruins = Ruins(kube, namespace, tmp_path)
    with suppress(Conflict):
        await kube.create("Namespace", "", {"metadata": {"name": SYSTEM_NAMESPACE}})
    for name in SECRETS:
        await kube.create("Secret", SYSTEM_NAMESPACE, {"metadata": {"name": name}})
    await ruins.set_key(KEY)
    containers = [{"name": "agent", "image": "image", "command": ["run"]}]
    for node in ruins.disks:
        body = {
            "metadata": {"name": node, "labels": LABELS},
            "spec": {"nodeName": node, "containers": containers},
        }
        pod = await kube.create("Pod", SYSTEM_NAMESPACE, body)
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
        await kube.replace_status("Pod", SYSTEM_NAMESPACE, node, pod | {"status": ready})
    await ruins.create("WorkerPool", "counters", template={"spec": {"containers": containers}})
    yield ruins
    for kind in ("Pod", "Secret"):
        for each in await list_all(kube, kind, SYSTEM_NAMESPACE):
            await kube.delete(kind, SYSTEM_NAMESPACE, each["metadata"]["name"], grace=0)


async def test_each_actor_gets_its_newest_snapshot_and_a_repeat_changes_nothing(ruins):
    newest = ruins.pause("node1", 10)
    ruins.pause("node2", 9)
    ruins.pause("node2", 1, "bob")

    complete, said = await ruins.recover()

    assert complete and "later state is lost" in said
    assert "uid-alice-9 in node node2: actor alice has a newer one" in said
    assert "resumes only once pool counters has the template it ran with" in said
    assert await ruins.ids() == {"alice": "uid-alice-10", "bob": "uid-bob-1"}
    status = (await ruins.snapshots())["alice"]
    assert (status["digest"], status["origin"]) == (newest.digest, newest.origin.to_json())
    before = await ruins.records()
    assert "alice: it exists" in (await ruins.recover())[1]
    assert await ruins.records() == before


async def test_of_two_actors_with_one_name_the_later_comes_back(ruins, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: 1e9)
        ruins.pause("node1", 50, uid="earlier")
    ruins.pause("node1", 1, uid="later")
    await ruins.recover()
    assert await ruins.ids() == {"alice": "later-1"}


async def test_a_snapshot_that_is_only_in_the_store_is_recorded_as_stored(ruins, s3):
    store = await ruins.use_store(s3)
    ruins.pause("node1", 1)
    await upload(ruins.disks["node2"], s3.access(), ruins.namespace, ruins.pause("node2", 2).id)
    ruins.disks["node2"].delete(ruins.namespace, "uid-alice-2")

    complete, said = await ruins.recover()
    assert not complete and "which is not allowed" in said
    assert await ruins.records() == []

    await ruins.recover(endpoints=[s3.endpoint])
    status = (await ruins.snapshots())["alice"]
    assert (status["id"], status["objectStore"]) == ("uid-alice-2", store | {"state": "Stored"})


async def test_an_unread_disk_stops_it_unless_a_partial_recovery_is_asked_for(ruins):
    ruins.pause("node1", 1)
    ruins.silent.add("node2")
    complete, said = await ruins.recover()
    assert not complete and "node node2 was not read" in said
    assert await ruins.records() == []
    assert (await ruins.recover(partial=True))[0]
    assert await ruins.ids() == {"alice": "uid-alice-1"}


async def test_what_cannot_be_trusted_or_placed_is_skipped_and_named(ruins):
    disk, namespace = ruins.disks["node1"], ruins.namespace
    ruins.pause("node1", 1)
    disk.mark_damaged(namespace, ruins.pause("node1", 2).id, "flipped")
    disk.delete(namespace, ruins.pause("node1", 1, "deleted").id, keep_cached=True)
    manifest = ruins.pause("node1", 1, "bob").path.parent / "manifest"
    manifest.write_bytes(manifest.read_bytes().replace(b'"actor":"bob"', b'"actor":"eve"'))
    ruins.pause("node1", 1, "homeless", pool="absent")
    put(disk, {"a": b"a"}, "golden-s", namespace, ORIGIN.but(actor="carol"))
    put(disk, {"a": b"a"}, "adopted-s", namespace, None)

    _, said = await ruins.recover()

    assert await ruins.ids() == {"alice": "uid-alice-1"}
    for cause in ("is damaged", "does not match its signature", "apply its pool absent", "a user applied"):
        assert cause in said


async def test_an_actor_or_a_snapshot_that_exists_is_left_alone(ruins):
    ruins.pause("node1", 1)
    await ruins.create("PausedActor", "alice", pool="counters")
    orphan = await ruins.create("Snapshot", "orphan", actor="bob")
    orphan["status"] = {"id": ruins.pause("node1", 1, "bob").id}
    await ruins.kube.replace_status("Snapshot", ruins.namespace, "orphan", orphan)
    before = await ruins.records()
    assert "belongs to the Snapshot orphan" in (await ruins.recover())[1]
    assert await ruins.records() == before


@pytest.mark.parametrize("error", [Unavailable, Conflict])
@pytest.mark.parametrize("failing_write", [0, 1])
async def test_an_interrupted_recovery_is_finished(ruins, monkeypatch, failing_write, error):
    ruins.pause("node1", 1)
    real, writes = ruins.kube.replace_status, itertools.count()

    async def replace_status(*arguments):
        if next(writes) == failing_write:
            raise error("injected")
        return await real(*arguments)

    monkeypatch.setattr(ruins.kube, "replace_status", replace_status)
    if error is Unavailable:
        assert not (await ruins.recover())[0]
    assert (await ruins.recover())[0]
    assert await ruins.ids() == {"alice": "uid-alice-1"}


async def test_the_key_is_put_back_but_not_in_a_dry_run(ruins):
    ruins.pause("node1", 1)
    await ruins.set_key(OTHER_KEY)
    assert "unknown key" in (await ruins.recover())[1]
    assert "Would recover actor" in (await ruins.recover(key=KEY, dry_run=True))[1]
    assert (await ruins.records(), await ruins.keys()) == ([], dict.fromkeys(SECRETS, OTHER_KEY))

    await ruins.recover(key=KEY)

    assert await ruins.keys() == dict.fromkeys(SECRETS, KEY) | {"unpin-replaced-key": OTHER_KEY}
    assert all(
        "deletionTimestamp" in pod["metadata"] for pod in await list_all(ruins.kube, "Pod", SYSTEM_NAMESPACE)
    )
    assert await ruins.ids() == {"alice": "uid-alice-1"}


async def test_a_key_is_not_swapped_at_a_loss(ruins):
    ruins.pause("node1", 1)
    with pytest.raises(RecoveryError, match="has signed no snapshot"):
        await ruins.recover(key=OTHER_KEY)
    ruins.disks["node2"] = Store(ruins.root / "node2", [OTHER_KEY])
    ruins.pause("node2", 1, "bob")
    with pytest.raises(RecoveryError, match="--replace-key"):
        await ruins.recover(key=OTHER_KEY)
    assert await ruins.keys() == dict.fromkeys(SECRETS, KEY)
    await ruins.recover(key=OTHER_KEY, replace_key=True)
    assert await ruins.ids() == {"bob": "uid-bob-1"}


def test_a_backup_is_the_key_or_its_base64():
    key = b" \n" + KEY[2:]
    assert install_key.parse(key) == install_key.parse(base64.b64encode(key) + b"\n") == key
    for wrong in (b"", b"apiVersion: v1", base64.b64encode(b"short")):
        with pytest.raises(RecoveryError, match="not an install key"):
            install_key.parse(wrong)
