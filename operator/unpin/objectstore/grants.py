"""Where an administrator lets each namespace use the agents' own identity."""

import re
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from unpin.api.object_store import StoreUrl
from unpin.objectstore.access import canonical_endpoint

VARIABLE = "UNPIN_OBJECT_STORE_IDENTITIES"

_FORM = "namespace=NAME,url=s3://BUCKET[/PREFIX][,role=ARN][,endpoint=URL]"


class Grant(NamedTuple):
    namespace: str
    url: str
    role: str = ""  # "" is the agent's own
    endpoint: str = ""  # "" is AWS

    def covers(self, namespace: str, url: str, endpoint: str) -> bool:
        is_under = f"{url}/".startswith(f"{self.url}/")
        return is_under and (namespace, endpoint) == (self.namespace, self.endpoint)


def parse(text: str) -> list[Grant]:
    """Read grants that are separated by spaces. Raise ValueError if one is malformed."""
    return [_parse_one(word) for word in text.split()]


def _parse_one(word: str) -> Grant:
    def refusal(problem: str) -> ValueError:
        return ValueError(f"{VARIABLE} has {word!r}, {problem}; write {_FORM}")

    pairs = [part.partition("=")[::2] for part in word.split(",")]
    fields = dict(pairs)
    if len(fields) < len(pairs) or not all(fields.values()):
        raise refusal("with a field that is repeated or empty")
    if not {"namespace", "url"} <= fields.keys() <= set(Grant._fields):
        raise refusal("with a field that is missing or unknown")
    grant = Grant(**fields)
    if not re.fullmatch("[a-z0-9][-a-z0-9]{0,62}", grant.namespace):
        raise refusal("whose namespace is not the name of one")
    try:
        TypeAdapter(StoreUrl).validate_python(grant.url)
    except ValidationError:
        raise refusal("whose url is malformed") from None
    if not grant.url.startswith("s3://"):
        raise refusal("but only S3 has workload identity")
    if (endpoint := grant.endpoint and canonical_endpoint(grant.endpoint)) is None:
        raise refusal("whose endpoint is malformed")
    return grant._replace(url=grant.url.rstrip("/"), endpoint=endpoint)
