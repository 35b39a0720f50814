"""Real `unpin operator` processes on a real API server: failover, and a watch that stalls."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from yarl import URL

from tests.api.conftest import CRDS, Kubectl, Relay
from tests.support.control_plane import control_plane
from unpin.api import names
from unpin.kube.errors import NotFound
from unpin.kube.lease import EPOCH_ANNOTATION

UNPIN = Path(sys.executable).with_name("unpin")
HOME = names.SYSTEM_NAMESPACE


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    """Its own, since an operator acts on every namespace."""
    with control_plane(tmp_path_factory.mktemp("control-plane")) as path:
        Kubectl(path)("apply", "--server-side", "-k", str(CRDS))
        Kubectl(path)("wait", "--for=condition=Established", "crd", "--all")
        yield path


@pytest.fixture
def start(kubeconfig, tmp_path):
    with ExitStack() as stack:

        def start(identity, kubeconfig=kubeconfig, flags=()):
            log = tmp_path / f"{identity}.log"
            stack.callback(lambda: print(log.read_text()))
            output = stack.enter_context(log.open("w"))
            command = [UNPIN, "operator", "--health-port=0", f"--identity={identity}", *flags]
            env = os.environ | {"KUBECONFIG": str(kubeconfig)}
            process = stack.enter_context(subprocess.Popen(command, env=env, stdout=output, stderr=output))
            stack.callback(process.kill)
            process.log = log
            return process

        yield start


async def until(what, look, seconds=45):
    deadline = time.monotonic() + seconds
    while True:
        try:
            if found := await look():
                return found
        except NotFound:
            pass
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        await asyncio.sleep(0.1)


async def term(kube, *identities):
    """Wait until one of these leads, and return which, and its epoch."""

    async def look():
        lease = await kube.get("Lease", HOME, names.LEASE)
        holder = lease["spec"].get("holderIdentity")
        return holder in identities and (holder, int(lease["metadata"]["annotations"][EPOCH_ANNOTATION]))

    return await until(f"one of {identities} to lead", look)


async def is_answered(kube, name):
    """Apply an actor, and wait for its status."""
    body = {"apiVersion": names.API_VERSION, "kind": "PausedActor", "metadata": {"name": name}}
    await kube.create("PausedActor", "default", body | {"spec": {"pool": "absent"}})

    async def look():
        return (await kube.get("PausedActor", "default", name)).get("status", {}).get("conditions")

    return await until(f"the status of {name}", look)


async def test_a_standby_takes_over_from_a_frozen_leader_and_gives_way_on_sigterm(kube, start):
    replicas = {name: start(name) for name in ("one", "two")}
    leader, first_epoch = await term(kube, *replicas)
    [standby] = replicas.keys() - {leader}
    await is_answered(kube, "first")
    assert "reconciling" not in replicas[standby].log.read_text()

    replicas[leader].send_signal(signal.SIGSTOP)  # worse than a crash: it comes back believing that it leads
    _, second_epoch = await term(kube, standby)
    await is_answered(kube, "second")
    replicas[leader].send_signal(signal.SIGCONT)

    async def stepped_down():
        return "no longer leading" in replicas[leader].log.read_text()

    await until("the old leader to step down", stepped_down)
    assert await term(kube, *replicas) == (standby, second_epoch)

    replicas[standby].terminate()
    assert await asyncio.to_thread(replicas[standby].wait, 30) == 0
    assert (await kube.get("Lease", HOME, names.LEASE))["spec"]["holderIdentity"] != standby
    _, third_epoch = await term(kube, leader)
    await is_answered(kube, "third")
    assert first_epoch < second_epoch < third_epoch
    replicas[leader].terminate()
    await asyncio.to_thread(replicas[leader].wait, 30)


async def test_a_cordon_is_noticed_though_every_watch_has_stalled_without_an_error(
    kube, kubeconfig, start, tmp_path
):
    config = json.loads(kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    relay = Relay(URL(cluster["server"]))
    await kube.create("Node", "", {"metadata": {"name": "node1"}})
    containers = [{"name": "actor", "image": "image", "command": ["run"]}]
    pool = {"apiVersion": names.API_VERSION, "kind": "WorkerPool", "metadata": {"name": "pool"}}
    spec = {"template": {"spec": {"nodeName": "node1", "containers": containers}}}
    await kube.create("WorkerPool", "default", pool | {"spec": spec})
    renewals = set()

    async def renews_again():
        renewals.add((await kube.get("Lease", HOME, names.LEASE))["spec"]["renewTime"])
        return len(renewals) > 2

    async def drained_nodes():
        status = (await kube.get("WorkerPool", "default", "pool")).get("status", {})
        return [drain["node"] for drain in status.get("drains", ())]

    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as server:
        cluster["server"] = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        (tmp_path / "relayed").write_text(json.dumps(config))
        start("relayed", tmp_path / "relayed")
        try:
            await is_answered(kube, "before-the-stall")
            assert not await drained_nodes()

            relay.stall_open_connections()
            # Its calls move to new connections, and it may lead anew, which lists everything. The watches stay.
            await until("the Lease to be renewed", renews_again)
            await kube.patch("Node", "", "node1", {"spec": {"unschedulable": True}})

            assert await until("the drain to show", drained_nodes, seconds=60) == ["node1"]
        finally:
            relay.close()
