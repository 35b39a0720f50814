"""`unpin agent`."""

from pathlib import Path

import click

from unpin.api.names import HEALTH_PORT


@click.command()
@click.option("--node", envvar="NODE_NAME", required=True, show_envvar=True, help="This node's name.")
@click.option(
    "--root",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default="/var/lib/unpin",
    help="Where the node keeps its runs and copies.",
)
def agent(node: str, root: Path) -> None:
    """Run a node's agent. It belongs in the unpin-agent DaemonSet."""
    import asyncio
    import os

    from unpin.agent.main import run_in_pod
    from unpin.agent.service import Settings
    from unpin.sandbox.criu_engine import CriuEngine

    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    if not host:
        raise click.ClickException("KUBERNETES_SERVICE_HOST is not set: the agent runs only in a pod")
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    api_url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()

    async def run() -> None:
        async with CriuEngine() as engine:
            await run_in_pod(Settings(node, root, boot), engine, api_url, HEALTH_PORT)

    asyncio.run(run())
