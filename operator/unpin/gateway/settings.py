"""Defines the gateway's limits. Each is for one replica, and times are in seconds."""

from dataclasses import dataclass

from unpin.api.gateway import CLOSE_STREAMS_AFTER


@dataclass(frozen=True)
class Settings:
    hold_timeout: float = 120.0
    max_held_per_actor: int = 256
    max_held_per_namespace: int = 2048  # so that one tenant's outage leaves room for the others
    max_held: int = 4096
    max_connections: int = 16384
    max_token_failures: int = 10  # in a minute, of one caller at one actor
    shutdown_delay: float = 5.0  # with no new connection, before a replica that is stopping takes no more
    close_streams_after: float = CLOSE_STREAMS_AFTER
    new_pod_timeout: float = 10.0  # a pod can call before its kubelet has published its address
    idle_connection_timeout: float = 900.0
