"""unpin.client against a real API server. No operator runs, so the tests write the statuses."""

import asyncio
import hashlib
import inspect
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import unpin.client
from tests.api.test_plugin import condition, make
from unpin.client import (
    ActorError,
    ApiError,
    AsyncClient,
    Client,
    Conflict,
    Forbidden,
    NotFound,
    UnpinError,
    WaitTimeout,
    from_secret,
)


@pytest.fixture
async def client(kubeconfig, namespace):
    async with AsyncClient(namespace, kubeconfig=kubeconfig) as client:
        yield client


def changed_config(kubeconfig, path, user=None, **context):
    config = json.loads(kubeconfig.read_text())
    config["users"][0]["user"] = user or config["users"][0]["user"]
    config["contexts"][0]["context"] |= context
    path.write_text(json.dumps(config))
    return path


async def answer(kube, kind, namespace, name, when, **status):
    """Give an object a status, once its spec is as `when` wants it."""
    while True:
        bodies = [body async for page, _ in kube.pages(kind, namespace) for body in page]
        if found := [
            body for body in bodies if body["metadata"]["name"].startswith(name) and when(body["spec"])
        ]:
            status["observedGeneration"] = found[0]["metadata"]["generation"]
            return await kube.replace_status(
                kind, namespace, found[0]["metadata"]["name"], found[0] | {"status": status}
            )
        await asyncio.sleep(0.01)


async def test_an_actor_is_created_as_asked_and_its_token_stays_here(client, kubectl, namespace):
    env = {"A": "$(b)", "KEY": from_secret("keys", "alice")}
    alice = await client.create(
        pool="p", state="Auto", env=env, token="é", expire_after="7d", labels={"a": "b"}, wait=False
    )
    body = kubectl.get("pausedactor", alice.name)
    assert body["spec"]["env"] == [
        {"name": "A", "value": "$(b)"},
        {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "alice"}}},
    ]
    assert body["spec"]["tokenSha256"] == hashlib.sha256("é".encode()).hexdigest()
    assert alice.url(81).headers == {"Host": f"81-{alice.name}.{namespace}", "Unpin-Token": "é"}
    assert [[actor.name for actor in await client.actors(selector)] for selector in ("a=b", "a=c")] == [
        [alice.name],
        [],
    ]


async def test_a_url_has_the_gateways_domain(kube, kubeconfig, namespace):
    await make(kube, "PausedActor", namespace, "alice", {"pool": "p"})
    async with AsyncClient(namespace, kubeconfig=kubeconfig, gateway="https://example.com:8443/") as client:
        url = (await client.get("alice", token="a&b")).url()
    assert (url, url.headers) == (f"https://alice.{namespace}.example.com:8443", {"Unpin-Token": "a&b"})
    assert url.for_browser == f"{url}/?unpin-token=a%26b"
    with pytest.raises(ValueError, match="not of the form"):
        AsyncClient(gateway="example.com")


async def test_errors_carry_the_reason_and_the_remedy(client, kube, namespace):
    async def actor(name, reason, state="Running", **status):
        conditions = [condition("Ready", reason, "As it is.")]
        await make(
            kube,
            "PausedActor",
            namespace,
            name,
            {"pool": "p", "state": state},
            conditions=conditions,
            **status,
        )
        return await client.get(name)

    with pytest.raises(WaitTimeout, match=r"timed out waiting for full: NoCapacity: As it is. Add a worker"):
        await (await actor("full", "NoCapacity")).wait(timeout=0)
    with pytest.raises(ActorError, match="kubectl unpin resume asleep"):
        await (await actor("asleep", "Paused", "Paused")).files.list()
    with pytest.raises(ActorError) as raised:
        await (await actor("lost", "WorkerLost", "Auto", phase="Lost")).run("true")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.name, error.reason, error.message) == ("lost", "WorkerLost", "As it is.")
    assert "resume --retry lost" in error.remedy
    with pytest.raises(WaitTimeout, match="EnvUnavailable"):  # its Secret may have come since
        await (await actor("keyless", "EnvUnavailable")).wait(timeout=0)
    lacking = [condition("Ready", "EnvUnavailable")]
    with pytest.raises(ActorError, match=r"^new: EnvUnavailable"):
        operator = answer(kube, "PausedActor", namespace, "new", lambda _: True, conditions=lacking)
        await asyncio.gather(client.create("new", pool="p"), operator)
    with pytest.raises(WaitTimeout, match=r"operator has not acted.*doctor"):
        await client.create(pool="p", timeout=0)


async def test_bad_input_is_named(client):
    alice = await client.create("alice", pool="p", wait=False)
    for error, cause, call in [
        (Conflict, "already exists", client.create("alice", pool="p")),
        (Conflict, "already exists", alice.fork("alice")),
        (ApiError, "Alice", client.create("Alice", pool="p")),
        (ApiError, "expireAfter", client.create(pool="p", expire_after="a week")),
        (ApiError, "not a valid name", client.get("../pods")),
        (NotFound, '"none" not found', client.create(from_snapshot="none")),
        (TypeError, "needs a pool", client.create()),
        (TypeError, "use fork", alice.forks("bob")),
        (ValueError, "no command", alice.run([])),
        (ValueError, "without NUL", alice.run(["a\0"])),
        (ValueError, "valid text", alice.run(["\udcff"])),
        (ValueError, "'A=B' needs", alice.run("true", env={"A=B": ""})),
        (ValueError, "more than 0", alice.run("true", timeout=float("nan"))),
        (FileNotFoundError, "nothing", alice.files.upload("/nothing", "/")),
        (UnpinError, "no kubeconfig", AsyncClient(kubeconfig="/nothing").get("alice")),
    ]:
        with pytest.raises(error, match=cause):
            await call


