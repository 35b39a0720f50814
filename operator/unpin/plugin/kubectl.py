"""Runs kubectl, which does the logging in, so that every kubeconfig works just as it does there.

It imports little at first: the sooner the proxy starts, the sooner an `exec` ends.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

from unpin.plugin.errors import Failure

_POD_NAMESPACE = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
# The proxy ends with the shell's input, and so with the plugin, even if that is killed.
_WHILE_INPUT_IS_OPEN = (
    """kubectl "$@" </dev/null & trap '' INT HUP TERM QUIT; exec >&-; read -r _; kill -9 $!"""
)


def _text_of(path: str) -> str:
    with open(path, errors="replace") as file:
        return file.read().strip()


def _remove(directory: str) -> None:
    for name in os.listdir(directory):
        os.unlink(f"{directory}/{name}")
    os.rmdir(directory)


class Kubectl:
    def __init__(self, flags: list[str] | None = None) -> None:
        self.flags = flags or []

    def run(self, *arguments: str, timeout: float | None = None) -> str:
        import subprocess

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
            and os.path.exists(_POD_NAMESPACE)
            and not self.run("config", "get-contexts", "-o", "name")
        ):
            return _text_of(_POD_NAMESPACE)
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
            import subprocess

            command = ["kubectl", *self.flags, "get", "--raw=/version", "--request-timeout=20s"]
            if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
                raise SystemExit(1)  # kubectl has said why

    @contextmanager
    def proxy(self) -> Iterator[str]:
        """Run `kubectl proxy`, and yield its socket."""
        with self.starting_proxy() as wait:
            yield wait()

    @contextmanager
    def starting_proxy(self) -> Iterator[Callable[[], str]]:
        """Start `kubectl proxy`, and yield a function that waits for it and returns its socket.

        The socket is in a directory that only the user can enter. The proxy logs in at its first request.
        """
        directory = f"{os.environ.get('TMPDIR') or '/tmp'}/unpin-{os.urandom(6).hex()}"
        socket, log = f"{directory}/api", f"{directory}/log"
        arguments = [*self.flags, "proxy", f"--unix-socket={socket}", "--append-server-path"]
        with ExitStack() as stack:
            (its_input, held_open), (output, its_output) = os.pipe(), os.pipe()
            stack.callback(os.close, output)
            streams = [
                (os.POSIX_SPAWN_DUP2, its_input, 0),
                (os.POSIX_SPAWN_DUP2, its_output, 1),
                (os.POSIX_SPAWN_OPEN, 2, log, os.O_WRONLY | os.O_CREAT, 0o600),
            ]
            try:
                os.mkdir(directory, 0o700)
                stack.callback(_remove, directory)
                command = ["sh", "-c", _WHILE_INPUT_IS_OPEN, "sh", *arguments]
                stack.callback(
                    os.waitpid, os.posix_spawnp("sh", command, os.environ, file_actions=streams), 0
                )
            except OSError as error:
                raise Failure(f"cannot start kubectl proxy: {error}") from None
            finally:
                stack.callback(os.close, held_open)
                os.close(its_input)
                os.close(its_output)

            def wait() -> str:
                if not os.read(output, 4096):
                    raise Failure(_text_of(log).rpartition("\n")[2].removeprefix("error: "))
                return socket

            yield wait
