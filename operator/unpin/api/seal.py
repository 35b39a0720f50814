"""The annotation by which the operator knows a worker that it made."""

from typing import Literal

from pydantic import Field

from unpin.api.model import DnsLabel, Model


class Seal(Model):
    version: Literal[1] = 1
    uid: str  # of the pod, so that a copy of the annotation counts for nothing
    pool: DnsLabel
    labels: tuple[str, ...] = ()  # the keys that the pod was made with
    annotations: tuple[str, ...] = ()
    gated: bool = False  # whoever lifts a scheduling gate may add tolerations
    signatures: dict[str, str] = Field(default_factory=dict)  # by part of the pod; none once it is refused
