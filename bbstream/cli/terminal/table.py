"""Lays reports out as aligned lines that fit a given width."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from textwrap import wrap

import polars as pl
from rich.console import Console
from rich.text import Text

from bbstream.cli.terminal.cells import (
    alert_cell,
    density_sketches,
    measure_cell,
    null_cell,
    number,
    time_cell,
)
from bbstream.engine import as_dicts
from bbstream.spec.model import Spec
from bbstream.text import printable

GAP = 2
_NARROWEST_KEY = 12


class PipeConsole(Console):
    """Standard output, which may be a terminal or a pipe."""

    @property
    def room(self) -> int:
        """The width that lines must fit. A pipe has no limit."""
        return self.width if self.is_terminal else sys.maxsize

    def print_lines(self, lines: Iterable[Text]) -> None:
        self.print(Text("\n").join(lines), soft_wrap=True)

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit 1, but a closed pipe is no failure


@dataclass
class TableColumn:
    title: str
    cells: list[Text]
    is_right_aligned: bool = False

    def __post_init__(self) -> None:
        self.width = max(text.cell_len for text in (Text(self.title), *self.cells))

    def padded(self) -> list[Text]:
        texts = [Text(self.title, "bold"), *(cell.copy() for cell in self.cells)]
        for text in texts:
            text.truncate(self.width, overflow="ellipsis")
            text.align("right" if self.is_right_aligned else "left", self.width)
        return texts


class Table:
    def __init__(self, spec: Spec, frame: pl.DataFrame) -> None:
        reports = as_dicts(frame)
        self._labels = key_columns(spec.key_names, [r["key"] for r in reports])
        if spec.window:
            ends = [Text(time_cell(r["window"]["end"])) for r in reports]
            self._labels.insert(0, TableColumn("until (UTC)", ends))
        self._values = [
            figures(name, (number(r[name]) for r in reports)) for name in ("n", "successes")
        ]
        if spec.alerts:
            self._values.insert(
                0, TableColumn("alerts", [alert_cell(r["alerts"]) for r in reports])
            )
        for item in spec.report:
            null, values = null_cell(spec, item.measure), (r[item.name] for r in reports)
            cells = (null if v is None else measure_cell(v, item.measure) for v in values)
            self._values.append(figures(printable(item.name), cells))
        title, sketches = "", [""] * len(reports)
        # Reports lack the effective counts of `stratify` and `cluster`, so a sketch would mislead.
        if not (spec.stratify or spec.cluster):
            title, sketches = density_sketches(spec, reports)
        self._sketch = TableColumn(title, [Text(sketch, "cyan") for sketch in sketches])

    def lines(self, width: int) -> list[Text]:
        shorten(self._labels, min(width * 2 // 3, width - GAP - self._sketch.width))
        return aligned(self._labels, [*self._values, self._sketch], width)


def shorten(labels: list[TableColumn], room: int) -> None:
    """Narrows the columns that name the rows, if together they are wider than the room."""
    if width_of(labels) > room and labels:
        share = max(_NARROWEST_KEY, (room + GAP) // len(labels) - GAP)
        for label in labels:
            label.width = min(label.width, share)


def aligned(labels: list[TableColumn], values: list[TableColumn], width: int) -> list[Text]:
    """A table's lines. Columns that don't fit go in a second table, which repeats the labels."""
    tables = [list(labels)]
    for column in values:
        is_full = width_of([*tables[-1], column]) > width
        if is_full and len(tables[-1]) > len(labels):
            tables.append(list(labels))
        tables[-1].append(column)
    lines: list[Text] = []
    for columns in tables:
        lines += [Text()] if lines else []
        rows = zip(*(column.padded() for column in columns), strict=True)
        lines += [Text(" " * GAP).join(row) for row in rows]
    for line in lines:
        line.rstrip()
    return lines


def width_of(columns: list[TableColumn]) -> int:
    return sum(column.width + GAP for column in columns) - GAP


def figures(title: str, cells: Iterable[str]) -> TableColumn:
    return TableColumn(title, list(map(Text, cells)), is_right_aligned=True)


def key_columns(
    fields: Sequence[str], keys: Sequence[Mapping[str, str | None]]
) -> list[TableColumn]:
    """A column for each key field. A key from an old spec may lack a field, and gets a blank."""
    return [
        TableColumn(printable(name), [key_cell(key.get(name, "")) for key in keys])
        for name in fields
    ]


def paragraph(text: str, width: int, style: str = "") -> list[Text]:
    return [Text(line, style) for line in wrap(printable(text), width)]


def key_cell(value: str | None) -> Text:
    return Text("null", "dim") if value is None else Text(printable(value).replace("\t", "\\t"))
