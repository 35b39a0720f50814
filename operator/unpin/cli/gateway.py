"""`unpin gateway`."""

from typing import Any

import click

from unpin.api.names import HEALTH_PORT
from unpin.gateway.settings import Settings

PORT = click.IntRange(1, 65535)
COUNT = click.IntRange(min=1)


@click.command()
@click.option("--port", type=PORT, default=8000, help="The port for requests.")
@click.option(
    "--health-port", type=PORT, default=HEALTH_PORT, help="The port of /healthz, /readyz and /metrics."
)
@click.option(
    "--hold-timeout",
    type=click.FloatRange(min=1),
    default=Settings.hold_timeout,
    help="Seconds for which a request waits for its actor.",
)
@click.option(
    "--max-held-per-actor",
    type=COUNT,
    default=Settings.max_held_per_actor,
    help="The most requests that wait for one actor in this replica.",
)
@click.option(
    "--max-held-per-namespace",
    type=COUNT,
    default=Settings.max_held_per_namespace,
    help="The same, for the actors of one namespace.",
)
@click.option("--max-held", type=COUNT, default=Settings.max_held, help="The same, for all actors together.")
@click.option(
    "--max-connections",
    type=COUNT,
    default=Settings.max_connections,
    help="The most connections from callers, and the most HTTP/2 streams.",
)
@click.option(
    "--max-token-failures",
    type=COUNT,
    default=Settings.max_token_failures,
    help="The most wrong tokens that one caller may show for one actor in a minute.",
)
@click.option(
    "--shutdown-delay",
    type=click.FloatRange(min=0),
    default=Settings.shutdown_delay,
    help="After SIGTERM, connections are accepted until none has come for this many seconds, or for 30.",
)
def gateway(port: int, health_port: int, **limits: Any) -> None:
    """Run a replica of the gateway. It belongs in the unpin-gateway Deployment."""
    import asyncio

    from unpin.gateway.main import run
    from unpin.kube.errors import KubeError

    try:
        asyncio.run(run(Settings(**limits), port, health_port))
    except (KubeError, OSError) as error:
        raise click.ClickException(str(error)) from error
