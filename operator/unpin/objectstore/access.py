"""Turns a tenant's Secret into options for an agent. Each option is built here; none is passed through."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec

from unpin.api.object_store import ObjectStore, StoreAccess

MAX_VALUE_BYTES = 16 << 10

_ENDPOINT = re.compile(
    r"(?P<scheme>https?)://(?P<host>[a-z0-9][-a-z0-9.]*|\[[0-9a-f:]+\])(?::(?P<port>[0-9]{1,5}))?"
    r"(?P<path>(?:/[-_a-z0-9][-_.a-z0-9]*)*)/*",
    re.IGNORECASE | re.ASCII,
)
_TOKEN = r"[!-~]+"  # safe in a header
_AWS_REGION = r"[a-z]{2,4}(-[a-z]{2,20}){1,2}-[0-9]{1,2}"
_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"


class AccessRefused(Exception):
    """A Secret cannot be used. The message names the cause, holds no secret, and is fit for a status."""


class _ServiceAccountKey(msgspec.Struct):
    """The fields of Google's key that are passed on. The others can name URLs, files and commands."""

    client_email: Annotated[str, msgspec.Meta(min_length=1)]
    private_key: Annotated[str, msgspec.Meta(min_length=1)]
    private_key_id: Annotated[str, msgspec.Meta(min_length=1)]


def resolve(ref: ObjectStore, secret: Mapping[str, bytes], allowed_endpoints: Sequence[str]) -> StoreAccess:
    """Turn a Secret into access to an object store, or raise AccessRefused.

    `secret` is the Secret's data, decoded. It must have keys, or ask for the agents' identity.

    Each agent decides for itself whether the namespace may have that: see `grants`.
    """
    settings = _Settings(ref, secret, allowed_endpoints)
    provider = {"s3": _s3, "gs": _gcs, "az": _azure}[ref.url.partition(":")[0]]
    return StoreAccess(
        url=ref.url, options={key: value for key, value in provider(settings).items() if value}
    )


def canonical_endpoint(text: str) -> str | None:
    """Return an endpoint in its one standard spelling, or None if it is not a plain http or https URL."""
    if not (match := _ENDPOINT.fullmatch(text)) or len(text) > 512:
        return None
    scheme = match["scheme"].lower()
    usual = 443 if scheme == "https" else 80
    if not 0 < (port := int(match["port"] or usual)) < 65536:
        return None
    return f"{scheme}://{match['host'].lower()}{'' if port == usual else f':{port}'}{match['path']}"


def aws_endpoint(service: str, region: str) -> str:
    return f"https://{service}.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"


def under(label: str, endpoint: str) -> str:
    """Return the endpoint with a bucket in front of its host."""
    return endpoint.replace("://", f"://{label}.", 1)


class _Settings:
    def __init__(self, ref: ObjectStore, data: Mapping[str, bytes], allowed_endpoints: Sequence[str]) -> None:
        self._name, self._data, self._allowed = ref.secret_ref.name, data, allowed_endpoints
        self.bucket = ref.url.split("/")[2]

    def refusal(self, problem: str) -> AccessRefused:
        return AccessRefused(f"the Secret {self._name} {problem}")

    def optional(self, *keys: str, pattern: str = _TOKEN, what: str = "one word of ASCII") -> str:
        for key in keys:
            if len(raw := self._data.get(key, b"")) > MAX_VALUE_BYTES:
                raise self.refusal(f"has a value for {key} that exceeds {MAX_VALUE_BYTES >> 10} KiB")
            if value := raw.decode(errors="replace").strip():
                if not re.fullmatch(pattern, value):
                    raise self.refusal(f"has a value for {key} that is not {what}")
                return value
        return ""

    def required(self, *keys: str, pattern: str = _TOKEN, what: str = "one word of ASCII") -> str:
        if value := self.optional(*keys, pattern=pattern, what=what):
            return value
        raise self.refusal(f"has no {keys[0]}")

    def choice(self, key: str, *values: str) -> str:
        return self.optional(key, pattern="|".join(values), what=" or ".join(values))

    def endpoint(self, *keys: str, virtual_hosted: bool = False) -> str:
        if not (given := self.optional(*keys, what="a URL")):
            return ""
        if not (endpoint := canonical_endpoint(given)):
            raise self.refusal("has an endpoint that is not of the form http[s]://HOST[:PORT][/PATH]")
        if virtual_hosted:
            self._check_virtual_host(endpoint)
        elif endpoint not in map(canonical_endpoint, self._allowed):
            raise self._not_allowed(f"has the endpoint {endpoint}")
        return endpoint

    def _check_virtual_host(self, endpoint: str) -> None:
        """Refuse an endpoint unless it is allowed with the bucket in front of its host.

        The tenant chooses the bucket, so an allowed host does not vouch for the hosts under it.
        """
        if re.match(r"https?://(\[|[0-9.]+([:/]|$))", endpoint):
            raise self.refusal("asks for virtual-hosted addresses, but its endpoint is an IP address")
        reached = under(self.bucket, endpoint)
        allowed = (each.replace("://*.", f"://{self.bucket}.", 1) for each in self._allowed)
        if reached not in map(canonical_endpoint, allowed):
            raise self._not_allowed(f"leads to the endpoint {reached}")

    def _not_allowed(self, what: str) -> AccessRefused:
        return self.refusal(
            f"{what}, which is not allowed; an administrator can add it to the operator's --object-store-endpoint"
        )


