"""Trades the agent's token for temporary S3 keys that reach one namespace's objects.

obstore can make the trade, but cannot narrow the keys, and asks a metadata service if a setting is missing.
"""

import json
import re
import threading
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.client import HTTPException
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlencode
from xml.etree import ElementTree

from unpin.api.object_store import StoreAccess
from unpin.objectstore import grants
from unpin.objectstore.access import aws_endpoint, canonical_endpoint
from unpin.objectstore.errors import ObjectStoreError
from unpin.objectstore.layout import ROOT

if TYPE_CHECKING:
    from obstore.store import S3Credential

ANSWER_SECONDS = 10.0
RENEW_BEFORE = timedelta(minutes=10)

_MAX_ANSWER_BYTES = 64 << 10


@dataclass(frozen=True)
class Session:
    """A source of temporary keys. A call returns the last ones while they are good, or blocks to get more."""

    sts: str
    token: Path
    role: str
    name: str
    policy: str

    def __call__(self) -> "S3Credential":
        with _lock:
            for session in [each for each, keys in _keys_by_session.items() if _is_due(keys)]:
                del _keys_by_session[session]
            if keys := _keys_by_session.get(self):
                return keys
        keys = _assume_role(self)
        with _lock:
            _keys_by_session[self] = keys
        return keys


_keys_by_session: "dict[Session, S3Credential]" = {}
_lock = threading.Lock()


def session_for(access: StoreAccess, namespace: str, environment: Mapping[str, str]) -> Session:
    """Return the session that a namespace is granted for a store, or raise ObjectStoreError.

    The role, the token and where it is sent all come from the agent's environment, never from a tenant.
    """
    url, endpoint = access.url.rstrip("/"), access.options.get("endpoint", "")
    try:
        granted = grants.parse(environment.get(grants.VARIABLE, ""))
    except ValueError:  # its text names other tenants
        raise ObjectStoreError(f"the agents' {grants.VARIABLE} is malformed") from None
    if not (covering := [each for each in granted if each.covers(namespace, url, endpoint)]):
        raise ObjectStoreError(
            f"namespace {namespace} may not use the agents' identity for {url} at {endpoint or 'AWS'};"
            f" an administrator can grant that in the agents' {grants.VARIABLE}"
        )
    role = max(covering, key=lambda each: len(each.url)).role or environment.get("AWS_ROLE_ARN")
    if not (token := environment.get("AWS_WEB_IDENTITY_TOKEN_FILE")):
        raise ObjectStoreError("the agent has no identity: its AWS_WEB_IDENTITY_TOKEN_FILE is not set")
    if not role:
        raise ObjectStoreError("the agent has no role: the grant names none, and AWS_ROLE_ARN is not set")
    policy = _policy(role, url.removeprefix("s3://"), namespace)
    return Session(_sts(role, environment), Path(token), role, f"unpin-{namespace}"[:64], policy)


def _is_aws(role: str) -> bool:
    return role.startswith("arn:aws")


def _sts(role: str, environment: Mapping[str, str]) -> str:
    if given := environment.get("AWS_ENDPOINT_URL_STS"):
        if endpoint := canonical_endpoint(given):
            return endpoint
        raise ObjectStoreError("the agent's AWS_ENDPOINT_URL_STS is not of the form http[s]://HOST[:PORT]")
    if not _is_aws(role):
        raise ObjectStoreError("the agent's role is not one of AWS, and its AWS_ENDPOINT_URL_STS is not set")
    region = environment.get("AWS_REGION") or environment.get("AWS_DEFAULT_REGION") or "us-east-1"
    return aws_endpoint("sts", region)


def _policy(role: str, path: str, namespace: str) -> str:
    """Write the policy that confines keys to one namespace. They can do only what both it and the role allow."""
    arn = f"arn:{role.split(':')[1] if _is_aws(role) else 'aws'}:s3:::"
    allowed = {
        f"{arn}{path}/{ROOT}/{namespace}/*": ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"],
        # With no right to list the bucket, a missing object would be a 403, and never known to be lost.
        f"{arn}{path.partition('/')[0]}": ["s3:ListBucket"],
    }
    if _is_aws(role):
        allowed["*"] = ["kms:Decrypt", "kms:GenerateDataKey"]  # for a bucket that KMS encrypts
    statements = [{"Effect": "Allow", "Action": actions, "Resource": [on]} for on, actions in allowed.items()]
    return json.dumps({"Version": "2012-10-17", "Statement": statements}, separators=(",", ":"))


def _is_due(keys: "S3Credential") -> bool:
    return not keys["expires_at"] or keys["expires_at"] - datetime.now(UTC) < RENEW_BEFORE


def _assume_role(session: Session) -> "S3Credential":
    def failure(cause: str) -> ObjectStoreError:
        return ObjectStoreError(f"the agent cannot get keys from {session.sts}: {cause}")

    try:
        token = session.token.read_bytes().strip()  # each time, as the kubelet renews it
    except OSError as error:
        raise failure(f"its token cannot be read: {error.strerror}") from None
    form = {
        "Action": "AssumeRoleWithWebIdentity",
        "Version": "2011-06-15",
        "DurationSeconds": "3600",
        "RoleArn": session.role,
        "RoleSessionName": session.name,
        "Policy": session.policy,
        "WebIdentityToken": token,
    }
    # With only these handlers it uses no proxy, and follows no redirect.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    try:
        with opener.open(session.sts, urlencode(form).encode(), ANSWER_SECONDS) as response:
            status, answer = response.status, response.read(_MAX_ANSWER_BYTES)
    except OSError as error:
        raise failure(str(getattr(error, "reason", error))) from None
    except HTTPException:
        raise failure("the answer is not HTTP") from None
    if status != 200:  # its text may quote the token
        code = re.search(rb"<Code>([A-Za-z]{1,40})</Code>", answer)
        raise failure(f"it answers {status}{f' {code[1].decode()}' if code else ''}")
    try:
        found = {
            each.tag.rpartition("}")[2]: (each.text or "").strip()
            for each in ElementTree.fromstring(answer).iterfind(".//{*}Credentials/*")
        }
        return {
            "access_key_id": found["AccessKeyId"],
            "secret_access_key": found["SecretAccessKey"],
            "token": found["SessionToken"],
            "expires_at": datetime.fromisoformat(found["Expiration"]).astimezone(UTC),
        }
    except (ElementTree.ParseError, KeyError, ValueError):
        raise failure("the answer holds no keys") from None
