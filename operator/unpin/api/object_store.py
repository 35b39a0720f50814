"""An object store: as a pool names it, and as an agent is told to use it."""

from typing import Annotated

from pydantic import Field, StringConstraints

from unpin.api.model import DnsName, Model, must_be

_SEGMENT = "[-_A-Za-z0-9][-_.A-Za-z0-9]*"
StoreUrl = Annotated[
    str,
    StringConstraints(pattern=f"^(s3|gs|az)://[a-z0-9][-_.a-z0-9]*(/{_SEGMENT})*/?$", max_length=512),
    must_be(
        "s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX, with the bucket in lower case and a "
        "prefix of letters, digits, hyphens, underscores and dots. An endpoint goes in the Secret"
    ),
]


class SecretRef(Model):
    name: DnsName
    """A Secret in this namespace."""


class ObjectStore(Model):
    url: StoreUrl
    """s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX."""
    secret_ref: SecretRef
    """The keys, and the endpoint if it is not the provider's own. An administrator must allow that."""


class StoreAccess(Model):
    """Checked by the operator against the allow-list. It never goes into a status or a log."""

    url: StoreUrl
    options: dict[str, str] = Field(repr=False)