async def test_a_handle_never_reaches_a_later_actor_of_its_name(client):
    first = await client.create("alice", pool="p", wait=False)
    await first.delete()
    second = await client.create("alice", pool="p", wait=False)
    await first.delete()
    for call in (first.pause(), first.run("true"), first.checkpoint()):
        with pytest.raises(NotFound, match="another has its name"):
            await call
    assert (await second.status()).phase == "Pending"


async def test_a_pause_leaves_an_actor_in_state_auto(client, kube, kubectl, namespace):
    alice, paused = (
        await client.create("alice", pool="p", state="Auto", wait=False),
        [condition("Paused", "Paused", holds=True)],
    )
    operator = answer(
        kube, "PausedActor", namespace, "alice", lambda spec: spec["state"] == "Paused", conditions=paused
    )
    await asyncio.gather(alice.pause(), operator)
    assert kubectl.get("pausedactor/alice")["spec"]["state"] == "Auto"


async def test_a_revert_is_spent_or_refused(client, kube, kubectl, namespace):
    alice = await client.create("alice", pool="p", state="Paused")

    def operator(snapshot, *verdict, **more):
        conditions = [condition("Reverted", *verdict, **more)]
        return answer(
            kube,
            "PausedActor",
            namespace,
            "alice",
            lambda spec: spec.get("revertTo") == snapshot,
            conditions=conditions,
        )

    with pytest.raises(ActorError, match=r"RevertRefused: It is bob's. Choose another"):
        await asyncio.gather(alice.revert("bobs"), operator("bobs", "RevertRefused", "It is bob's."))
    assert "revertTo" not in kubectl.get("pausedactor/alice")["spec"]
    await asyncio.gather(alice.revert("own"), operator("own", "Reverted", holds=True))
    assert "revertTo" not in kubectl.get("pausedactor/alice")["spec"]


async def test_forks_share_a_checkpoint_and_the_token_and_none_is_left_by_a_failure(
    client, kube, kubectl, namespace
):
    def checkpoint(actor):
        taken = [condition("Ready", "Verified", holds=True)]
        return answer(kube, "Snapshot", namespace, actor, lambda _: True, conditions=taken)

    alice = await client.create(
        "alice", pool="p", state="Auto", token="t", labels={"synced-by": "git"}, wait=False
    )
    forks, snapshot = await asyncio.gather(alice.forks(2), checkpoint("alice"))
    name = snapshot["metadata"]["name"]
    wanted = kubectl.get("pausedactor/alice")["spec"] | {"fromSnapshot": name}
    assert [kubectl.get("pausedactor", fork.name)["spec"] for fork in forks] == [wanted] * 2
    assert len(await client.actors("synced-by")) == 1
    owners = (await kube.get("Snapshot", namespace, name))["metadata"]["ownerReferences"]
    assert [owner["name"] for owner in owners] == [fork.name for fork in forks]

    bob = await client.create("bob", pool="p", wait=False)
    with pytest.raises(Conflict):
        await asyncio.gather(bob.forks(["twin", "twin"]), checkpoint("bob"))
    left = [body["metadata"]["name"] for body in kubectl.get("pausedactors,snapshots")["items"]]
    assert [name for name in left if not name.startswith("alice")] == ["bob"]


def test_the_blocking_client_has_the_contexts_namespace_and_serves_threads(
    kubeconfig, kubectl, namespace, tmp_path
):
    with Client(kubeconfig=changed_config(kubeconfig, tmp_path / "config", namespace=namespace)) as client:
        with ThreadPoolExecutor() as threads:
            actors = list(threads.map(lambda name: client.create(name, pool="p", wait=False), "abc"))
        assert len(kubectl.get("pausedactors")["items"]) == len(client.actors()) == 3
    with pytest.raises(RuntimeError, match="closed"):
        actors[0].status()


@pytest.mark.parametrize("name", ["Client", "Actor", "Files", "Job", "Process"])
def test_the_blocking_client_lacks_no_method(name):
    def methods(kind):
        functions = inspect.getmembers(getattr(unpin.client, kind), inspect.isfunction)
        return {name: inspect.signature(each).parameters for name, each in functions if name[0] != "_"}

    assert methods(name) == methods(f"Async{name}")


async def test_a_kubeconfig_that_impersonates_gives_only_that_users_rights(kubeconfig, namespace, tmp_path):
    user = json.loads(kubeconfig.read_text())["users"][0]["user"] | {"as": "carol"}
    async with AsyncClient(
        namespace, kubeconfig=changed_config(kubeconfig, tmp_path / "config", user)
    ) as client:
        with pytest.raises(Forbidden, match='"carol" cannot list'):
            await client.actors()


async def test_an_expired_login_is_made_again(kubeconfig, namespace, tmp_path):
    token = json.loads(kubeconfig.read_text())["users"][0]["user"]["token"]
    path = changed_config(kubeconfig, tmp_path / "config", {"token": "expired"})
    async with AsyncClient(namespace, kubeconfig=path) as client:
        with pytest.raises(Forbidden, match="Unauthorized"):
            await client.actors()
        changed_config(kubeconfig, path, {"token": token})
        assert await client.actors() == []
