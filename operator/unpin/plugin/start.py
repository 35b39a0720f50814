"""Starts `kubectl unpin`. A plain `exec` goes without click, which takes as long to load as the command to run."""

import os
import sys

from unpin.plugin.errors import exit_status_of
from unpin.plugin.kubectl import Kubectl

_CONNECTION_FLAGS = ("--context", "--kubeconfig", "--as")
_SWITCHES = {"-i": "i", "--stdin": "i", "-t": "t", "--tty": "t", "-it": "it", "-ti": "it"}


class PlainExec:
    """The arguments of an `exec`. Any that are unusual or wrong raise ValueError, and are left to click."""

    def __init__(self, arguments: list[str]) -> None:
        end = arguments.index("--")
        self.kubectl, self.namespace, self.command = Kubectl(), "", arguments[end + 1 :]
        words: list[str] = []
        switches, rest = "", iter(arguments[:end])
        for word in rest:
            flag, has_value, value = word.partition("=")
            if word in ("-n", "--namespace") or flag == "--namespace":
                self.namespace = value if has_value else next(rest, "-")
            elif flag in _CONNECTION_FLAGS and not any(
                each.startswith(f"{flag}=") for each in self.kubectl.flags
            ):
                self.kubectl.flags.append(f"{flag}={value if has_value else next(rest, '-')}")
            elif word in _SWITCHES and words:
                switches += _SWITCHES[word]
            else:
                words.append(word)
        verb, self.actor = words
        lacks_value = self.namespace == "-" or any(flag.endswith("=-") for flag in self.kubectl.flags)
        if (
            verb != "exec"
            or not self.command
            or not self.actor[:1].isalnum()
            or "/" in self.actor
            or lacks_value
        ):
            raise ValueError("this is no plain exec")
        self.stdin, self.tty = "i" in switches, "t" in switches

    def run(self) -> int:
        with self.kubectl.starting_proxy() as wait_for_proxy:
            from unpin.plugin.console import connect  # while the proxy starts

            console = connect(self.kubectl, self.namespace, wait_for_proxy)
            return console.execute(self.actor, self.command, self.stdin, self.tty, wake=False)


def main() -> int:
    try:
        plain = PlainExec(sys.argv[1:])
    except ValueError:
        from unpin.plugin.main import main

        return main()
    os._exit(exit_status_of(plain.run))  # nothing is left to flush, and Python's clearing up takes 10 ms