def _s3(settings: _Settings) -> dict[str, str]:
    virtual_hosted = settings.choice("UNPIN_S3_ADDRESSING", "path", "virtual") == "virtual"
    if virtual_hosted and not re.fullmatch(_LABEL, settings.bucket):
        raise settings.refusal(
            f"asks for virtual-hosted addresses, but the bucket's name {settings.bucket} is not a DNS label"
        )
    endpoint = settings.endpoint(
        "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", virtual_hosted=virtual_hosted
    )
    # Without an endpoint, the region is part of the host's name.
    regions = r"[-_A-Za-z0-9]{1,64}" if endpoint else _AWS_REGION
    region = settings.optional("AWS_REGION", "AWS_DEFAULT_REGION", pattern=regions, what="a region")
    return {
        "endpoint": endpoint,
        "region": region or "us-east-1",
        "addressing": "virtual" if virtual_hosted else "",
        "checksum": settings.choice("UNPIN_S3_CHECKSUM", "sha256", "none"),
    } | _s3_keys(settings)


def _s3_keys(settings: _Settings) -> dict[str, str]:
    if settings.choice("UNPIN_WORKLOAD_IDENTITY", "true", "false") == "true":
        if settings.optional("AWS_ACCESS_KEY_ID"):
            raise settings.refusal("has both UNPIN_WORKLOAD_IDENTITY and AWS_ACCESS_KEY_ID; remove one")
        return {"identity": "agent"}
    return {
        "access_key_id": settings.required("AWS_ACCESS_KEY_ID"),
        "secret_access_key": settings.required("AWS_SECRET_ACCESS_KEY", pattern=".+", what="one line"),
        "session_token": settings.optional("AWS_SESSION_TOKEN"),
    }


def _gcs(settings: _Settings) -> dict[str, str]:
    endpoint = settings.endpoint("GOOGLE_ENDPOINT_URL", "GOOGLE_ENDPOINT", "GOOGLE_BASE_URL")
    what = "the JSON of a service account's key"
    text = settings.required(
        "GOOGLE_SERVICE_ACCOUNT_KEY",
        "GOOGLE_CREDENTIALS",
        "GOOGLE_APPLICATION_CREDENTIALS",
        pattern=r"(?s)\{.*\}",
        what=what,
    )
    try:
        key = msgspec.json.decode(text, type=_ServiceAccountKey)
    except (msgspec.DecodeError, RecursionError):
        fields = ", ".join(_ServiceAccountKey.__struct_fields__)
        raise settings.refusal(f"does not hold {what}, with {fields}") from None
    return {"endpoint": endpoint, "service_account_key": json.dumps(msgspec.to_builtins(key))}


def _azure(settings: _Settings) -> dict[str, str]:
    endpoint = settings.endpoint("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT")
    # The account is part of the host's name.
    account = settings.required(
        "AZURE_STORAGE_ACCOUNT_NAME",
        "AZURE_STORAGE_ACCOUNT",
        pattern="[a-z0-9]{3,24}",
        what="an account name",
    )
    key = settings.optional("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY", "AZURE_STORAGE_KEY")
    token = settings.optional("AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY")
    if not (key or token):
        raise settings.refusal("has neither AZURE_STORAGE_ACCOUNT_KEY nor AZURE_STORAGE_SAS_TOKEN")
    try:
        base64.b64decode(key, validate=True)
    except ValueError:
        raise settings.refusal("has an account key that is not base64") from None
    return {
        "endpoint": endpoint,
        "account_name": account,
        "account_key": key,
        "sas_key": "" if key else token,
    }
