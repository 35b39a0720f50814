"""What one would use in place of unpin. Each ends by syncing every file and directory, as unpin does."""

import os
import shlex
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import obstore

from tests.support.agents import HOST
from tests.support.ports import unused_port


@contextmanager
def _pipe(script, **ends):
    with subprocess.Popen(["bash", "-euo", "pipefail", "-c", script], pipesize=1 << 20, **ends) as process:
        yield process
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, script)


def shell(script):
    with _pipe(script):
        pass


def _quoted(*paths):
    return [shlex.quote(str(path)) for path in paths]


def _sync(target):
    """Eight at a time, as unpin does."""
    return f"find {target} '(' -type f -o -type d ')' -print0 | xargs -0 -P 8 -n 11 sync"


class Ssh:
    """A connection that is already open, with the fastest cipher, so no baseline pays for a login."""

    def __init__(self, config):
        self._ssh = shlex.join(["ssh", "-F", str(config)])

    def rsync(self, image, target, *options):
        image, target, ssh = _quoted(image, target, self._ssh)
        # By default rsync takes two files of one size for equal if they were written in the same second.
        command = f"rsync -aSz --zc=zstd --modify-window=-1 -e {ssh} {shlex.join(options)}"
        shell(f"{command} source:{image}/ {target}; {_sync(target)}")

    def tar(self, image, target, zstd_options):
        image, target = _quoted(image, target)
        remote = shlex.quote(_pack(image, zstd_options))
        shell(f"{self._ssh} source {remote} | {_unpack(target)}; {_sync(target)}")


def through_s3(bucket, image, target, zstd_options):
    """Both ways are streamed, and the upload is in parallel parts."""
    image, target = _quoted(image, target)
    with _pipe(_pack(image, zstd_options), stdout=subprocess.PIPE) as packing:
        obstore.put(bucket, "snapshot", iter(lambda: packing.stdout.read(1 << 20), b""))
    with _pipe(f"{_unpack(target)}; {_sync(target)}", stdin=subprocess.PIPE) as unpacking:
        for piece in obstore.get(bucket, "snapshot").stream(1 << 20):
            unpacking.stdin.write(piece)


def _pack(image, zstd_options):
    return f"tar -b 256 -cC {image} . | zstd -q {zstd_options}"


def _unpack(target):
    return f"(mkdir {target}; zstd -qd | tar -b 256 -xBC {target})"


@contextmanager
def ssh_server(directory):
    """A real sshd on loopback, with throw-away keys.

    Namespaces give it a user of its own, so it needs no account on the machine and reads no one's home.
    """
    directory.mkdir(0o700)
    port, tools = unused_port(), Path(os.environ["UNPIN_CACHE"], "baselines/bin")
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / name], check=True)
    files = {
        "passwd": f"bench:*:1000:1000::{directory}:/bin/sh",
        "known_hosts": f"[{HOST}]:{port} {(directory / 'host.pub').read_text()}",
        "sshd_config": f"""
            ListenAddress {HOST}:{port}
            HostKey "{directory}/host"
            AuthorizedKeysFile "{directory}/user.pub"
            AuthenticationMethods publickey
            StrictModes no
            PidFile none
            LogLevel ERROR
            SetEnv "PATH={os.environ["PATH"]}"
        """,
        "config": f"""
            HostName {HOST}
            Port {port}
            User bench
            BatchMode yes
            ConnectionAttempts 10
            IdentitiesOnly yes
            IdentityAgent none
            IdentityFile "{directory}/user"
            UserKnownHostsFile "{directory}/known_hosts"
            Ciphers aes128-gcm@openssh.com
            ControlPath "{directory}/open"
        """,
    }
    for name, text in files.items():
        (directory / name).write_text(text + "\n")
    script = """
        mount --bind passwd /etc/passwd
        exec unshare --map-user=1000 --map-group=1000 "$1" -De -f "$PWD/sshd_config"
    """
    with ExitStack() as stack:
        started = []
        for command in (
            ["unshare", "--mount", "sh", "-ec", script, "-", tools / "sshd"],
            ["ssh", "-F", "config", "-MN", "source"],
        ):
            started.append(stack.enter_context(subprocess.Popen(command, cwd=directory)))
            stack.callback(started[-1].terminate)
        while not (directory / "open").exists():
            if any(process.poll() is not None for process in started):
                raise RuntimeError("sshd or ssh did not start")
            time.sleep(0.05)
        yield Ssh(directory / "config")
