import datetime
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.unit.store.trees import KEY
from unpin.store import Store
from unpin.transfer import SERVER_NAME, TransferServer, fetch


class Identity:
    """A self-signed certificate that trusts only itself."""

    def __init__(self, directory):
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name.from_rfc4514_string(f"CN={directory.name}")
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), critical=False)
            .sign(key, hashes.SHA256())
        )
        pem, self.path = serialization.Encoding.PEM, directory / "identity.pem"
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        self.path.write_bytes(certificate.public_bytes(pem) + private)
        self.server = self.context(ssl.PROTOCOL_TLS_SERVER)
        self.client = self.context(ssl.PROTOCOL_TLS_CLIENT)

    def context(self, protocol):
        context = ssl.SSLContext(protocol)
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_cert_chain(self.path)
        context.load_verify_locations(self.path)
        return context


class Node:
    def __init__(self, root, identity, keys):
        self.root, self.identity = root, identity
        self.store = Store(root, keys)
        self.damaged = []
        self.sizes = []  # of what crossed the wire
        self.on_traffic = lambda: None
        self.server = TransferServer(
            self.store, identity.server, on_damaged=self.damaged.append, throttle=self._count
        )
        self.address = f"127.0.0.1:{self.server.start('127.0.0.1', 0)}"

    def _count(self, size):
        self.sizes.append(size)
        self.on_traffic()

    @property
    def served(self):
        return sum(self.sizes)

    async def fetch(self, copy, *sources, tls=None, **options):
        addresses = [getattr(source, "address", source) for source in sources]
        tls = tls or self.identity.client
        return await fetch(self.store, tls, copy.namespace, copy.id, copy.digest, addresses, **options)


@pytest.fixture(scope="session")
def identity(tmp_path_factory):
    return Identity(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="session")
def stranger(tmp_path_factory):
    return Identity(tmp_path_factory.mktemp("theirs"))


@pytest.fixture
def node(tmp_path, identity):
    nodes = []

    def make(keys=(KEY,)):
        nodes.append(Node(tmp_path / f"node{len(nodes)}", identity, keys))
        return nodes[-1]

    yield make
    for made in nodes:
        made.server.close()


@pytest.fixture
def source(node):
    return node()


@pytest.fixture
def target(node):
    return node()
