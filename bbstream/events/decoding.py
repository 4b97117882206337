"""Decodes lines, messages and Python's values into records.

JSON is decoded into its fields here. Under `parse as`, a record's only field is its text, which
`transforms.py` parses later.
"""

from codecs import BOM_UTF8
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from bbstream.events.fields import RAW, Fields
from bbstream.events.json import otlp
from bbstream.events.json.lines import JsonDecoder
from bbstream.events.json.objects import to_json
from bbstream.events.logs.cri import PartialLines
from bbstream.events.recorded import RECORDED, unwrapped
from bbstream.events.records import Lines, Records, in_row_order
from bbstream.events.values import bytes_text


class RecordDecoder:
    def __init__(self, line_format: str, fields: Fields, json: JsonDecoder) -> None:
        self.is_json = RAW not in fields.columns
        self._format = line_format
        self._fields = fields
        self._json = json

    def of_lines(self, lines: Lines) -> Records:
        if self.is_json:
            return self._json.decode(lines)
        rejected = lines.unreadable()
        text, first = (lines := lines.blanked(rejected)).text, lines.first_bytes
        frame = self._texts(text, may_be_blank=bool(((first <= ord(" ")) | (first >= 0x7F)).any()))
        if RECORDED[0] in first and (is_recorded := text.str.starts_with(RECORDED.decode())).any():
            return self._with_recordings(Records(frame, rejected), lines, is_recorded)
        if frame.height < len(lines):
            lines = lines.filter(np.bincount(frame["row"], minlength=len(lines)) > 0)
        return Records(frame, rejected, lines=lines)

    def _with_recordings(self, records: Records, lines: Lines, is_recorded: pl.Series) -> Records:
        """Replaces each line that `bbstream record` wrote with the message recorded in it."""
        frame, rejected, name = records.frame, records.rejected, self._fields.columns[RAW]
        recorded = self._json.members(lines.blanked((~is_recorded).arg_true()))
        found = recorded.frame
        if self._format == "protobuf":
            messages = pl.Series(
                [unwrapped(lines[row])[1] for row in found["row"]], dtype=pl.Binary
            )
            found = found.with_columns(messages.bin.encode("base64").alias(name))
        elif self._format == "otlp":
            exports = [bytes_text(otlp.as_line(unwrapped(lines[row])[1])) for row in found["row"]]
            found = found.with_columns(pl.Series(name, exports, pl.String))
        else:  # `record` writes a JSON object as the line itself, so use the line if it has no text
            found = found.with_columns(pl.col(name).fill_null(lines.text.gather(found["row"])))
        others = frame.filter(~pl.col("row").is_in([*found["row"], *recorded.rejected]))
        return Records(in_row_order([found, others]), rejected | recorded.rejected)

    def of_values(self, values: Sequence[bytes]) -> Records:
        """Decodes messages' values, which unlike lines may hold line breaks or binary data."""
        if self._format == "protobuf":
            raw = pl.Series(self._fields.columns[RAW], values, pl.Binary)
            return Records(pl.DataFrame([pl.Series("row", np.arange(len(values))), raw]))
        if self._format == "otlp":
            values = [otlp.as_line(value) for value in values]
        lines = Lines.join(values)
        if len(lines) > len(values) or BOM_UTF8 in lines.data:
            values = [value.removeprefix(BOM_UTF8) for value in values]
            # Like a newline, a tab is white space between JSON tokens and invalid in a string.
            lines = Lines.join(value.replace(b"\n", b"\t") for value in values)
        if self.is_json:
            return self._json.decode(lines)
        rejected = lines.unreadable()
        readable = [b"" if row in rejected else value for row, value in enumerate(values)]
        text = pl.Series(readable, dtype=pl.Binary).cast(pl.String).str.strip_chars_end("\r\n")
        may_be_blank = not ((text >= "!") & (text < "\x7f")).all()
        return Records(self._texts(text, may_be_blank=may_be_blank), rejected)

    def of_items(
        self, items: Iterable[object], partials: PartialLines
    ) -> tuple[Records, list[bytes]]:
        """Decodes Python values into records. Also returns each value's bytes, to show in rejects.

        Under `parse as`, a string is a line, and a dict stands for a line that is parsed already.
        """
        raws, is_text, rejected = [], [], {}
        for row, item in enumerate(items):
            is_text.append(bool(self._format) and isinstance(item, str | bytes))
            try:
                raws.append(_encoded(item) if is_text[-1] else to_json(item))
            except (TypeError, UnicodeEncodeError) as error:
                raws.append(b"")
                rejected[row] = f"not JSON data: {error}"
        if self.is_json:
            records = self.of_values(raws)
            return replace(records, rejected=records.rejected | rejected), raws
        if self._format == "otlp":  # a dict may be a whole export, which still needs parsing
            is_text = [
                own or b'"resource' in raw[:40] for own, raw in zip(is_text, raws, strict=True)
            ]
        texts = [raw if own else b"" for raw, own in zip(raws, is_text, strict=True)]
        if self._format == "cri":
            texts = [line or b"" for line in partials.join(texts)]
        unparsed = self.of_values(texts)
        parsed = self._json.decode(
            Lines.join(b"" if own else raw for raw, own in zip(raws, is_text, strict=True))
        )
        own = unparsed.frame.filter(
            pl.Series(is_text, dtype=pl.Boolean).gather(unparsed.frame["row"])
        )
        frame = in_row_order([own, parsed.frame.drop(self._fields.columns[RAW])])
        return Records(frame, unparsed.rejected | parsed.rejected | rejected), raws

    def _texts(self, text: pl.Series, *, may_be_blank: bool) -> pl.DataFrame:
        frame = pl.DataFrame({"row": np.arange(len(text)), self._fields.columns[RAW]: text})
        # In Base64, an empty line is a message whose fields all have their defaults.
        if self._format == "protobuf" or not may_be_blank:
            return frame
        return frame.filter(text.str.contains(r"\S"))


def _encoded(item: object) -> bytes:
    return item if isinstance(item, bytes) else str(item).encode()
