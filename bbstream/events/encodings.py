"""The encodings that Excel writes, as charset-normalizer reads them.

The library is slow to import and most input is UTF-8, so it is imported on first use.
"""

from bbstream.events.records import is_utf8


def marked_encoding(head: bytes) -> str | None:
    """The encoding that a byte-order mark at the start of a file declares."""
    if head[:1].isascii():
        return None
    from charset_normalizer.utils import identify_sig_or_bom

    return identify_sig_or_bom(head)[0]


def table_as_utf8(data: bytes) -> bytes:
    """Converts Windows-1252 to UTF-8. Other bytes are unchanged, and their lines rejected later."""
    if is_utf8(data):
        return data
    from charset_normalizer import from_bytes

    # Turn off the library's test that the text looks like prose, which a table never does.
    text = from_bytes(data, cp_isolation=["utf_8", "cp1252"], threshold=float("inf")).best()
    return str(text).encode() if text else data
