"""What each CRD has beyond its model's fields: names, columns and rules."""

from dataclasses import dataclass, field

from pydantic import BaseModel

from unpin.api.actor import PausedActor
from unpin.api.crds.schema import RULES, rule
from unpin.api.crds.template import template_schema
from unpin.api.model import Json
from unpin.api.pool import WorkerPool
from unpin.api.snapshot import Snapshot


@dataclass(frozen=True)
class Kind:
    model: type[BaseModel]
    short_names: tuple[str, ...]
    columns: tuple[Json, ...]
    additions: dict[
        str, Json
    ]  # merged into the schema at a dotted path; "" is the root, and [] a list's items
    subresources: Json = field(default_factory=dict)


def column(name: str, path: str, type_: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": type_, "jsonPath": path} | ({"priority": 1} if wide else {})


def condition(type_: str, part: str = "status") -> str:
    return f'.status.conditions[?(@.type=="{type_}")].{part}'


def immutable(name: str) -> Json:
    """A rule for the field's parent, since a rule on the field would miss its addition and removal."""
    same = f"has(self.{name}) ? has(oldSelf.{name}) && self.{name} == oldSelf.{name} : !has(oldSelf.{name})"
    return rule(same, f"{name} is immutable", name)


NAME_IS_DNS_LABEL = rule(
    "self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')",
    "metadata.name must be a DNS label: at most 63 lower-case letters, digits and hyphens, with no dots",
    "metadata",
)

REPLICAS_IN_ORDER = rule(
    "self.minReplicas <= self.maxReplicas", "minReplicas must not exceed maxReplicas", "minReplicas"
)
NOT_TOO_OFTEN = rule(
    # CEL knows no days, and the least part of one that can be written is over 10s. Another rule checks the form.
    "!self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h|d))+$') || self.matches('[1-9][0-9.]*d')"
    " || duration(self.replace('d', 'h')) >= duration('10s')",
    "checkpointEvery must be at least 10s",
)
ACTOR_OR_SOURCE = rule("has(self.actor) != has(self.source)", "give exactly one of actor and source")
PATH_STAYS_INSIDE = rule(
    "!self.path.matches('^/|(^|/)[.][.](/|$)|^([.]?/)*[.]?$')",
    "path must name a directory inside /var/lib/unpin/import/NAMESPACE, relative to that and without '..'",
    "path",
)

VALUE_OR_SOURCE = rule("!(has(self.value) && has(self.valueFrom))", "give either value or valueFrom")
ONE_SOURCE = rule(
    "has(self.secretKeyRef) != has(self.configMapKeyRef)",
    "give exactly one of secretKeyRef and configMapKeyRef",
)

AGE = column("Age", ".metadata.creationTimestamp", "date")
MESSAGE = column("Message", condition("Ready", "message"), wide=True)

KINDS = (
    Kind(
        WorkerPool,
        short_names=("wp", "pool", "pools"),
        columns=(
            column("Desired", ".status.desiredReplicas", "integer"),
            column("Workers", ".status.readyReplicas", "integer"),
            column("Free", ".status.freeSlots", "integer"),
            column("Waiting", ".status.waitingActors", "integer"),
            column("Ready", condition("Ready")),
            column("Reason", condition("Ready", "reason")),
            column("Draining", condition("Draining")),
            AGE,
            column("Image", ".spec.template.spec.containers[0].image", wide=True),
            MESSAGE,
        ),
        additions={
            "": {RULES: [NAME_IS_DNS_LABEL]},
            "spec.template": template_schema(),
            "spec.durability.checkpointEvery": {RULES: [NOT_TOO_OFTEN]},
            "spec.autoscaling": {RULES: [REPLICAS_IN_ORDER]},
        },
        subresources={
            "scale": {
                "specReplicasPath": ".spec.replicas",
                "statusReplicasPath": ".status.replicas",
                "labelSelectorPath": ".status.selector",
            }
        },
    ),
    Kind(
        PausedActor,
        short_names=("actor", "actors"),
        columns=(
            column("Pool", ".spec.pool"),
            column("Wanted", ".spec.state"),
            column("Phase", ".status.phase"),
            column("Ready", condition("Ready")),
            column("Reason", condition("Ready", "reason")),
            column("Node", ".status.node"),
            AGE,
            column("Worker", ".status.worker", wide=True),
            column("Address", ".status.address", wide=True),
            column("Snapshot", ".status.snapshot", wide=True),
            MESSAGE,
        ),
        additions={
            "": {RULES: [NAME_IS_DNS_LABEL]},
            "spec": {RULES: [immutable("pool"), immutable("fromSnapshot")]},
            "spec.env[]": {RULES: [VALUE_OR_SOURCE]},
            "spec.env[].valueFrom": {RULES: [ONE_SOURCE]},
        },
    ),
    Kind(
        Snapshot,
        short_names=("snap", "snaps"),
        columns=(
            column("Actor", ".spec.actor"),
            column("Bytes", ".status.sizeBytes", "integer"),
            column("Ready", condition("Ready")),
            column("Protected", condition("Protected")),
            column("Migrating", condition("Migrating")),
            AGE,
            column("Keeper", ".status.keeper", wide=True),
            column("Protection", condition("Protected", "message"), wide=True),
        ),
        additions={
            "spec": {RULES: [ACTOR_OR_SOURCE, *map(immutable, ("actor", "source", "parent", "filesOnly"))]},
            "spec.source": {RULES: [PATH_STAYS_INSIDE]},
        },
    ),
)
