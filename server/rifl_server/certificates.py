"""The coordinator's own certificate authority. It uses P-256, since browsers refuse Ed25519. No I/O."""

import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

AUTHORITY_LIFE = timedelta(days=30 * 365)  # sites pin it
CERTIFICATE_LIFE = timedelta(days=45)
BACKDATING = timedelta(days=7)  # a site whose clock is behind must get far enough to be told so


def new_authority() -> str:
    """Its private key and certificate, as PEM."""
    key, name = ec.generate_private_key(ec.SECP256R1()), _name(f"RIFL authority {secrets.token_hex(4)}")
    builder = _builder(key, name, name, AUTHORITY_LIFE, is_authority=True)
    return _pem(key, builder.sign(key, hashes.SHA256()))


def public_part(pem: str | bytes) -> str:
    """The certificates alone, whatever else the text holds."""
    found = x509.load_pem_x509_certificates(pem.encode() if isinstance(pem, str) else pem)
    return "".join(certificate.public_bytes(serialization.Encoding.PEM).decode() for certificate in found)


def issue(authority: str, hosts: Iterable[str]) -> str:
    """A new private key and its server certificate, as PEM."""
    issuer_key = serialization.load_pem_private_key(authority.encode(), password=None)
    assert isinstance(issuer_key, ec.EllipticCurvePrivateKey)
    issuer = x509.load_pem_x509_certificate(authority.encode()).subject
    key = ec.generate_private_key(ec.SECP256R1())
    builder = (
        _builder(key, _name("RIFL coordinator"), issuer, CERTIFICATE_LIFE, is_authority=False)
        .add_extension(x509.SubjectAlternativeName(map(_host, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), False)
    )
    return _pem(key, builder.sign(issuer_key, hashes.SHA256()))


def _builder(
    key: ec.EllipticCurvePrivateKey,
    subject: x509.Name,
    issuer: x509.Name,
    life: timedelta,
    is_authority: bool,
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - BACKDATING)
        .not_valid_after(now + life)
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pem(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> str:
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (private + certificate.public_bytes(pem)).decode()
