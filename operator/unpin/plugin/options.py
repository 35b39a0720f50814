"""Defines the shared options, such as kubectl's flags, which may stand before or after a command's name."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import click

from unpin.plugin.errors import Failure
from unpin.plugin.kubectl import Kubectl

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
type Completer = Callable[[click.Context, click.Parameter, str], list[str]]

_COMPLETION_SECONDS = 5
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass
class Connection:
    kubectl: Kubectl = field(default_factory=Kubectl)
    namespace: str = ""


def connection_of(context: click.Context) -> Connection:
    connection: Connection = context.meta.setdefault(__name__, Connection())
    return connection


def completer(*arguments: str, keep_kind: str = "") -> Completer:
    """Return a shell completion that offers the names that this kubectl command prints."""

    def complete(context: click.Context, _: click.Parameter, begun: str) -> list[str]:
        connection = connection_of(context)
        scope = f"--namespace={connection.namespace}"
        try:
            lines = connection.kubectl.run(*arguments, scope, "-o", "name", timeout=_COMPLETION_SECONDS)
        except Failure:
            return []
        found = (line.partition("/")[2] if arguments[0] == "get" else line for line in lines.splitlines())
        return [keep_kind + name for name in found if (keep_kind + name).startswith(begun)]

    return complete


def _remember(context: click.Context, option: click.Parameter, value: str | tuple[str, ...] | None) -> None:
    connection = connection_of(context)
    for each in [value] if isinstance(value, str) else value or ():
        if option.name == "namespace":
            connection.namespace = each
        else:
            connection.kubectl.flags.append(f"{option.opts[0]}={each}")


def connection_options() -> list[click.Parameter]:
    def option(*declarations: str, **more: Any) -> click.Option:
        return click.Option(declarations, expose_value=False, is_eager=True, callback=_remember, **more)

    return [
        option(
            "-n",
            "--namespace",
            help="The default is the context's.",
            shell_complete=completer("get", "namespaces"),
        ),
        option(
            "--context", help="The kubeconfig's context.", shell_complete=completer("config", "get-contexts")
        ),
        option("--kubeconfig", type=click.Path(), help="The kubeconfig file."),
        option("--as", "impersonate", help="A user to impersonate."),
        option("--as-group", multiple=True, hidden=True),
        *(option(f"--{name}", hidden=True) for name in ("cluster", "user", "server", "request-timeout")),
    ]


def _seconds(text: str) -> float:
    part = r"(\d+(?:\.\d+)?)(ms|s|m|h|d)"
    if text != "0" and not re.fullmatch(f"(?:{part})+", text):
        raise ValueError(f"{text!r} is not a duration such as 30s or 5m")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(part, text))


def timeout(default: str) -> Decorator:
    text = f"How long to wait; 0 is for ever.  [default: {default}]"
    return click.option("--timeout", type=_seconds, default=default, metavar="DURATION", help=text)


output = click.option(
    "-o",
    "--output",
    "as_json",
    type=click.Choice(["json"]),
    callback=lambda _context, _option, value: value == "json",
    help="Print JSON.",
)
