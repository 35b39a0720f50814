"""`unpin agent`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from unpin.agent.limits import BESIDE_A_KUBELET, MIB, Limits
from unpin.api.names import HEALTH_PORT
from unpin.api.quantity import format_bytes, parse_bytes

_COUNT = click.IntRange(1, 64)


def size(text: str) -> int:
    return parse_bytes(text)


def bandwidth(text: str) -> int:
    if 0 < (rate := parse_bytes(text)) < MIB:
        raise ValueError(
            f"{text} bytes a second would time transfers out: give at least 1Mi, or 0 for no limit"
        )
    return rate


def _limit[F: Callable[..., Any]](name: str, kind: Any, help: str) -> Callable[[F], F]:
    field = name.replace("-", "_")
    default = getattr(Limits(), field)
    shown = format_bytes(default) if kind in (size, bandwidth) else default
    return click.option(
        f"--{name}",
        type=kind,
        default=None if field in BESIDE_A_KUBELET else shown,
        envvar=f"UNPIN_{field.upper()}",
        show_default=True,
        show_envvar=True,
        help=help,
    )


def _chosen(flags: dict[str, Any]) -> Limits:
    """Make the limits from the flags. Either flag of the watermark replaces both defaults that suit a kubelet."""
    given = {name: value for name, value in flags.items() if value is not None}
    return Limits(**(given if given.keys() & BESIDE_A_KUBELET.keys() else given | BESIDE_A_KUBELET))


@click.command()
@click.option("--node", envvar="NODE_NAME", required=True, show_envvar=True, help="This node's name.")
@click.option(
    "--root",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default="/var/lib/unpin",
    help="Where the node keeps its runs and copies.",
)
@_limit("default-storage-limit", size, "An actor's files, if its pool has no ephemeral-storage limit.")
@_limit("cache-bytes", size, "Deleted copies that are kept as bases for deltas.")
@_limit(
    "keep-free-percent",
    click.FloatRange(0, 100),
    "The high watermark, as a share of the disk.  [default: 17, or 10 with --keep-free-bytes]",
)
@_limit(
    "keep-free-bytes",
    size,
    "The high watermark, if this is less.  [default: none, or 10Gi with --keep-free-percent]",
)
@_limit("floor-bytes", size, "The free space that even a pause leaves.")
@_limit("concurrent-resumes", _COUNT, "Fetches for resumes.")
@_limit("concurrent-copies", _COUNT, "Fetches for drains and in the background.")
@_limit("concurrent-uploads", _COUNT, "Uploads to one object store.")
@_limit("concurrent-checkpoints", _COUNT, "Pauses and checkpoints.")
@_limit("drain-bandwidth", bandwidth, "Bytes a second for drains; 0 is no limit.")
@_limit("background-bandwidth", bandwidth, "Bytes a second in the background; 0 is no limit.")
@_limit("yield-bandwidth", bandwidth, "Bytes a second while more urgent bytes move; 0 is no limit.")
@_limit("scrub-rate", size, "Bytes a second that the scrub reads; 0 turns it off.")
@_limit("scrub-interval", click.FloatRange(1), "Seconds between two passes of the scrub.")
@_limit("lazy-restore-from", size, "An actor with this much memory runs before all of it is in; 0 is never.")
@_limit(
    "incremental-from",
    size,
    "An actor of this size is paused by writing what changed, and drained while it runs; 0 is never.",
)
def agent(node: str, root: Path, **limits: Any) -> None:
    """Run a node's agent. It belongs in the unpin-agent DaemonSet."""
    import asyncio
    import os

    from unpin.agent.main import run_in_pod
    from unpin.agent.service import Settings
    from unpin.objectstore import grants
    from unpin.sandbox.criu.engine import CriuEngine

    try:
        grants.parse(os.environ.get(grants.VARIABLE, ""))
    except ValueError as error:
        raise click.ClickException(str(error)) from error
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    if not host:
        raise click.ClickException("KUBERNETES_SERVICE_HOST is not set: the agent runs only in a pod")
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    api_url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()

    async def run() -> None:
        async with CriuEngine() as engine:
            await run_in_pod(Settings(node, root, boot, limits=_chosen(limits)), engine, api_url, HEALTH_PORT)

    asyncio.run(run())
