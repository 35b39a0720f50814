"""python -m tests.soak, with kubectl pointing at the test cluster. `make soak` sees to that."""

import json
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import click

from tests.e2e.harness import kube
from tests.e2e.harness.cluster import Cluster, control
from tests.soak.journal import Journal
from tests.soak.soak import Options, Soak
from tests.soak.store import Store
from tests.soak.world import World

POSITIVE = click.FloatRange(0, min_open=True)


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1, help="Chooses the faults and the load.")
@click.option("--minutes", default=30.0, type=POSITIVE, help="Go on for at least this long.")
@click.option("--faults", default=340, type=click.IntRange(0), help="And for at least this many faults.")
@click.option(
    "--bound", type=POSITIVE, help="Minutes after which no fault begins.  [default: 1.5 x minutes + 2]"
)
@click.option("--storm", default=300.0, type=POSITIVE, help="Seconds of faults between two calms.")
@click.option(
    "--patience", default=180.0, type=POSITIVE, help="Seconds for coming to rest, and for deletion."
)
@click.option("--pace", default=1.0, type=POSITIVE, help="Divides the gaps between faults.")
@click.option("--keep-going", is_flag=True, help="After a violation, replace the actor and go on.")
@click.option("--output", type=click.Path(file_okay=False, path_type=Path), help="[default: soak-runs/TIME]")
def main(bound, output, **given):
    """Run real actors under faults. The exit status is 1 after a violation, and 130 after an interruption."""
    output = output or kube.ROOT / "soak-runs" / time.strftime("%Y%m%d-%H%M%S")
    options = Options(bound=bound or given["minutes"] * 1.5 + 2, output=output, **given)
    if options.bound < options.minutes:
        raise click.UsageError("--bound is less than --minutes")
    if (output / "journal.jsonl").exists():
        raise click.UsageError(f"{output} holds an earlier run")
    output.mkdir(parents=True, exist_ok=True)

    with (
        tempfile.TemporaryDirectory() as private,
        (output / "proxy.log").open("w") as log,
        kube.connect(Path(private), log) as api,
    ):
        cluster = Cluster(api, control("nodes").split())
        if not {node.name for node in api.list("nodes")} >= set(cluster.nodes):
            raise click.UsageError("kubectl must point at the test cluster: use `make soak`")
        cluster.wait_until_whole()
        interrupted = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # The main thread may hold the event's lock.
            signal.signal(number, lambda *_: threading.Thread(target=interrupted.set).start())
        # It stays open for the watches, which end with the process.
        journal = Journal((output / "journal.jsonl").open("w"))
        with (
            Store(Path(private, "s3")) as store,
            cluster.allowing_store(store.server.endpoint),
            cluster.small_disks(),
        ):
            summary = Soak(World(cluster, store, journal, options.seed), options, interrupted).run()

    text = json.dumps(summary, indent=2)
    (output / "summary.json").write_text(f"{text}\n")
    print(text)
    sys.exit(1 if summary["violations"] else 130 if summary["interrupted"] else 0)


main()
