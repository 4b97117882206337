"""The lines that `bbstream record` writes, for a spec that parses their messages itself."""

from base64 import b64decode
from contextlib import suppress
from typing import Any

import orjson

RECORDED = b'{"$'  # how each starts


def unwrapped(line: bytes) -> tuple[dict[str, Any], bytes]:
    """A line's metadata, and its message's own bytes. Any other line is its own message."""
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        about = orjson.loads(line)
        text, exact = about.pop("$value"), about.pop("$base64", None)
        return about, text.encode() if exact is None else b64decode(exact)
    return {}, line


def wrapped(about: dict[str, Any], message: bytes) -> bytes:
    with suppress(UnicodeDecodeError):
        return orjson.dumps({"$value": message.decode()} | about)
    return message  # which is then rejected as no text
