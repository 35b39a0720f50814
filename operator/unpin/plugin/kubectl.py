"""Runs kubectl, which does the logging in, so that every kubeconfig works just as it does there."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from unpin.plugin.errors import Failure

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# The proxy ends with the shell's input, and so with the plugin, even if that is killed.
_WHILE_INPUT_IS_OPEN = (
    """kubectl "$@" </dev/null & trap '' INT HUP TERM QUIT; exec >&-; read -r _; kill -9 $!"""
)


@dataclass
class Kubectl:
    flags: list[str] = field(default_factory=list)

    def run(self, *arguments: str, timeout: float | None = None) -> str:
        try:
            done = subprocess.run(
                ["kubectl", *self.flags, *arguments],
                capture_output=True,
                stdin=subprocess.DEVNULL,
                text=True,
                timeout=timeout,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Failure(f"cannot run kubectl: {error}") from None
        if done.returncode:
            raise Failure(done.stderr.strip().rpartition("\n")[2].removeprefix("error: "))
        return done.stdout

    @cached_property
    def _context(self) -> tuple[str, str]:
        """The context's namespace, and the credential plugin of its user."""
        plugin = "{.users[0].user.exec.command}{.users[0].user.auth-provider.name}"
        path = "jsonpath={.contexts[0].context.namespace}/" + plugin
        namespace, _, plugin = self.run("config", "view", "--minify", "-o", path).partition("/")
        return namespace, plugin

    def _may_ask_questions(self) -> bool:
        if any(flag.startswith("--user=") for flag in self.flags):  # that is not the context's user
            return True
        with suppress(Failure):  # the flags may name a server without any context
            return bool(self._context[1])
        return False

    def default_namespace(self) -> str:
        """Return the context's namespace or, in a pod with no kubeconfig, the pod's."""
        if (
            not self.flags
            and _POD_NAMESPACE.exists()
            and not self.run("config", "get-contexts", "-o", "name")
        ):
            return _POD_NAMESPACE.read_text().strip()
        try:
            return self._context[0] or "default"
        except Failure as failure:
            if "current-context must exist" not in str(failure):
                raise
            raise Failure(
                "no cluster is chosen: check KUBECONFIG or --kubeconfig, or give --context"
            ) from None

    def log_in(self) -> None:
        """Log in on the user's terminal, where a credential plugin can ask its questions and cache the answers."""
        if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() and self._may_ask_questions():
            command = ["kubectl", *self.flags, "get", "--raw=/version", "--request-timeout=20s"]
            if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
                raise SystemExit(1)  # kubectl has said why

    @contextmanager
    def proxy(self) -> Iterator[Path]:
        """Run `kubectl proxy`, and yield its socket."""
        with self.starting_proxy() as wait:
            yield wait()

    @contextmanager
    def starting_proxy(self) -> Iterator[Callable[[], Path]]:
        """Start `kubectl proxy`, and yield a function that waits for it and returns its socket.

        The socket is in a directory that only the user can enter. The proxy logs in at its first request.
        """
        with TemporaryDirectory(prefix="unpin-") as directory:
            socket, log = Path(directory, "api"), Path(directory, "log")
            arguments = [*self.flags, "proxy", f"--unix-socket={socket}", "--append-server-path"]
            with (
                log.open("w") as errors,
                subprocess.Popen(
                    ["sh", "-c", _WHILE_INPUT_IS_OPEN, "sh", *arguments],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                ) as shell,
            ):

                def wait() -> Path:
                    if not (shell.stdout and shell.stdout.readline()):
                        raise Failure(log.read_text().strip().rpartition("\n")[2].removeprefix("error: "))
                    return socket

                yield wait
