"""Generate a private certificate authority, the server's certificate, and the nodes' keys."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedgen_app.common.errors import wrap_errors

VALID_FOR = timedelta(days=3650)
CLOCK_SKEW = timedelta(days=1)

PrivateKey = ec.EllipticCurvePrivateKey


def make_certificates(
    hosts: Sequence[str], authority_key: PrivateKey | None = None
) -> tuple[tuple[str, str], tuple[str, str]]:
    """Return the authority's and then the server's certificate and private key, in PEM."""
    authority_key, server_key = authority_key or _new_key(), _new_key()
    usage = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    authority = (
        _certificate("authority", authority_key, authority_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
    )
    server = (
        _certificate("server", server_key, authority_key)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(map(_address, hosts)), critical=False)
    )

    def as_pem(builder: x509.CertificateBuilder, key: PrivateKey) -> tuple[str, str]:
        certificate = builder.sign(authority_key, hashes.SHA384()).public_bytes(Encoding.PEM)
        return certificate.decode(), _private_pem(key, PrivateFormat.PKCS8)

    return as_pem(authority, authority_key), as_pem(server, server_key)


def load_authority(key: Path, certificate: Path) -> PrivateKey:
    """Return the authority's private key, or raise if it did not sign the certificate."""
    found = serialization.load_pem_private_key(key.read_bytes(), None)
    signed = x509.load_pem_x509_certificate(certificate.read_bytes())
    if not (isinstance(found, PrivateKey) and found.public_key() == signed.public_key()):
        raise ValueError("it belongs to another deployment")
    return found


def expiry_of(*certificates: Path) -> datetime:
    """Return when the first of the certificates expires."""
    with wrap_errors("A certificate is damaged. Run 'fedgen deploy renew'"):
        loaded = [x509.load_pem_x509_certificate(each.read_bytes()) for each in certificates]
    return min(each.not_valid_after_utc for each in loaded)


def make_node_key() -> tuple[str, str]:
    """Return a private and a public key, as `ssh-keygen -t ecdsa -b 384` writes them."""
    key = _new_key()
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    return _private_pem(key, PrivateFormat.OpenSSH), public.decode()


def public_key_pem(public_key: str) -> bytes:
    """Convert an OpenSSH public key to PEM, the form in which a SuperLink registers it."""
    try:
        key = serialization.load_ssh_public_key(public_key.encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ValueError("give the line in a .pub file from: ssh-keygen -t ecdsa -b 384")
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def _new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def _private_pem(key: PrivateKey, form: PrivateFormat) -> str:
    return key.private_bytes(Encoding.PEM, form, serialization.NoEncryption()).decode()


def _certificate(role: str, key: PrivateKey, signer: PrivateKey) -> x509.CertificateBuilder:
    subject, issuer = (
        x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"fedgen {each}")])
        for each in (role, "authority")
    )
    now = datetime.now(UTC)
    public, signing = key.public_key(), signer.public_key()
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(public)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + VALID_FOR)
        # From Python 3.13 on, a certificate without these two is refused.
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signing), critical=False)
    )


def _address(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
