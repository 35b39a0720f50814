"""`unpin recover`, and the helper that it runs in the agents' pods."""

from pathlib import Path
from typing import BinaryIO

import click


@click.command()
@click.option(
    "--key",
    "backup",
    type=click.File("rb"),
    help="The backed-up install key, unless the cluster still has it.",
)
@click.option("--namespace", "-n", default="", help="Recover the actors of this namespace only.")
@click.option("--context", help="The kubeconfig's context.")
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
@click.option("--partial", is_flag=True, help="Go ahead although a disk or an object store cannot be read.")
@click.option("--replace-key", is_flag=True, help="Go ahead although the present key has signed snapshots.")
@click.option(
    "--object-store-endpoint",
    "endpoints",
    multiple=True,
    help="An allowed endpoint, besides those written out in the operator's Deployment.",
)
def recover(
    backup: BinaryIO | None,
    namespace: str,
    context: str | None,
    dry_run: bool,
    partial: bool,
    replace_key: bool,
    endpoints: tuple[str, ...],
) -> None:
    """Rebuild paused actors from the nodes' disks and the pools' object stores.

    Install unpin and apply the pools and their Secrets first, but not the actors. An actor that exists is
    changed only if it waits with the reason RecoveryNeeded, so this can be repeated.
    """
    import asyncio
    from contextlib import AsyncExitStack

    from unpin.kube.client import Kube
    from unpin.kube.errors import KubeError
    from unpin.recovery import install_key, run
    from unpin.recovery.cluster import RecoveryError
    from unpin.recovery.search import through_kubectl

    async def main() -> bool:
        key = install_key.parse(backup.read(1024)) if backup else None
        options = run.Options(key, namespace, endpoints, dry_run, partial, replace_key)
        async with AsyncExitStack() as stack:
            stack.push_async_callback((kube := await Kube.connect(context, like_kubectl=True)).close)
            return await run.recover(kube, through_kubectl(context), options, click.echo)

    try:
        if not asyncio.run(main()):
            raise click.ClickException("the recovery is incomplete; mend the causes above, and run it again")
    except (KubeError, RecoveryError) as error:
        raise click.ClickException(str(error)) from error


@click.command(hidden=True)
@click.option("--root", type=click.Path(path_type=Path), default="/var/lib/unpin")
@click.option("--stored-for", metavar="NAMESPACE", help="List the object store that stdin describes instead.")
def list_manifests(root: Path, stored_for: str | None) -> None:
    """Print the signed headers of this node's copies, as JSON."""
    import asyncio
    import sys

    import msgspec

    from unpin.api.object_store import StoreAccess
    from unpin.objectstore.errors import ObjectStoreError
    from unpin.recovery import listing

    try:
        if stored_for:
            found = asyncio.run(
                listing.in_store(StoreAccess.model_validate_json(sys.stdin.read()), stored_for)
            )
        else:
            found = listing.on_disk(root)
    except (ObjectStoreError, OSError) as error:
        raise click.ClickException(str(error)) from error
    click.echo(msgspec.json.encode(found))
