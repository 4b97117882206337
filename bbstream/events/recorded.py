"""Takes messages out of the lines that `bbstream record` writes, for specs with `parse as`."""

from base64 import b64decode
from contextlib import suppress
from typing import Any

import orjson

RECORDED = b'{"$'  # how each recorded line starts


def unwrapped(line: bytes) -> tuple[dict[str, Any], bytes]:
    """Returns a recorded line's metadata and message. Any other line gives `{}` and itself."""
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        about = orjson.loads(line)
        text, exact = about.pop("$value"), about.pop("$base64", None)
        return about, text.encode() if exact is None else b64decode(exact)
    return {}, line


def wrapped(about: dict[str, Any], message: bytes) -> bytes:
    with suppress(UnicodeDecodeError):
        return orjson.dumps({"$value": message.decode()} | about)
    return message  # the decoder then rejects it as not UTF-8
