"""Declares the commands of `kubectl unpin`.

Each imports what it needs, so that `--help` and completion are quick.
"""

import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from unpin.plugin import options
from unpin.plugin.errors import Failure, exit_status_of
from unpin.plugin.output import warn

if TYPE_CHECKING:
    from unpin.plugin.cluster import Cluster
    from unpin.plugin.console import Console

PROGRAM = "kubectl unpin"

_actors = options.completer("get", "pausedactors.unpin.dev")
_nodes = options.completer("get", "nodes")
_workers = options.completer("get", "pods", "--selector=unpin.dev/role=worker", keep_kind="worker/")
_wait = click.option("--wait/--no-wait", default=True, help="Whether to wait for the outcome.")


def _targets(context: click.Context, parameter: click.Parameter, begun: str) -> list[str]:
    return [*_nodes(context, parameter, begun), *_workers(context, parameter, begun)]


def _without_kind(_context: click.Context, _parameter: click.Parameter, given: Any) -> Any:
    """Strip the kind from actors' names, so that the output of `kubectl get -o name` is accepted too."""

    def bare(name: str) -> str:
        kind, _, rest = name.partition("/")
        kind = kind.partition(".")[0].lower().removesuffix("s")
        if rest and kind in ("snapshot", "snap"):
            return f"snapshot/{rest}"
        return rest if rest and kind in ("pausedactor", "actor") else name

    return bare(given) if isinstance(given, str) else tuple(map(bare, given or ()))


def _actor_argument(name: str = "actor", **more: Any) -> options.Decorator:
    return click.argument(name, required=True, callback=_without_kind, shell_complete=_actors, **more)


class _Command(click.Command):
    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params += options.connection_options()


@click.group(params=options.connection_options(), context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="unpin", prog_name=PROGRAM)
def plugin() -> None:
    """See, pause, resume, fork and move unpin's actors."""


plugin.command_class = _Command


def _run(work: "Callable[[Cluster], Awaitable[int | None]]", all_namespaces: bool = False) -> int:
    """Connect to the cluster, run a command's work, and return its exit status."""
    import asyncio

    from unpin.kube.errors import KubeError
    from unpin.plugin.cluster import connect

    connection = options.connection_of(click.get_current_context())
    namespace = connection.namespace or connection.kubectl.default_namespace()

    async def run() -> int:
        async with connect(connection.kubectl, "" if all_namespaces else namespace) as cluster:
            return await work(cluster) or 0

    try:
        return asyncio.run(run())
    except KubeError as error:  # a name that fits in no path
        raise Failure(str(error)) from None


@contextmanager
def _console() -> Iterator["Console"]:
    """Connect to the console. The proxy starts first, so that all else is done meanwhile."""
    connection = options.connection_of(click.get_current_context())
    with connection.kubectl.starting_proxy() as wait_for_proxy:
        from unpin.plugin.console import connect

        yield connect(connection.kubectl, connection.namespace, wait_for_proxy)


@plugin.command()
@click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")
@options.output
def status(all_namespaces: bool, as_json: bool) -> int:
    """Show pools, nodes, actors, and what has only one copy."""
    from unpin.plugin.status import status

    return _run(lambda cluster: status(cluster, as_json), all_namespaces)


@plugin.command()
@_actor_argument("actors", nargs=-1)
@options.timeout("5m")
@_wait
@options.output
def pause(**given: Any) -> int:
    """Pause actors, and wait for their snapshots."""
    from unpin.plugin.actors import pause

    return _run(lambda cluster: pause(cluster, **given))


@plugin.command()
@_actor_argument("actors", nargs=-1)
@click.option(
    "--retry",
    is_flag=True,
    help="Release one that is Failed or Lost. A Lost one goes back to an older state.",
)
@click.option("--auto", is_flag=True, help="Set state Auto instead, so that a request resumes it.")
@options.timeout("5m")
@_wait
@options.output
def resume(**given: Any) -> int:
    """Resume actors, and wait until they are ready."""
    from unpin.plugin.actors import resume

    return _run(lambda cluster: resume(cluster, **given))


@plugin.command()
@_actor_argument("origin")
@click.argument("forks", nargs=-1, required=True)
@click.option(
    "--snapshot", "keep_as", metavar="NAME", help="Name the snapshot, and keep it after the forks have gone."
)
@click.option(
    "--state", type=click.Choice(["Running", "Paused", "Auto"]), default="Running", help="Of the forks."
)
@options.timeout("5m")
@options.output
def fork(**given: Any) -> int:
    """Start new actors from the state of another.

    ORIGIN is an actor, which is checkpointed and stays as it is, or snapshot/NAME.
    """
    from unpin.plugin.actors import fork

    return _run(lambda cluster: fork(cluster, **given))


