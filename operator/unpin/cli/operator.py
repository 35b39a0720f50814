"""`unpin operator`."""

import socket
from pathlib import Path

import click

from unpin.api import names
from unpin.core.settings import Settings


@click.command()
@click.option("--health-port", default=names.HEALTH_PORT, help="The port of /healthz, or 0 for none.")
@click.option("--console-port", default=0, help="The port for kubectl unpin logs and exec, or 0 for none.")
@click.option("--metrics-port", default=0, help="The port of /metrics, or 0 for none.")
@click.option(
    "--identity", envvar="POD_NAME", default=socket.gethostname, help="This replica's name in the Lease."
)
@click.option(
    "--leaving-taint",
    multiple=True,
    default=Settings.leaving_taints,
    help="A taint key, or shell pattern, that says a node is leaving. Repeat it for more.",
)
@click.option(
    "--termination-taint",
    multiple=True,
    default=Settings.termination_taints,
    help="The same, for a node that will go whatever happens: its running actors move too.",
)
@click.option(
    "--worker-start-deadline",
    type=click.FloatRange(min=1),
    default=Settings.worker_start_deadline,
    help="Seconds for which a starting worker counts as supply. It is then replaced, once.",
)
@click.option(
    "--namespace-cap",
    envvar="UNPIN_NAMESPACE_CAP",
    type=click.IntRange(min=1),
    default=Settings.namespace_cap,
    show_envvar=True,
    help="Bytes of snapshots at which a namespace gets no new actors or Snapshots.",
)
@click.option(
    "--object-store-endpoint",
    envvar="UNPIN_OBJECT_STORE_ENDPOINTS",
    multiple=True,
    show_envvar=True,
    help="An endpoint that pools may use, besides the providers' own. Repeat it for more.",
)
@click.option(
    "--write-rate",
    envvar="UNPIN_WRITE_RATE",
    type=click.IntRange(min=10),
    default=200,
    show_envvar=True,
    help="The most writes a second to the API server. Resumes go first.",
)
@click.option(
    "--idle-program",
    type=click.Path(dir_okay=False, path_type=Path),
    default=names.IDLE_PROGRAM,
    help="The static program that workers run. unpin's image has it.",
)
def operator(
    health_port: int,
    console_port: int,
    metrics_port: int,
    identity: str,
    leaving_taint: tuple[str, ...],
    termination_taint: tuple[str, ...],
    worker_start_deadline: float,
    namespace_cap: int,
    object_store_endpoint: tuple[str, ...],
    write_rate: int,
    idle_program: Path,
) -> None:
    """Run the operator, in a cluster or against KUBECONFIG."""
    import asyncio

    from unpin.controller import replica
    from unpin.kube.errors import KubeError

    settings = Settings(
        leaving_taint, termination_taint, worker_start_deadline, namespace_cap, object_store_endpoint
    )
    try:
        asyncio.run(
            replica.run(identity, settings, idle_program, health_port, console_port, metrics_port, write_rate)
        )
    except KubeError as error:
        raise click.ClickException(str(error)) from error
