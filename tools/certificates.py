"""A throwaway certificate authority, for a broker's TLS listeners and their clients."""

from pathlib import Path

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

PASSWORD = "open-sesame"


def make_certificates(folder: Path) -> None:
    """Write ca.crt, and a .crt, .key and .p12 file for each of `broker` and `client`."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.crt")
    for name, identity in (("broker", "127.0.0.1"), ("client", "client.test")):
        leaf = authority.issue_cert(identity)
        key, certificate = leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes()
        (folder / f"{name}.key").write_bytes(key)
        (folder / f"{name}.crt").write_bytes(certificate)
        (folder / f"{name}.p12").write_bytes(_key_store(name, key, certificate))


def _key_store(name: str, key: bytes, certificate: bytes) -> bytes:
    return pkcs12.serialize_key_and_certificates(
        name.encode(),
        serialization.load_pem_private_key(key, None),
        x509.load_pem_x509_certificate(certificate),
        None,
        serialization.BestAvailableEncryption(PASSWORD.encode()),
    )