@plugin.command()
@click.argument("target", shell_complete=_targets)
@click.option(
    "--dry-run", is_flag=True, help="Say whether it can go, what would move, and how long that would take."
)
@click.option(
    "--rate",
    type=click.IntRange(1, 10**6),
    metavar="MIB",
    default=100,
    show_default=True,
    help="The MiB/s that --dry-run assumes.",
)
@options.timeout("30m")
@options.output
def drain(target: str, dry_run: bool, rate: int, timeout: float, as_json: bool) -> int:
    """Move the actors off a node or a worker.

    TARGET is NODE or worker/NAME. A node is cordoned, and gives up its only copies and its workers too.
    """
    from unpin.plugin.drain import drain
    from unpin.plugin.forecast import forecast

    if dry_run:
        return _run(lambda cluster: forecast(cluster, target, rate, as_json))
    return _run(lambda cluster: drain(cluster, target, timeout, as_json))


@plugin.command()
@click.argument("target", shell_complete=_targets)
@options.timeout("5m")
@options.output
def undrain(**given: Any) -> int:
    """Let a node or a worker take actors again.

    A cordon that someone else has set stays.
    """
    from unpin.plugin.drain import undrain

    return _run(lambda cluster: undrain(cluster, **given))


@plugin.command()
@_actor_argument()
@options.output
def why(actor: str, as_json: bool) -> int:
    """Say what an actor waits for, and what to do."""
    from unpin.plugin.why import why

    return _run(lambda cluster: why(cluster, actor, as_json))


@plugin.command()
@_actor_argument()
@click.option("-f", "--follow", is_flag=True, help="Go on until the actor is paused or ends.")
@click.option(
    "--tail",
    type=click.IntRange(-1, 2**31),
    default=-1,
    metavar="LINES",
    help="Begin with only the last lines.",
)
def logs(**given: Any) -> int:
    """Print a running actor's output."""
    with _console() as console:
        return console.logs(**given)


@plugin.command("exec")
@_actor_argument()
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("-i", "--stdin", is_flag=True, help="Pass the input on.")
@click.option("-t", "--tty", is_flag=True, help="Give the command a terminal.")
@click.option("--wake", is_flag=True, help="Resume an actor in state Auto, and keep it awake meanwhile.")
def execute(**given: Any) -> int:
    """Run a command inside a running actor."""
    if given["wake"]:
        from unpin.plugin.copying import wake

        _run(lambda cluster: wake(cluster, given["actor"]))
    with _console() as console:
        return console.execute(**given)


@plugin.command("cp")
@click.argument("source", type=click.Path(readable=False))
@click.argument("target", type=click.Path(readable=False))
@options.timeout("5m")
def copy(**given: Any) -> int:
    """Copy a file or a directory into an actor, or out of one.

    One of SOURCE and TARGET is ACTOR:PATH. An actor in state Auto is resumed, and --timeout is for that alone.
    """
    from unpin.plugin.copying import copy

    return _run(lambda cluster: copy(cluster, **given))


@plugin.command()
@options.output
def doctor(as_json: bool) -> int:
    """Check the install, certificates, and CRIU on each node."""
    from unpin.plugin.doctor import doctor

    return _run(lambda cluster: doctor(cluster, as_json))


def main() -> int:
    return exit_status_of(_dispatch)


def _dispatch() -> int:
    try:
        return int(plugin.main(prog_name=PROGRAM, standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message())
        return 0
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else PROGRAM
        warn(f"error: {error.format_message()} See: {command} --help")
    except click.Abort:
        return 128 + signal.SIGINT
    return 1


def complete() -> None:
    """Print the shell's completions.

    kubectl calls this as kubectl_complete-unpin, with the words so far. The last may be empty.
    """
    from click.shell_completion import ShellComplete

    *words, begun = sys.argv[1:] or [""]
    offers = ShellComplete(plugin, {}, PROGRAM, "").get_completions(words, begun)
    for offer in offers:
        if offer.type == "plain":
            print(f"{offer.value}\t{offer.help}" if offer.help else offer.value)
    # A directive for the shell: 4 is "no file names".
    print(":0" if any(offer.type != "plain" for offer in offers) else ":4")
