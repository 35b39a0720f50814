"""What the three custom resources share: metadata and conditions."""

from typing import Literal

from pydantic import AwareDatetime

from unpin.api.model import Model
from unpin.api.names import API_VERSION, GROUP


class Owner(Model):
    api_version: str = API_VERSION
    kind: str
    name: str
    uid: str
    controller: bool = False


class Metadata(Model):
    name: str
    namespace: str = ""
    uid: str
    resource_version: int
    generation: int = 0
    creation_timestamp: AwareDatetime
    deletion_timestamp: AwareDatetime | None = None
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Owner, ...] = ()

    @property
    def deleting(self) -> bool:
        return self.deletion_timestamp is not None

    def controller(self, kind: str) -> Owner | None:
        """Of one of unpin's kinds. Another operator may have a kind of the same name."""
        ours = (owner for owner in self.owner_references if owner.api_version.startswith(f"{GROUP}/"))
        return next((owner for owner in ours if owner.controller and owner.kind == kind), None)


class Condition(Model):
    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, as one CamelCase word for programs."""
    message: str = ""
    """What is awaited, and what a person can do."""
    observed_generation: int = 0
    """The generation of the object that this describes."""
    last_transition_time: AwareDatetime
    """When the status last changed."""

    @property
    def holds(self) -> bool:
        return self.status == "True"


class Status(Model):
    observed_generation: int = 0
    """The generation of the object that this status describes."""
    conditions: tuple[Condition, ...] = ()
    """The standard conditions."""

    def condition(self, type_: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type_), None)

    def holds(self, type_: str) -> bool:
        condition = self.condition(type_)
        return condition is not None and condition.holds

    def reason(self, type_: str) -> str:
        condition = self.condition(type_)
        return condition.reason if condition else ""

    def message(self, type_: str) -> str:
        condition = self.condition(type_)
        return condition.message if condition else ""
