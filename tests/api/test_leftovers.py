"""The record of leftovers, and the idle program's ConfigMap, against a real API server."""

from base64 import b64decode, b64encode
from contextlib import suppress
from uuid import uuid4

import pytest

from unpin.api import names
from unpin.api.leftovers import Leftover
from unpin.api.pool import WorkerPool
from unpin.controller.install import Installation
from unpin.controller.leftover_store import LeftoverStore
from unpin.core import manifests
from unpin.core.cluster.view import View
from unpin.core.settings import Settings
from unpin.core.snapshot import leftovers
from unpin.kube.errors import Conflict, Rejected

HOME = names.SYSTEM_NAMESPACE


async def saved(kube, count):
    with suppress(Conflict):
        await kube.create("Namespace", "", {"metadata": {"name": HOME}})
    view = View(Settings())
    for number in range(count):
        copy = {"namespace": f"team-{number % 100}", "id": f"{uuid4()}-1", "actor": uuid4().hex[:20]}
        leftovers.add(view, Leftover(**copy, disks=(str(uuid4()),), since=1.7e9 + number))
    await LeftoverStore(kube, view).save()
    return tuple(view.leftovers.values())


async def loaded(kube):
    return await LeftoverStore(kube, View(Settings())).load()


async def test_the_next_leader_reads_as_many_leftovers_as_are_kept(kube):
    noted = await saved(kube, leftovers.MOST + 5)
    assert len(noted) == leftovers.MOST
    assert await loaded(kube) == noted


@pytest.mark.parametrize("damaged", [False, True])
async def test_a_record_that_was_restored_or_damaged_proves_no_deletion(kube, damaged):
    await saved(kube, 1)
    record = await kube.get("ConfigMap", HOME, names.LEFTOVERS)
    await kube.delete("ConfigMap", HOME, names.LEFTOVERS)
    data = dict.fromkeys(record["binaryData"], "AAAA") if damaged else record["binaryData"]
    await kube.create("ConfigMap", HOME, {"metadata": {"name": names.LEFTOVERS}, "binaryData": data})
    assert await loaded(kube) == ()


@pytest.fixture
async def idle(kube, namespace, tmp_path):
    (tmp_path / "idle").write_bytes(b"the idle program")
    container = {"name": "actor", "image": "app", "command": ["run"]}
    spec = {"template": {"spec": {"containers": [container]}}}
    body = {"apiVersion": names.API_VERSION, "kind": "WorkerPool", "metadata": {"name": "p"}, "spec": spec}
    pool = WorkerPool.model_validate(await kube.create("WorkerPool", namespace, body))
    installation = Installation(kube, tmp_path / "idle", ())
    return installation, pool, manifests.idle_config_map(pool, installation.idle_digest)


@pytest.mark.parametrize(
    "content",
    [
        {"data": {manifests.IDLE_FILE: "#!/bin/sh"}},
        {"binaryData": {manifests.IDLE_FILE: b64encode(b"another").decode()}, "immutable": True},
    ],
)
async def test_an_idle_program_that_was_replaced_is_put_back(kube, namespace, idle, content):
    installation, pool, name = idle
    await kube.create("ConfigMap", namespace, {"metadata": {"name": name}} | content)
    await installation.provide_idle_program(pool)
    found = await kube.get("ConfigMap", namespace, name)
    assert b64decode(found["binaryData"][manifests.IDLE_FILE]) == b"the idle program"
    await installation.provide_idle_program(pool)
    assert await kube.get("ConfigMap", namespace, name) == found


async def test_one_that_a_finalizer_keeps_is_named(kube, namespace, idle):
    installation, pool, name = idle
    await kube.create(
        "ConfigMap", namespace, {"metadata": {"name": name, "finalizers": ["example.com/keep"]}}
    )
    with pytest.raises(Rejected, match=f"{name} is not unpin's idle program"):
        await installation.provide_idle_program(pool)
