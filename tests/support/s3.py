"""A private MinIO server with one bucket. `hack/setup s3` installs it."""

import hashlib
import hmac
import http.client
import secrets
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from obstore.store import S3Store

from tests.support.ports import unused_port
from unpin.api.object_store import ObjectStore, SecretRef, StoreAccess
from unpin.objectstore.access import resolve

START_SECONDS = 60
BUCKET = "snapshots"


@dataclass(frozen=True)
class S3Server:
    endpoint: str
    key_id: str
    key: str
    bucket: str = BUCKET

    def secret(self, endpoint: str | None = None) -> dict[str, str]:
        """A tenant's Secret. Another endpoint is for a proxy in front of the server."""
        return {
            "AWS_ENDPOINT_URL": endpoint or self.endpoint,
            "AWS_ACCESS_KEY_ID": self.key_id,
            "AWS_SECRET_ACCESS_KEY": self.key,
        }

    def access(self, prefix: str = "", endpoint: str | None = None, **settings: str) -> StoreAccess:
        ref = ObjectStore(url=f"s3://{self.bucket}/{prefix}", secret_ref=SecretRef(name="s3"))
        secret = {key: value.encode() for key, value in (self.secret(endpoint) | settings).items()}
        return resolve(ref, secret, [endpoint or self.endpoint])

    def client(self, prefix: str | None = None) -> S3Store:
        return S3Store(
            self.bucket,
            prefix=prefix,
            endpoint=self.endpoint,
            region="us-east-1",
            access_key_id=self.key_id,
            secret_access_key=self.key,
            client_options={"allow_http": True},
        )

    def objects(self, prefix: str | None = None) -> dict[str, int]:
        """Each object's size, by its key under the prefix."""
        return {each["path"]: each["size"] for each in self.client(prefix).list().collect()}

    def request(self, method: str, query: str = "", body: bytes = b"", **headers: str) -> str:
        """A signed request about the bucket, for what obstore cannot ask. `_` in a header's name is `-`."""
        now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body).hexdigest()
        host, scope = self.endpoint.removeprefix("http://"), f"{now[:8]}/us-east-1/s3/aws4_request"
        headers |= {"host": host, "x_amz_date": now, "x_amz_content_sha256": digest}
        headers = dict(sorted((name.replace("_", "-"), value) for name, value in headers.items()))
        names, lines = ";".join(headers), [f"{name}:{value}" for name, value in headers.items()]
        canonical = "\n".join([method, f"/{self.bucket}", query, *lines, "", names, digest])
        summary = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
        signature = f"AWS4{self.key}".encode()
        for part in (*scope.split("/"), summary):
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self.key_id}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
        )
        with closing(http.client.HTTPConnection(host, timeout=20)) as connection:
            connection.request(method, f"/{self.bucket}?{query}", body, headers)
            response = connection.getresponse()
            answer = response.read().decode()
        assert response.status == 200, answer
        return answer


@contextmanager
def s3_server(
    directory: Path,
    host: str = "127.0.0.1",
    port: int = 0,
    launcher: Sequence[str] = (),
    settings: Mapping[str, str] | None = None,
) -> Iterator[S3Server]:
    """Serve on one address, in the network that `launcher` enters. Data and the log go in `directory`."""
    if not (program := shutil.which("minio")):
        raise RuntimeError('minio is not on PATH: run hack/setup s3, then eval "$(hack/setup env)"')
    directory = Path(directory).resolve()
    (directory / "data" / BUCKET).mkdir(parents=True, exist_ok=True)
    port = port or unused_port()
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    server = S3Server(f"http://{address}", secrets.token_hex(8), secrets.token_hex(16))
    environment = {
        "HOME": str(directory),
        "MINIO_ROOT_USER": server.key_id,
        "MINIO_ROOT_PASSWORD": server.key,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_CI_CD": "on",  # allows a directory on the root disk, and reserves less memory
        **(settings or {}),
    }
    log = directory / "minio.log"
    with log.open("w") as output:
        command = [*launcher, program, "server", "--quiet", "--address", address, "data"]
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _is_ready(host, port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"minio did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.05)
        yield server
    finally:
        process.kill()
        process.wait()


def _is_ready(host: str, port: int) -> bool:
    try:
        with closing(http.client.HTTPConnection(host, port, timeout=5)) as connection:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
    except OSError:
        return False
