"""A private etcd and kube-apiserver on loopback, for tests that need a real API and no nodes."""

import json
import secrets
import shutil
import ssl
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.ports import unused_port

START_SECONDS = 120


@contextmanager
def control_plane(directory: Path, *extra_api_flags: str) -> Iterator[Path]:
    """Yield an administrator's kubeconfig. State, logs and the file `etcd-url` go in `directory`.

    RBAC is on. No controller runs, so nothing schedules pods, collects garbage or empties a namespace.
    """
    directory = Path(directory).resolve()
    directory.mkdir(parents=True, exist_ok=True)
    client_port, peer_port, api_port = (unused_port() for _ in range(3))
    etcd_url, server = f"http://127.0.0.1:{client_port}", f"https://127.0.0.1:{api_port}"
    token = secrets.token_hex(16)
    (directory / "etcd-url").write_text(etcd_url)
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (directory / "service-account.key").write_bytes(_new_key())
    authority = directory / "apiserver.crt"  # the API server makes it, with its issuer appended

    etcd_flags = [
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        "--heartbeat-interval=20",
        "--election-timeout=200",
        f"--listen-client-urls={etcd_url}",
        f"--advertise-client-urls={etcd_url}",
        f"--listen-peer-urls=http://127.0.0.1:{peer_port}",
    ]
    api_flags = [
        f"--etcd-servers={etcd_url}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={api_port}",
        "--cert-dir=.",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--allow-privileged",
        "--endpoint-reconciler-type=none",
        "--disable-admission-plugins=ServiceAccount",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--service-account-key-file=service-account.key",
        "--service-account-signing-key-file=service-account.key",
        "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
        *extra_api_flags,
    ]
    with (
        _running("etcd", etcd_flags, directory) as etcd,
        _running("kube-apiserver", api_flags, directory) as apiserver,
    ):
        deadline = time.monotonic() + START_SECONDS
        while not _is_ready(server, authority, token):
            for name, process in {"etcd": etcd, "kube-apiserver": apiserver}.items():
                if process.poll() is not None:
                    raise RuntimeError(f"{name} exited:\n{(directory / f'{name}.log').read_text()[-2000:]}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"the API server is not ready; its log is in {directory}")
            time.sleep(0.1)
        kubeconfig = directory / "kubeconfig"
        kubeconfig.write_text(_kubeconfig(server, authority, token))
        yield kubeconfig


def _new_key() -> bytes:
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


@contextmanager
def _running(program: str, flags: list[str], directory: Path) -> Iterator[subprocess.Popen[bytes]]:
    path = shutil.which(program)
    if path is None:
        raise FileNotFoundError(f'{program} is not on PATH: use `make test`, or eval "$(hack/setup env)"')
    with (directory / f"{program}.log").open("wb") as log:
        process = subprocess.Popen(
            [path, *flags], cwd=directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:
        yield process
    finally:
        process.kill()  # a graceful stop waits for every open watch
        process.wait()


def _is_ready(server: str, authority: Path, token: str) -> bool:
    try:
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=authority)),
        )
        opener.addheaders = [("Authorization", f"Bearer {token}")]
        for path in ("/readyz", "/api/v1/namespaces/default"):
            opener.open(server + path, timeout=5).close()
    except OSError:
        return False
    return True


def _kubeconfig(server: str, authority: Path, token: str) -> str:
    cluster = {"server": server, "certificate-authority": str(authority)}
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
        },
        indent=2,
    )
