"""The coordinator's own certificate authority. It uses P-256, since browsers refuse Ed25519. No I/O."""

import secrets
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LOOPBACK = ("127.0.0.1", "::1", "localhost")
AUTHORITY_LIFE = timedelta(days=30 * 365)  # sites pin it
CERTIFICATE_LIFE = timedelta(days=45)
BACKDATING = timedelta(days=7)  # a site whose clock is behind must get far enough to be told so


def own_hosts(url: str) -> list[str]:
    return sorted({str(urlsplit(url).hostname), *LOOPBACK})


def new_authority(hosts: Collection[str] = LOOPBACK) -> str:
    """Its private key and certificate, as PEM. It can vouch for these hosts and their subdomains only."""
    key, name = ec.generate_private_key(ec.SECP256R1()), _name(f"RIFL authority {secrets.token_hex(4)}")
    return _pem(key, _vouch_for(key, name, hosts, key))


def constrained(authority: str, hosts: Collection[str]) -> str:
    """The same authority, for these hosts. Its key and name stay, so its earlier certificate still works."""
    key, root, links = _parts(authority)
    if any(extension.value == _constraints(hosts) for extension in root.extensions):
        return authority
    return _pem(key, _vouch_for(key, root.subject, hosts, key), *links)


def successor(authority: str, hosts: Collection[str]) -> str:
    """A new key under the same name. The old key signs a link to it, for those who still trust the old.

    Such a link is "self-issued", so it does not count against a path length (RFC 5280, section 4.2.1.9).
    """
    (old, root, links), key = _parts(authority), ec.generate_private_key(ec.SECP256R1())
    return _pem(key, *(_vouch_for(key, root.subject, hosts, signer) for signer in (key, old)), *links)


def root_of(authority: str) -> str:
    """The certificate to trust."""
    return _parts(authority)[1].public_bytes(serialization.Encoding.PEM).decode()


def public_part(pem: str | bytes) -> str:
    """The certificates alone, whatever else the text holds."""
    found = x509.load_pem_x509_certificates(pem.encode() if isinstance(pem, str) else pem)
    return "".join(certificate.public_bytes(serialization.Encoding.PEM).decode() for certificate in found)


def issue(authority: str, hosts: Iterable[str]) -> str:
    """A new private key, its server certificate and the links to earlier authorities, as PEM."""
    issuer_key, root, links = _parts(authority)
    key = ec.generate_private_key(ec.SECP256R1())
    builder = (
        _builder(key, _name("RIFL coordinator"), root.subject, CERTIFICATE_LIFE, is_authority=False)
        .add_extension(x509.SubjectAlternativeName(map(_host, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), False)
    )
    return _pem(key, builder.sign(issuer_key, hashes.SHA256()), *links)


def _parts(authority: str) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate, list[x509.Certificate]]:
    key = serialization.load_pem_private_key(authority.encode(), password=None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    root, *links = x509.load_pem_x509_certificates(authority.encode())
    return key, root, links


def _vouch_for(
    key: ec.EllipticCurvePrivateKey,
    name: x509.Name,
    hosts: Collection[str],
    signer: ec.EllipticCurvePrivateKey,
) -> x509.Certificate:
    return (
        _builder(key, name, name, AUTHORITY_LIFE, is_authority=True)
        .add_extension(_constraints(hosts), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
        .sign(signer, hashes.SHA256())
    )


def _constraints(hosts: Collection[str]) -> x509.NameConstraints:
    names = (_host(host) for host in sorted(hosts))
    permitted = [x509.IPAddress(ip_network(n.value)) if isinstance(n, x509.IPAddress) else n for n in names]
    return x509.NameConstraints(permitted, None)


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


def _pem(key: ec.EllipticCurvePrivateKey, *chain: x509.Certificate) -> str:
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return b"".join([private, *(certificate.public_bytes(pem) for certificate in chain)]).decode()
