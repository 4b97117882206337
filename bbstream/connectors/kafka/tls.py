"""TLS settings in Java's spelling or librdkafka's, brought to one form: PEM text."""

import ssl
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from bbstream.errors import UsageError

_JKS_MAGIC = b"\xfe\xed\xfe\xed"

# `Properties.take`: removes a setting, given its alternative names, and returns its value.
Take = Callable[..., str | None]


class Tls:
    """`identity` is the client's key and certificates. Empty `authorities` mean the system's."""

    def __init__(
        self, authorities: str, identity: str, key_password: str, checks_host: bool
    ) -> None:
        self._authorities = authorities
        self._identity = identity
        self._key_password = key_password
        self.context = _trusting(authorities)
        self.context.check_hostname = checks_host
        if identity:
            self._identify()

    @property
    def trusts_no_root(self) -> bool:
        """Whether the trust store has no root certificate, which librdkafka (unlike Java) needs."""
        authorities = self.context.get_ca_certs()
        if not self._authorities or any(ca["issuer"] == ca["subject"] for ca in authorities):
            return False
        if not find_spec("cryptography"):
            # `ssl` lists only CAs, so we can't look for a broker's self-signed certificate.
            return True
        from cryptography import x509

        trusted = x509.load_pem_x509_certificates(self._authorities.encode())
        return not any(each.issuer == each.subject for each in trusted)

    def for_librdkafka(self) -> dict[str, str]:
        options = {
            "ssl.ca.pem": self._authorities,
            "ssl.certificate.pem": self._identity,
            "ssl.key.pem": self._identity,
            "ssl.key.password": self._key_password,
            "ssl.endpoint.identification.algorithm": (
                "https" if self.context.check_hostname else "none"
            ),
        }
        return {name: value for name, value in options.items() if value}

    def _identify(self) -> None:
        # `ssl` loads a private key only from a file, so use one that is private and soon deleted.
        with tempfile.NamedTemporaryFile("w") as file:
            print(self._identity, file=file, flush=True)
            try:
                self.context.load_cert_chain(file.name, password=self._key_password)
            except ssl.SSLError:
                raise UsageError(
                    "the client's certificate and key can't be loaded. "
                    "Check that both are given and match, and check ssl.key.password."
                ) from None


def read_trust(take: Take) -> ssl.SSLContext:
    return _trusting(_authorities(take))


def read_tls(take: Take) -> Tls:
    identity = [
        _store(take, "keystore"),
        _pem_file(take("ssl.key.location")),
        _pem_file(take("ssl.certificate.location")),
        _inline(take("ssl.keystore.key", "ssl.key.pem")),
        _inline(take("ssl.keystore.certificate.chain", "ssl.certificate.pem")),
    ]
    algorithm = take("ssl.endpoint.identification.algorithm")
    return Tls(
        _authorities(take),
        "\n".join(filter(None, identity)),
        key_password=take("ssl.key.password") or "",
        checks_host=algorithm is None or algorithm.lower() not in ("", "none"),
    )


def _authorities(take: Take) -> str:
    found = []
    if (location := take("ssl.ca.location")) and location != "probe":  # "probe": use system CAs
        place = Path(location)
        files = sorted(filter(Path.is_file, place.iterdir())) if place.is_dir() else [place]
        texts = (_pem_file(str(file)) or "" for file in files)
        if not (found := [text for text in texts if "CERTIFICATE-----" in text]):
            raise UsageError("ssl.ca.location holds no certificate in PEM.")
    inline = _inline(take("ssl.truststore.certificates", "ssl.ca.pem"))
    return "\n".join(filter(None, [_store(take, "truststore"), *found, inline]))


def _trusting(authorities: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not authorities:
        context.load_default_certs()
        return context
    try:
        context.load_verify_locations(cadata=authorities)
    except ssl.SSLError:
        raise UsageError("the trust store or CA file holds no certificate.") from None
    return context


def _pem_file(path: str | None) -> str | None:
    return path and Path(path).read_text(encoding="ascii", errors="ignore")


def _inline(pem: str | None) -> str | None:
    """Java's line continuations leave a PEM value on one line, which OpenSSL won't read."""
    if not pem:
        return None
    parts = filter(None, (part.strip() for part in pem.split("-----")))
    return "\n".join(
        f"-----{part}-----" if part.startswith(("BEGIN ", "END ")) else "\n".join(part.split())
        for part in parts
    )


def _store(take: Take, kind: str) -> str | None:
    path, password = take(f"ssl.{kind}.location"), take(f"ssl.{kind}.password")
    # Ignore the stated type, and go by the content: since Java 9, most .jks files are PKCS12.
    take(f"ssl.{kind}.type")
    if not path:
        return None
    content = Path(path).read_bytes()
    if b"-----BEGIN " in content:
        return _pem_file(path)
    if content.startswith(_JKS_MAGIC):
        raise UsageError(
            f"ssl.{kind}.location is in the JKS format, which only Java reads. Convert it: "
            f"keytool -importkeystore -srckeystore {path} -destkeystore {kind}.p12"
        )
    try:
        return _pkcs12_as_pem(content, password)
    except ValueError:
        raise UsageError(
            f"ssl.{kind}.location is neither PEM nor PKCS12, or ssl.{kind}.password is wrong."
        ) from None


def _pkcs12_as_pem(content: bytes, password: str | None) -> str:
    try:
        from cryptography.hazmat.primitives import serialization
        from cryptography.hazmat.primitives.serialization import pkcs12
    except ImportError:
        raise UsageError("a PKCS12 store needs an extra: pip install 'bbstream[tls]'") from None

    pem = serialization.Encoding.PEM
    key, first, others = pkcs12.load_key_and_certificates(content, (password or "").encode())
    blocks = [certificate.public_bytes(pem) for certificate in (first, *others) if certificate]
    if key:
        plain = serialization.NoEncryption()
        blocks.append(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return b"".join(blocks).decode()
