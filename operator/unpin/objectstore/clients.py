"""An obstore client for each provider, which has the keys meant for the tenant and reaches one host."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from obstore.store import AzureStore, GCSStore, S3Store

from unpin.api.object_store import StoreAccess
from unpin.objectstore.access import aws_endpoint, under
from unpin.objectstore.errors import ObjectStoreError
from unpin.objectstore.web_identity import session_for

type Client = S3Store | GCSStore | AzureStore

# obstore follows redirects and has no switch for that, so every other host gets a proxy that cannot exist.
_NO_WAY_OUT = "http://127.0.0.1:0"
_AMBIENT = ("AWS_", "GOOGLE_", "SERVICE_ACCOUNT", "AZURE_", "AZURITE_", "IDENTITY_")
_AWS_S3_HOST = re.compile(r"(.+\.)?s3[-.](.+\.)?amazonaws\.com(\.cn)?")
_environment_lock = threading.Lock()


def connect(access: StoreAccess, namespace: str = "") -> Client:
    """Make a client for one namespace's objects.

    It reads certificates and may ask for keys, so call it on a thread.
    """
    scheme, _, rest = access.url.partition("://")
    bucket, _, prefix = rest.rstrip("/").partition("/")
    given = access.options
    try:
        make, config, endpoint = {"s3": _s3, "gs": _gcs, "az": _azure}[scheme](given, bucket)
    except KeyError as missing:  # obstore would go looking for the node's own credentials
        raise ObjectStoreError(f"the object store's settings have no {missing}") from None
    options = {
        "allow_http": endpoint.startswith("http://"),
        "connect_timeout": "5s",
        "timeout": "1h",  # each request has its own
        "proxy_url": _NO_WAY_OUT,
        "proxy_excludes": urlsplit(endpoint).hostname,
    }
    # The operator tries again later, and meanwhile shows the cause.
    retries = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}
    identity = {}
    if "identity" in given:
        with _environment_lock:
            environment = dict(os.environ)
        identity["credential_provider"] = session = session_for(access, namespace, environment)
        session()  # here, since obstore would hide the cause of a failure
    try:
        with _without_ambient_settings():
            client: Client = make(
                bucket,
                prefix=prefix or None,
                config=config,
                client_options=options,
                retry_config=retries,
                **identity,
            )
    except Exception:  # its text may quote a key
        raise ObjectStoreError("the keys in the object store's Secret are malformed") from None
    return client


type _Recipe = tuple[Any, dict[str, str], str]


def _s3(given: dict[str, str], bucket: str) -> _Recipe:
    endpoint = given.get("endpoint", aws_endpoint("s3", given["region"]))
    keys = () if "identity" in given else ("access_key_id", "secret_access_key")
    config = {key: given[key] for key in ("region", *keys)}
    # AWS wants one where Object Lock retains objects. Some other stores refuse the header.
    at_aws = _AWS_S3_HOST.fullmatch(urlsplit(endpoint).hostname or "")
    if given.get("checksum", "sha256" if at_aws else "none") == "sha256":
        config["checksum_algorithm"] = "sha256"
    if given.get("addressing") == "virtual":
        endpoint = under(bucket, endpoint)
        config["virtual_hosted_style_request"] = "true"
    if "session_token" in given:
        config["session_token"] = given["session_token"]
    # Not every store that speaks S3 has bulk deletion.
    return S3Store, config | {"endpoint": endpoint, "disable_bulk_delete": "true"}, endpoint


def _gcs(given: dict[str, str], _bucket: str) -> _Recipe:
    endpoint = given.get("endpoint", "https://storage.googleapis.com")
    return GCSStore, {"service_account_key": given["service_account_key"], "base_url": endpoint}, endpoint


def _azure(given: dict[str, str], _bucket: str) -> _Recipe:
    account, key = given["account_name"], "sas_key" if "sas_key" in given else "account_key"
    endpoint = given.get("endpoint", f"https://{account}.blob.core.windows.net")
    return AzureStore, {"account_name": account, key: given[key], "endpoint": endpoint}, endpoint


@contextmanager
def _without_ambient_settings() -> Iterator[None]:
    """Hide the clouds' environment variables while a client is made.

    obstore fills gaps from the environment, where a cloud's webhook may have put the pod's own identity.
    """
    with _environment_lock:
        hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(_AMBIENT)}
        try:
            yield
        finally:
            os.environ.update(hidden)
