"""Compiles Protobuf schemas from their text. This module needs the extra `protobuf`."""

import re
import subprocess
import sys
import tempfile
from base64 import b64decode
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from bbstream.events.binary import protobuf
from bbstream.events.binary.registry import split_message_indexes
from bbstream.events.json.documents import Undecodable

_MAIN = "bbstream_schema.proto"
_IMPORT = re.compile(r'\bimport\s+(?:public\s+|weak\s+)?"([^"]+)"')
_SECONDS = 30

# A registry's schemas may import Google's and Confluent's common types without a reference.
_GOOGLE_FILE = re.compile(r"google/(?:protobuf|type)/\w+\.proto")
_CONFLUENT_TYPE = 'syntax = "proto3"; package confluent.type;'
_DECIMAL = "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"
_CONFLUENT_FILES = {
    "confluent/type/decimal.proto": _CONFLUENT_TYPE + _DECIMAL,
    "confluent/types/decimal.proto": _CONFLUENT_TYPE + _DECIMAL,  # as its Python client names it
    "confluent/meta.proto": """
        syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }""",
}

# A registry may write a map as a message with `option map_entry`, which protoc refuses. So we swap
# in the harmless option `_SPELLED_OUT`, by which we recognise such messages after compiling.
_MAP_ENTRY = re.compile(r"\boption\s+map_entry\s*=\s*true\s*;")
_SPELLED_OUT = "option no_standard_descriptor_accessor = true;"


def compile_schema(text: str) -> DescriptorPool:
    _add(files := FileDescriptorSet(), _MAIN, text)
    return protobuf.pool_of(files)


def framed_decoder(text: str, references: dict[str, str]) -> Callable[[bytes], bytes]:
    """Decodes data that starts with the indexes of its message type within the schema."""
    files = FileDescriptorSet()
    try:
        for name, each in (*references.items(), (_MAIN, text)):
            _add(files, name, each)
        pool = protobuf.pool_of(files)
    except TypeError as error:
        raise Undecodable(str(error)) from None
    is_text = _from_base64(text) is None

    @cache
    def decoder(indexes: tuple[int, ...]) -> Callable[[bytes], bytes]:
        name, kinds = files.file[-1].package, list(files.file[-1].message_type)
        for index in indexes:
            # Java's client numbers only the messages in the schema's text. Python's also numbers
            # the entry that protoc makes for each `map<>`, so a larger index must be Python's.
            declared = list(filter(_is_declared, kinds))
            kinds = declared if is_text and index < len(declared) else kinds
            if index >= len(kinds):
                raise Undecodable("invalid Protobuf: its schema has no such type of message")
            name, kinds = f"{name}.{kinds[index].name}", list(kinds[index].nested_type)
        return protobuf.decoder(pool.FindMessageTypeByName(name.lstrip(".")))

    def decode(data: bytes) -> bytes:
        indexes, message = split_message_indexes(data)
        return decoder(indexes)(message)

    return decode


def _is_declared(kind: DescriptorProto) -> bool:
    return not kind.options.map_entry or kind.options.no_standard_descriptor_accessor


def _from_base64(text: str) -> FileDescriptorProto | None:
    """Some clients register a compiled descriptor in Base64, in place of the schema's text."""
    with suppress(ValueError, DecodeError):
        return FileDescriptorProto.FromString(b64decode(text, validate=True))
    return None


def _add(files: FileDescriptorSet, name: str, text: str) -> None:
    file = _from_base64(text)
    for needed in file.dependency if file else _IMPORT.findall(text):
        _add_built_in(files, needed)
    if all(each.name != name for each in files.file):
        files.file.append(file or _compiled(text, files))
        files.file[-1].name = name


def _add_built_in(files: FileDescriptorSet, name: str) -> None:
    if any(each.name == name for each in files.file):
        return
    if name in _CONFLUENT_FILES:
        _add(files, name, _CONFLUENT_FILES[name])
    elif _GOOGLE_FILE.fullmatch(name):
        with suppress(ImportError):
            module = name.replace(".proto", "_pb2").replace("/", ".")
            descriptor: Any = import_module(module).DESCRIPTOR
            for needed in descriptor.dependencies:
                _add_built_in(files, needed.name)
            descriptor.CopyToProto(files.file.add())


def _compiled(text: str, known: FileDescriptorSet) -> FileDescriptorProto:
    """Runs protoc. Imports come only from `known`, so the registry can name no local file."""
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "source")).mkdir()
        (source / _MAIN).write_text(_MAP_ENTRY.sub(_SPELLED_OUT, text), "utf-8", "replace")
        (given := Path(folder, "in")).write_bytes(known.SerializeToString())
        command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{source}", _MAIN]
        command += [f"--descriptor_set_in={given}", f"--descriptor_set_out={folder}/out"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS, cwd=source)
        if done.returncode:
            raise Undecodable(done.stderr.strip().split("\n")[0].removeprefix(_MAIN))
        file = FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file[0]
    _restore_map_entries(file.message_type)
    return file


def _restore_map_entries(kinds: Iterable[DescriptorProto]) -> None:
    for kind in kinds:
        is_pair = [field.name for field in kind.field] == ["key", "value"]
        if is_pair and kind.options.no_standard_descriptor_accessor:
            kind.options.map_entry = True
        _restore_map_entries(kind.nested_type)
