"""Decodes Protobuf messages to JSON. This module needs the extra `protobuf`."""

from base64 import b64encode
from collections.abc import Callable, MutableSequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from bbstream.errors import UsageError
from bbstream.events.json.documents import Undecodable
from bbstream.events.json.objects import to_json
from bbstream.events.values import quoted

_HOW = "Make it with: protoc --include_imports --descriptor_set_out=FILE YOUR.proto"
_VARINT = 0  # the wire type of integers and enums
_MOST_DECIMAL_DIGITS = 400


def from_descriptor_set(path: Path, name: str) -> Callable[[bytes], bytes]:
    try:
        files = descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes())
        pool = pool_of(files)
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from None
    except (DecodeError, TypeError):
        raise UsageError(f"{path} is not a whole descriptor set. {_HOW}") from None
    try:
        return decoder(pool.FindMessageTypeByName(name.lstrip(".")))
    except KeyError:
        known = (f"{f.package}.{m.name}".lstrip(".") for f in files.file for m in f.message_type)
        own = [quoted(each) for each in known if not each.startswith("google.")][:12]
        raise UsageError(f"{path} has no {quoted(name)}; there is {', '.join(own)}") from None


def pool_of(files: descriptor_pb2.FileDescriptorSet) -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    for file in files.file:
        pool.Add(file)
    return pool


def decoder(descriptor: Any) -> Callable[[bytes], bytes]:
    kind = message_factory.GetMessageClass(descriptor)

    def decode(data: bytes) -> bytes:
        try:
            return to_json(_members(kind.FromString(data)))
        except (DecodeError, UnicodeDecodeError):
            raise Undecodable(f"invalid Protobuf: not a {descriptor.full_name}") from None

    return decode


def _members(message: Message) -> Any:
    descriptor: Any = message.DESCRIPTOR
    if descriptor.full_name.startswith("google.protobuf."):
        try:
            return json_format.MessageToDict(message)  # a Timestamp, say, becomes ISO 8601
        except (json_format.Error, ValueError, TypeError):
            return None
    if descriptor.full_name == "confluent.type.Decimal":
        return _decimal(message)
    members = {field.name: _member(message, field) for field in descriptor.fields}
    # The parser puts data that doesn't fit the descriptor in "unknown fields". A new field number
    # is harmless, but a known one must be handled, or that field would wrongly read as its default.
    for unknown in UnknownFieldSet(message):  # type: ignore[attr-defined]
        if (field := descriptor.fields_by_number.get(unknown.field_number)) is None:
            continue
        if not (field.enum_type and unknown.wire_type == _VARINT):
            raise Undecodable(f"invalid Protobuf: {field.full_name} was written as another type")
        if not isinstance(members[field.name], list):
            members[field.name] = unknown.data  # a number that this proto2 enum has no name for
    return members


def _member(message: Message, field: Any) -> Any:
    value, inner = getattr(message, field.name), field.message_type
    if inner and inner.GetOptions().map_entry:
        return {key: _plain(each, inner.fields_by_name["value"]) for key, each in value.items()}
    if isinstance(value, MutableSequence):
        return [_plain(each, field) for each in value]
    if (inner or _is_in_oneof(field)) and not message.HasField(field.name):
        return None
    return _plain(value, field)


def _is_in_oneof(field: Any) -> bool:
    """Whether the schema's author put the field in a oneof, rather than protoc for `optional`."""
    oneof = field.containing_oneof
    return bool(oneof) and oneof.name.lstrip("X_") != field.name.lstrip("X_")


def _decimal(message: Any) -> Decimal | None:
    if max(len(message.value), abs(message.scale)) > _MOST_DECIMAL_DIGITS:
        return None
    return Decimal(f"{int.from_bytes(message.value, signed=True)}e{-message.scale}")


def _plain(value: Any, field: Any) -> Any:
    if field.message_type:
        return _members(value)
    if field.enum_type and (known := field.enum_type.values_by_number.get(value)):
        return known.name
    if field.type == field.TYPE_FLOAT:
        return np.float32(value)  # as a 64-bit float, 0.1 would read as 0.10000000149
    return b64encode(value).decode() if isinstance(value, bytes) else value
