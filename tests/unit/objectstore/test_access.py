"""What a tenant's Secret can and cannot make an agent do. Requests go to small servers that record them."""

import base64
import json
import os

import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from unpin.api.object_store import ObjectStore, SecretRef
from unpin.objectstore.access import AccessRefused, resolve
from unpin.objectstore.bucket import Bucket
from unpin.objectstore.errors import ObjectStoreError

ALLOWED = "https://store.example"
PEM = rsa.generate_private_key(65537, 2048).private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
)
ACCOUNT = {"client_email": "tenant@example", "private_key": PEM.decode(), "private_key_id": "1"}
KEYS = {
    "s3": {"AWS_ACCESS_KEY_ID": "tenant", "AWS_SECRET_ACCESS_KEY": "hush"},
    "gs": {"GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(ACCOUNT, indent=1)},
    "az": {"AZURE_STORAGE_ACCOUNT_NAME": "tenant", "AZURE_STORAGE_ACCOUNT_KEY": "aHVzaA=="},
}
ENDPOINT = {"s3": "AWS_ENDPOINT", "gs": "GOOGLE_ENDPOINT", "az": "AZURE_STORAGE_ENDPOINT"}


def access(scheme, allowed=ALLOWED, **settings):
    ref = ObjectStore(url=f"{scheme}://bucket/prefix", secret_ref=SecretRef(name="keys"))
    return resolve(ref, {key: value.encode() for key, value in (KEYS[scheme] | settings).items()}, [allowed])


def access_at(scheme, endpoint, **settings):
    return access(scheme, endpoint, **{ENDPOINT[scheme]: endpoint}, **settings)


@pytest.mark.parametrize("spelling", [ALLOWED, f"{ALLOWED}/\n", "HTTPS://Store.Example:443"])
def test_an_endpoint_may_be_spelt_in_any_way(spelling):
    assert access("s3", AWS_ENDPOINT_URL=spelling).options["endpoint"] == ALLOWED


def test_trailing_newlines_and_other_keys_make_no_difference():
    extra = {"AWS_WEB_IDENTITY_TOKEN_FILE": "/token", "AWS_SKIP_SIGNATURE": "true", "proxy_url": ALLOWED}
    assert access("s3", AWS_SECRET_ACCESS_KEY="hush\r\n", **extra) == access("s3")


@pytest.mark.parametrize("scheme", KEYS)
@pytest.mark.parametrize(
    "endpoint",
    [
        "http://store.example",
        f"{ALLOWED}:8443",
        f"{ALLOWED}.other.example",
        f"{ALLOWED}/path",
        f"{ALLOWED}/..",
        f"{ALLOWED}:hush@other.example",
        f"{ALLOWED}?hush",
        "file:///var/lib/unpin",
        "store.example",
    ],
)
def test_any_other_endpoint_is_refused(scheme, endpoint):
    with pytest.raises(AccessRefused, match=r"the Secret keys has .* endpoint") as caught:
        access(scheme, **{ENDPOINT[scheme]: endpoint})
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("scheme", "key", "value", "cause"),
    [
        ("s3", "AWS_ACCESS_KEY_ID", "\n", "no AWS_ACCESS_KEY_ID"),
        ("s3", "AWS_SECRET_ACCESS_KEY", "", "no AWS_SECRET_ACCESS_KEY"),
        ("s3", "AWS_SESSION_TOKEN", "a\r\nHost: b", "not one word"),
        ("s3", "AWS_SESSION_TOKEN", "a" * 20_000, "exceeds 16 KiB"),
        ("s3", "AWS_REGION", "other.example/", "not a region"),
        ("s3", "AWS_REGION", "s3-website-us-east-1", "not a region"),
        ("gs", "GOOGLE_SERVICE_ACCOUNT_KEY", "/var/run/key.json", "not the JSON"),
        ("gs", "GOOGLE_SERVICE_ACCOUNT_KEY", '{"type": "external_account"}', "private_key"),
        ("az", "AZURE_STORAGE_ACCOUNT_NAME", "other.example/", "not an account name"),
        ("az", "AZURE_STORAGE_ACCOUNT_KEY", "", "neither"),
        ("az", "AZURE_STORAGE_ACCOUNT_KEY", "?", "not base64"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_setting_is_named(scheme, key, value, cause):
    with pytest.raises(AccessRefused, match=cause):
        access(scheme, **{key: value})


def test_a_service_account_keeps_only_its_key():
    account = ACCOUNT | {"token_uri": ALLOWED, "gcs_base_url": ALLOWED, "disable_oauth": True}
    options = access("gs", GOOGLE_SERVICE_ACCOUNT_KEY=json.dumps(account)).options
    assert options == {"service_account_key": json.dumps(ACCOUNT)}


@pytest.fixture
async def recorder(serve):
    async def record(request):
        requests.append(request)
        return web.Response(status=403, text=f"{request.url} {request.headers}")

    requests = []
    return await serve(record, "127.0.0.2"), requests


async def failure_of(access):
    with pytest.raises(ObjectStoreError) as caught:
        await (await Bucket.open(access)).get("key", 100)
    return str(caught.value)


@pytest.mark.parametrize("scheme", KEYS)
async def test_the_agents_own_credentials_are_not_used(recorder, monkeypatch, scheme):
    url, requests = recorder
    for name in ("AWS_SESSION_TOKEN", "AWS_ACCESS_KEY_ID", "GOOGLE_BEARER_TOKEN", "AZURE_STORAGE_TOKEN"):
        monkeypatch.setenv(name, "of-the-agent")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"{url}/of-the-agent")
    assert "403" in await failure_of(access_at(scheme, url))
    (request,) = requests
    assert "of-the-agent" not in f"{request.url} {request.headers}"
    assert request.path == "/bucket/prefix/key"
    signer = request.headers["Authorization"]
    if scheme == "gs":
        signer = base64.urlsafe_b64decode(signer.split(".")[1] + "==").decode()
    assert "tenant" in signer
    assert os.environ["AWS_SESSION_TOKEN"] == "of-the-agent"


@pytest.mark.parametrize("scheme", KEYS)
async def test_a_redirect_to_another_host_is_not_followed(serve, recorder, scheme):
    elsewhere, requests = recorder

    async def redirect(_):
        return web.Response(status=307, headers={"Location": elsewhere})

    assert "redirects" in await failure_of(access_at(scheme, await serve(redirect)))
    assert requests == []


async def test_a_token_in_the_url_stays_out_of_errors(recorder):
    url, requests = recorder
    keys = {"AZURE_STORAGE_ACCOUNT_KEY": "", "AZURE_STORAGE_SAS_TOKEN": "?sv=1&sig=hush"}
    assert await failure_of(access_at("az", url, **keys)) == "cannot read az://bucket/prefix: it answers 403"
    assert requests[0].query["sig"] == "hush"


async def test_a_malformed_key_stays_out_of_errors(recorder):
    account = json.dumps(ACCOUNT | {"private_key": "hush"})
    message = await failure_of(access_at("gs", recorder[0], GOOGLE_SERVICE_ACCOUNT_KEY=account))
    assert message == "the keys in the object store's Secret are malformed"


@pytest.mark.parametrize(("scheme", "key"), [("s3", "access_key_id"), ("az", "account_key")])
async def test_no_client_is_made_without_keys(recorder, scheme, key):
    whole = access_at(scheme, recorder[0])
    with pytest.raises(ObjectStoreError, match=key):
        await Bucket.open(whole.but(options={k: v for k, v in whole.options.items() if k != key}))
