"""Issues certificates. Each names its authority, an id that lasts through every roll of the CA."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CA_LIFETIME = timedelta(days=3650)
LEAF_LIFETIME = timedelta(days=365)
CLOCK_SKEW = timedelta(days=1)


@dataclass(frozen=True)
class Role:
    name: str
    usages: tuple[x509.ObjectIdentifier, ...]


OPERATOR = Role("unpin-operator", (ExtendedKeyUsageOID.CLIENT_AUTH,))
AGENT = Role("unpin-agent", (ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH))
# It cannot be a client, so it can neither command an agent nor fetch a snapshot.
GATEWAY = Role("unpin-gateway", (ExtendedKeyUsageOID.SERVER_AUTH,))


@dataclass(frozen=True)
class KeyPair:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def load(cls, certificate_pem: bytes, key_pem: bytes) -> Self | None:
        """Read a pair. Return None if either half is missing or damaged, or they do not belong together."""
        try:
            certificate = x509.load_pem_x509_certificate(certificate_pem)
            key = serialization.load_pem_private_key(key_pem, password=None)
            authority_of(certificate)
        except ValueError:
            return None
        if isinstance(key, ec.EllipticCurvePrivateKey) and key.public_key() == certificate.public_key():
            return cls(certificate, key)
        return None

    @property
    def certificate_pem(self) -> bytes:
        return to_pem([self.certificate])

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )

    def age(self, now: datetime) -> timedelta:
        return now - self.certificate.not_valid_before_utc - CLOCK_SKEW

    def lasts(self, now: datetime, margin: timedelta = timedelta()) -> bool:
        """Tell whether the certificate is valid now, and stays so for `margin`."""
        return self.certificate.not_valid_before_utc <= now < self.certificate.not_valid_after_utc - margin

    def has_signed(self, other: "KeyPair") -> bool:
        try:
            other.certificate.verify_directly_issued_by(self.certificate)
        except (ValueError, InvalidSignature):
            return False
        return True


def to_pem(certificates: Sequence[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(serialization.Encoding.PEM) for each in certificates)


def from_pem(bundle: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(bundle)
    except ValueError:
        return []


def authority_of(certificate: x509.Certificate) -> str:
    (unit,) = certificate.subject.get_attributes_for_oid(NameOID.ORGANIZATIONAL_UNIT_NAME)
    return str(unit.value)


def issue_ca(authority: str, now: datetime) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(authority, f"unpin CA {now:%Y-%m-%d %H:%M:%S}")
    certificate = (
        _unsigned(name, key, now, CA_LIFETIME, is_ca=True).issuer_name(name).sign(key, hashes.SHA256())
    )
    return KeyPair(certificate, key)


def issue_leaf(issuer: KeyPair, role: Role, now: datetime) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _unsigned(_name(authority_of(issuer.certificate), role.name), key, now, LEAF_LIFETIME, is_ca=False)
        .issuer_name(issuer.certificate.subject)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.key.public_key()), False)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(role.name)]), False)
        .add_extension(x509.ExtendedKeyUsage(role.usages), False)
        .sign(issuer.key, hashes.SHA256())
    )
    return KeyPair(certificate, key)


def _name(authority: str, common_name: str) -> x509.Name:
    return x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, authority),
            x509.NameAttribute(NameOID.COMMON_NAME, common_name),
        ]
    )


def _unsigned(
    name: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, lifetime: timedelta, *, is_ca: bool
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=not is_ca,
        key_cert_sign=is_ca,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=0 if is_ca else None), True)
        .add_extension(usage, True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
    )
