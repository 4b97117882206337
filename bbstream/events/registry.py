"""The Schema Registry wire format: a zero byte, a schema's id in four bytes, then the data."""

import io
import json
import re
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from bbstream.errors import BbstreamError, UsageError
from bbstream.events.objects import to_json

_HEADER_BYTES = 5
_TIMEOUT_SECONDS = 3
_NO_SUCH_SCHEMA = 40403

PayloadDecoder = Callable[[bytes], bytes]


class RegistryUnavailable(Exception):
    """The registry can't answer now. Nothing is wrong with the message: try it again."""


class Undecodable(Exception):
    """A message that will never be read. The text is the reason for its reject."""


def is_framed(value: bytes) -> bool:
    return len(value) >= _HEADER_BYTES and value[0] == 0


def open_registry(url: str) -> "Registry":
    """Connects to nothing yet. Credentials for basic auth go in the URL."""
    if not re.match(r"https?://.", url):
        raise UsageError("the Schema Registry's URL must start with http:// or https://")
    try:
        import fastavro  # noqa: F401
        from confluent_kafka.schema_registry import SchemaRegistryClient
    except ImportError:
        raise UsageError("a Schema Registry needs an extra: pip install 'bbstream[avro]'") from None
    # The client is never given a URL with a password, since its HTTP library logs each URL.
    scheme, _, rest = url.partition("://")
    userinfo, _, address = rest.rpartition("@")
    public = f"{scheme}://{address}"
    settings = {"url": public, "timeout": _TIMEOUT_SECONDS, "max.retries": 0}
    if userinfo:
        user, _, password = userinfo.partition(":")
        settings["basic.auth.user.info"] = f"{unquote(user)}:{unquote(password)}"
    try:
        return Registry(SchemaRegistryClient(settings), public)
    except ValueError:
        raise UsageError(f"{public} is not a valid Schema Registry URL") from None


class Registry:
    """Asks for each schema once."""

    def __init__(self, client: Any, url: str) -> None:
        self._client = client
        self._url = url
        self._decoders: dict[bytes, PayloadDecoder] = {}

    def to_json(self, framed: bytes) -> bytes:
        header = framed[:_HEADER_BYTES]
        if header not in self._decoders:
            self._decoders[header] = self._decoder(int.from_bytes(header[1:], signed=True))
        return self._decoders[header](framed[_HEADER_BYTES:])

    def _decoder(self, schema_id: int) -> PayloadDecoder:
        schema = self._ask(self._client.get_schema, schema_id) if schema_id > 0 else None
        if schema is None:
            return partial(_refuse, f"the Schema Registry has no schema {schema_id}")
        if schema.schema_type == "JSON":
            return bytes
        if schema.schema_type == "PROTOBUF":
            return partial(_refuse, f"Protobuf (schema {schema_id}) is not read: use Avro or JSON")
        named: dict[str, Any] = {}
        parsed = self._avro_schema(schema, named)
        is_recursive = any(repr(each).count(repr(name)) > 1 for name, each in named.items())
        return partial(_avro_to_json, _avro_reader(is_recursive), parsed)

    def _avro_schema(self, schema: Any, named: dict[str, Any]) -> Any:
        import fastavro

        for reference in schema.references or ():
            if reference.name not in named:
                found = self._ask(self._client.get_version, reference.subject, reference.version)
                self._avro_schema(found.schema, named)
        try:
            return fastavro.parse_schema(json.loads(schema.schema_str), named)
        except Exception as error:  # fastavro's errors share no base class
            raise BbstreamError(
                f"{self._url} holds an Avro schema that can't be read: {error}"
            ) from None

    def _ask(self, request: Callable[..., Any], *arguments: object) -> Any:
        """None if there is no such schema."""
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        registry = f"the Schema Registry at {self._url}"
        try:
            return request(*arguments)
        except SchemaRegistryError as error:
            status = error.http_status_code
            if error.error_code == _NO_SUCH_SCHEMA:
                return None
            if status >= 500 or status in (
                HTTPStatus.REQUEST_TIMEOUT,
                HTTPStatus.TOO_MANY_REQUESTS,
            ):
                raise RegistryUnavailable(f"{registry} answers HTTP {status}") from None
            is_denied = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            cure = (
                "give credentials as https://USER:PASSWORD@HOST" if is_denied else "check the URL"
            )
            raise BbstreamError(f"{registry} answers HTTP {status}: {cure}") from None
        except Exception as error:  # the client lets through whatever its HTTP library raises
            raise RegistryUnavailable(f"{registry} can't be reached: {error}") from None


def _refuse(reason: str, _data: bytes) -> bytes:
    raise Undecodable(reason)


def _avro_reader(is_recursive: bool) -> Callable[..., object]:
    """Deep data overflows the compiled reader's stack, where the Python one raises an error."""
    from fastavro import _read_py, schemaless_reader

    return _read_py.schemaless_reader if is_recursive else schemaless_reader


def _avro_to_json(read: Callable[..., object], schema: Any, data: bytes) -> bytes:
    stream = io.BytesIO(data)
    try:
        text = to_json(read(stream, schema))
    except Exception as error:  # damaged data fails in any number of ways
        raise Undecodable(f"invalid Avro ({type(error).__name__})") from None
    if stream.tell() < len(data):
        raise Undecodable("invalid Avro (bytes are left over)")
    return text
