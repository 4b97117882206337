"""Specs with a `|` for the cursor, and edits applied as an editor would."""

import re

from lsprotocol import types
from pygls.workspace import PositionCodec

from bbstream.editor.document import Document

MODEL = "prior uniform\nreport mean\n"


def document(text, encoding="utf-16"):
    return Document(text, PositionCodec(encoding))


def at_cursor(marked):
    return document(marked.replace("|", "")), marked.index("|")


def index(text, position, encoding="utf-16"):
    """By the codecs, so that it shares no arithmetic with the server."""
    codec, width = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}[
        encoding
    ]
    start = [0, *(end.end() for end in re.finditer("\r\n|\r|\n", text))][position.line]
    return start + len(text[start:].encode(codec)[: position.character * width].decode(codec))


def covered(text, place, encoding="utf-16"):
    return text[index(text, place.start, encoding) : index(text, place.end, encoding)]


def edited(text, edits, encoding="utf-16"):
    for edit in sorted(edits, key=lambda edit: edit.range.start, reverse=True):
        start, end = (index(text, each, encoding) for each in (edit.range.start, edit.range.end))
        text = text[:start] + edit.new_text + text[end:]
    return text


def whole(text):
    return types.Range(types.Position(0, 0), types.Position(len(text), 0))
