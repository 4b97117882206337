"""The Schema Registry's wire format: a schema's id before the data, or in a header."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote
from uuid import UUID

from bbstream.errors import UsageError
from bbstream.events.binary import require_protobuf
from bbstream.events.json.documents import Undecodable

PayloadDecoder = Callable[[bytes], bytes]
# Takes a path and a query. Returns the registry's answer, or None if it has no such thing.
Ask = Callable[[str, Mapping[str, str]], Any]

_ID_BYTES = {b"\0": 5, b"\1": 17}  # the first byte says whether a number or a GUID follows
_MOST_SCHEMAS = 10_000  # caps the cache of schemas, which junk messages could fill with false ids
_MOST_REFERENCES = 500


class RegistryUnavailable(Exception):
    """The registry can't answer now. Nothing is wrong with the message: try it again."""


def is_framed(value: bytes) -> bool:
    return len(value) >= _ID_BYTES[b"\0"] and value[0] == 0


def names_schema(header: bytes) -> bool:
    return len(header) >= _ID_BYTES.get(header[:1], len(header) + 1)


def protobuf_payload(value: bytes) -> bytes:
    """Strips any registry prefix. It starts with a zero byte, which no Protobuf message does."""
    size = _ID_BYTES[b"\0"]
    return split_message_indexes(value[size:])[1] if is_framed(value) else value


def split_message_indexes(data: bytes) -> tuple[tuple[int, ...], bytes]:
    """Returns the path to a message's type within its Protobuf schema, and the message.

    The path is written as its length and then its indexes. An empty one stands for the first type.
    """
    stream = iter(data)
    indexes = tuple(_zigzag_varint(stream) for _ in range(_zigzag_varint(stream)))
    return indexes or (0,), bytes(stream)


def _zigzag_varint(stream: Iterator[int]) -> int:
    value = 0
    for shift, byte in zip(range(0, 35, 7), stream, strict=False):
        value |= (byte & 127) << shift
        if byte < 128:
            if value % 2:  # in zigzag coding odd means negative, which is invalid here
                break
            return value // 2
    raise Undecodable("invalid Protobuf: it doesn't say which type of message it is")


class Registry:
    """Decodes messages that start with a schema's id, and fetches each schema only once."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._decoders: dict[tuple[bytes, str], PayloadDecoder] = {}

    def to_json(self, framed: bytes, subject: str) -> bytes:
        """Decodes one message. `subject` tells the registry in which schema context to look."""
        size = _ID_BYTES[framed[:1]]
        if (name := (framed[:size], subject)) not in self._decoders:
            if len(self._decoders) == _MOST_SCHEMAS:
                self._decoders.clear()
            try:
                self._decoders[name] = self._decoder(framed[1:size], subject)
            except Undecodable as error:
                self._decoders[name] = partial(_refuse, str(error))
        return self._decoders[name](framed[size:])

    def _decoder(self, raw_id: bytes, subject: str) -> PayloadDecoder:
        if len(raw_id) == 16:
            schema = self._ask(f"/schemas/guids/{(name := str(UUID(bytes=raw_id)))}", {})
        else:
            name = str(number := int.from_bytes(raw_id, signed=True))
            # Retry with no subject, as the schema may be registered under another topic's subject.
            queries = [{"subject": subject}, {}] if number > 0 else []
            schema = next(
                filter(None, (self._ask(f"/schemas/ids/{name}", q) for q in queries)), None
            )
        if schema is None:
            raise Undecodable(f"the Schema Registry has no schema {name}")
        if (kind := schema.get("schemaType")) == "JSON":
            return bytes
        references = self._references(schema, {})
        try:
            return _compiler(kind)(schema["schema"], references)
        except Undecodable as error:
            raise Undecodable(f"schema {name} can't be read: {error}") from None

    def _references(self, schema: Any, found: dict[str, str]) -> dict[str, str]:
        """Returns the text of each referenced schema by name, with dependencies first."""
        for each in schema.get("references") or ():
            if each["name"] in found:
                continue
            path = f"/subjects/{quote(each['subject'], safe='')}/versions/{int(each['version'])}"
            if len(found) > _MOST_REFERENCES or not (inner := self._ask(path, {"deleted": "true"})):
                raise Undecodable(f"the Schema Registry has no schema {each['name']}")
            found[each["name"]] = ""  # a placeholder, so that a cycle of references ends
            self._references(inner, found)
            del found[each["name"]]
            found[each["name"]] = inner["schema"]
        return found


def _compiler(kind: str | None) -> Callable[[str, dict[str, str]], PayloadDecoder]:
    if kind == "PROTOBUF":
        require_protobuf()
        from bbstream.events.binary import protoc

        return protoc.framed_decoder
    if not find_spec("fastavro"):
        raise UsageError("Avro needs an extra: pip install 'bbstream[avro]'")
    from bbstream.events.binary import avro

    return avro.decoder


def _refuse(reason: str, _data: bytes) -> bytes:
    raise Undecodable(reason)
