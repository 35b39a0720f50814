"""The parts of a Kubernetes container that the agent acts on."""

import os
from contextlib import suppress
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from unpin.api.agent import StartRun
from unpin.api.model import Model
from unpin.api.quantity import parse_bytes

NODE_MEMORY_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

type Port = Annotated[int, Field(ge=1, le=65535)]
type Bytes = Annotated[int, BeforeValidator(parse_bytes)]


class ContainerPort(Model):
    container_port: Port
    name: str = ""
    protocol: str = "TCP"


class Header(Model):
    name: Annotated[str, Field(pattern=r"^[-\w]+$")]
    value: Annotated[str, Field(pattern=r"^[^\r\n\x00]*$")]


# These have no `host`: a probe goes only to the actor.
class TcpSocket(Model):
    port: Port | str


class HttpGet(TcpSocket):
    path: str = "/"
    scheme: Literal["HTTP", "HTTPS"] = "HTTP"
    http_headers: tuple[Header, ...] = ()


class Exec(Model):
    command: Annotated[tuple[str, ...], Field(min_length=1)]


class Probe(Model):
    http_get: HttpGet | None = None
    tcp_socket: TcpSocket | None = None
    exec: Exec | None = None
    initial_delay_seconds: float = 0
    period_seconds: Annotated[float, Field(gt=0)] = 10
    timeout_seconds: Annotated[float, Field(gt=0)] = 1
    success_threshold: Annotated[int, Field(gt=0)] = 1
    failure_threshold: Annotated[int, Field(gt=0)] = 3

    @model_validator(mode="before")
    @classmethod
    def _zero_means_default(cls, fields: object) -> object:
        return {k: v for k, v in fields.items() if v != 0} if isinstance(fields, dict) else fields

    @property
    def action(self) -> HttpGet | TcpSocket | Exec:
        if action := self.http_get or self.tcp_socket or self.exec:
            return action
        raise ValueError("a probe needs one of httpGet, tcpSocket and exec")


class ResourceLimits(Model):
    """The limits of one actor. As for the kubelet, 0 is the same as no entry."""

    memory: Bytes = 0
    ephemeral_storage: Bytes = Field(0, alias="ephemeral-storage")


class Resources(Model):
    limits: ResourceLimits = ResourceLimits.model_validate({})


class Container(Model):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    ports: tuple[ContainerPort, ...] = ()
    resources: Resources = Resources()
    startup_probe: Probe | None = None
    readiness_probe: Probe | None = None
    liveness_probe: Probe | None = None

    @model_validator(mode="after")
    def _probes_can_run(self) -> Self:
        for probe in (self.startup_probe, self.readiness_probe, self.liveness_probe):
            if probe and isinstance(action := probe.action, TcpSocket):
                self.port_number(action.port)
        return self

    @property
    def tcp_ports(self) -> tuple[int, ...]:
        return tuple(port.container_port for port in self.ports if port.protocol == "TCP")

    @property
    def first_port(self) -> int | None:
        return next(iter(self.tcp_ports), None)

    def port_number(self, port: int | str) -> int:
        if isinstance(port, int):
            return port
        for declared in self.ports:
            if declared.name == port:
                return declared.container_port
        raise ValueError(f"a probe names the port {port!r}, which the container does not declare")


def most_bytes_of(command: StartRun | None, default_storage_limit: int) -> int:
    """Return the most memory and files that a run can have. With no memory limit, the node's is the bound."""
    limits = Resources().limits
    with suppress(ValidationError):
        limits = Container.model_validate(command.container).resources.limits if command else limits
    memory = min(limits.memory or NODE_MEMORY_BYTES, NODE_MEMORY_BYTES)
    return memory + (limits.ephemeral_storage or default_storage_limit)
