"""A throwaway certificate authority, for a broker's TLS listeners and their clients."""

from pathlib import Path

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

PASSWORD = "open-sesame"


def make_certificates(folder: Path) -> None:
    """Write ca.crt, and a .crt, .key and .p12 file for each of `broker` and `client`.

    `PASSWORD` opens the keys and the stores.
    """
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.crt")
    locked = serialization.BestAvailableEncryption(PASSWORD.encode())
    for name, identity in (("broker", "127.0.0.1"), ("client", "client.test")):
        leaf = authority.issue_cert(identity)
        key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
        certificate = x509.load_pem_x509_certificate(leaf.cert_chain_pems[0].bytes())
        files = {
            "crt": certificate.public_bytes(serialization.Encoding.PEM),
            "key": key.private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked
            ),
            "p12": pkcs12.serialize_key_and_certificates(
                name.encode(), key, certificate, None, locked
            ),
        }
        for suffix, content in files.items():
            (folder / f"{name}.{suffix}").write_bytes(content)
