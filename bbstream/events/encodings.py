"""The encodings that Excel writes, as Beautiful Soup reads them.

It is slow to import and most input is UTF-8, so it is imported on first use.
"""

from bbstream.events.records import is_utf8


def strip_byte_order_mark(head: bytes) -> tuple[bytes, str | None]:
    """The start of a file without its mark, and the encoding that the mark declares."""
    if head[:1].isascii():
        return head, None
    from bs4.dammit import EncodingDetector

    return EncodingDetector.strip_byte_order_mark(head)


def table_line_as_utf8(line: bytes) -> bytes:
    """Decided line by line, so that one damaged line can't change how the others are read."""
    if is_utf8(line):
        return line
    from bs4.dammit import UnicodeDammit

    encodings = ["utf-8", "windows-1252"]
    decoded = UnicodeDammit(line, known_definite_encodings=encodings)
    is_known = (
        decoded.original_encoding in encodings and not decoded.contains_replacement_characters
    )
    return (decoded.unicode_markup or "").encode() if is_known else line
