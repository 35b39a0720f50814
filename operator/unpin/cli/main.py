"""The `unpin` command. Each subcommand imports what it needs, so that `--help` is quick."""

import click

from unpin import logs
from unpin.cli.agent import agent
from unpin.cli.crds import crds
from unpin.cli.gateway import gateway
from unpin.cli.operator import operator
from unpin.cli.recover import list_manifests, recover
from unpin.cli.uninstall import uninstall


@click.group(
    commands=[agent, crds, gateway, list_manifests, operator, recover, uninstall],
    context_settings={"show_default": True},
)
@click.version_option(package_name="unpin")
@click.option(
    "--log-level", type=click.Choice(["debug", "info", "warning"]), default="info", envvar="UNPIN_LOG_LEVEL"
)
def main(log_level: str) -> None:
    """Resume any paused actor on any free worker."""
    logs.configure(log_level)
