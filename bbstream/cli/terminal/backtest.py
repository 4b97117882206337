"""Prints a backtest on a terminal: what changed, the incidents, and a summary of each key."""

import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from bbstream.backtest import Backtest, Change, Incident, KeySummary, Period
from bbstream.backtest.incidents import in_order
from bbstream.cli.terminal.strips import strip_column
from bbstream.cli.terminal.table import (
    GAP,
    PipeConsole,
    TableColumn,
    aligned,
    figures,
    key_cell,
    key_columns,
    paragraph,
    shorten,
    width_of,
)
from bbstream.clock import format_time
from bbstream.spec.durations import format_length
from bbstream.text import counted, exact_percent

_NARROWEST_STRIP, _WIDEST_STRIP = 30, 60
_SPLIT_OFF, _ANOTHER_END = "split off", "with another end"
_KINDS = (Change.NEW, Change.GONE, Change.EARLIER, Change.LATER, _SPLIT_OFF, _ANOTHER_END)
_CHANGE_STYLES = {Change.NEW: "bold yellow", Change.GONE: "bold magenta"}


def print_backtest(result: Backtest, top: int, *, lists_incidents: bool) -> None:
    console = PipeConsole()
    has_colour = console.color_system is not None and not console.no_color
    console.print_lines(_Page(result, console.room, top, has_colour).lines(lists_incidents))


class _Page:
    """Lays a backtest out as lines of a given width. Each table has at most `top` rows."""

    def __init__(self, result: Backtest, width: int, top: int, has_colour: bool) -> None:
        self._result = result
        self._width = width
        self._top = top
        self._has_colour = has_colour

    def lines(self, lists_incidents: bool) -> Iterator[Text]:
        result = self._result
        length = format_length(result.period.length)
        yield from self._words(f"{result.spec.name}, {result.period} ({length})", "bold")
        if result.old:
            yield from self._changes()
        elif lists_incidents:
            none = "No incidents." if result.spec.alerts else "No incidents: the spec has no alert."
            yield from self._incidents(_by_alert(result.incidents) or none, result.incidents)
        if result.keys:
            yield from self._keys()

    def _changes(self) -> Iterator[Text]:
        result = self._result
        changed = [each for each in result.incidents if _differences(each)]
        unchanged = [each for each in result.incidents if not _differences(each)]
        kinds = Counter(map(_kind, changed))
        counts = [f"{kinds[kind]:,} {kind}" for kind in _KINDS if kinds[kind]]
        own = [each for each in result.incidents if each.change is not Change.GONE]
        if changed:
            totals = f"Before: {self._total(result.old_incidents)}. Now: {self._total(own)}."
            yield from self._incidents(f"Changed: {', '.join(counts)}", changed, totals)
        else:
            yield Text()
            yield from self._words(
                "Nothing changes." if own else "Nothing changes: neither spec raises an incident."
            )
        if unchanged:
            yield from self._incidents(f"Unchanged: {_by_alert(unchanged)}", unchanged)

    def _total(self, incidents: Sequence[Incident]) -> str:
        length = sum(each.period.within(self._result.period).length for each in incidents)
        total = f"{counted(len(incidents), 'incident')}, {format_length(length)} in all"
        return total if incidents else "no incidents"

    def _incidents(
        self, title: str, incidents: Sequence[Incident], note: str = ""
    ) -> Iterator[Text]:
        yield Text()
        yield from self._words(title, "bold")
        yield from self._words(note)
        if not incidents:
            return
        period = self._result.period

        def weight(each: Incident) -> tuple[bool, int, int]:
            return each.change in _CHANGE_STYLES, _length(each, period), each.failures

        shown = in_order(sorted(incidents, key=weight, reverse=True)[: self._top])
        labels = [
            TableColumn("start", [Text(format_time(each.start)) for each in shown]),
            *key_columns(self._result.key_fields, [each.named_key for each in shown]),
            TableColumn("alert", [key_cell(each.alert) for each in shown]),
        ]
        length = TableColumn("length", [_length_cell(each, period) for each in shown], True)
        end = TableColumn("end", [_end_cell(each) for each in shown])
        n = figures("n", (f"{each.n:,}" for each in shown))
        failures = figures("failures", (f"{each.failures:,}" for each in shown))
        values, spare = [length, end, n, failures], [end, n]
        if any(map(_differences, shown)):
            cells = [
                Text(_differences(each), _CHANGE_STYLES.get(each.change or Change.SAME, "cyan"))
                for each in shown
            ]
            values, spare = [*values, TableColumn("change", cells)], [*spare, failures, length]
        yield from aligned(labels, self._fitted(labels, values, spare), self._width)
        if rest := len(incidents) - len(shown):
            yield from self._words(
                f"… and {rest:,} more. --top N or --format csv shows them.", "dim"
            )

    def _keys(self) -> Iterator[Text]:
        result = self._result
        shown, rest = result.keys[: self._top], result.keys[self._top :]
        labels = key_columns(result.spec.key_names, [result.spec.named(s.key) for s in shown])
        n = figures("n", (f"{each.n:,}" for each in shown))
        failures = figures("failures", (f"{each.failures:,}" for each in shown))
        values = [n, failures, figures("rate", _rates(shown))]
        if result.spec.objective is not None:
            values.append(figures("objective", (exact_percent(s.objective or 0) for s in shown)))
            values.append(TableColumn("budget spent", list(map(_budget_cell, shown)), True))
        if result.spec.alerts:
            lengths = (format_length(s.time_open) if s.incidents else "-" for s in shown)
            values.append(figures("incidents", (f"{len(each.incidents):,}" for each in shown)))
            values.append(figures("length", lengths))
        values = self._fitted(labels, values, [failures, n])
        yield Text()
        yield from self._words(_keys_title(result), "bold")
        yield from self._with_strips(shown, labels, values)
        if rest:
            troubled = sum(bool(each.incidents) for each in rest)
            yield from self._words(
                f"… and {counted(len(rest), 'more key')}, {troubled or 'none'} with incidents. "
                "--top N or --summary --format csv shows them.",
                "dim",
            )

    def _with_strips(
        self, keys: list[KeySummary], labels: list[TableColumn], values: list[TableColumn]
    ) -> Iterator[Text]:
        """Puts each key's bars beside its numbers if there is room, or else in a table below."""
        room = self._width - width_of([*labels, *values]) - GAP
        if room < _NARROWEST_STRIP or self._width == sys.maxsize:
            yield from aligned(labels, values, self._width)
            yield Text()
            values, room = [], self._width - width_of(labels) - GAP
        strips, marks = strip_column(keys, max(1, min(room, _WIDEST_STRIP)))
        header, *rows = aligned(labels, [*values, strips], sys.maxsize)
        indent = " " * (width_of([*labels, *values]) + GAP)
        yield header
        for row, own in zip(rows, marks, strict=True):
            yield row
            if own and not self._has_colour:
                yield Text(indent + own)
        mark = "Red" if self._has_colour else "^"
        legend = f" {mark} marks incidents." if any(marks) else ""
        yield from self._words(
            f"Bars show the share that failed, on each key's scale.{legend}", "dim"
        )

    def _fitted(
        self, labels: list[TableColumn], values: list[TableColumn], spare: list[TableColumn]
    ) -> list[TableColumn]:
        """Shortens the labels, and drops `spare` columns in order until a row fits the width."""
        needed = [each for each in values if not any(each is other for other in spare)]
        names = [each for each in labels if each.title != "start"]
        others = width_of([*labels, *needed]) - width_of(names)
        shorten(names, min(self._width // 2, self._width - others))
        for column in spare:
            if width_of([*labels, *values]) > self._width:
                values = [each for each in values if each is not column]
        return values

    def _words(self, text: str, style: str = "") -> list[Text]:
        return paragraph(text, self._width, style)


def _kind(changed: Incident) -> str:
    """How an incident changed. If an old one became several, the later ones are `split off`."""
    if changed.is_split_off:
        return _SPLIT_OFF
    return _ANOTHER_END if changed.change is Change.SAME else str(changed.change)


def _differences(incident: Incident) -> str:
    """How the incident differs from the old spec's, or "" if it doesn't."""
    if incident.change in _CHANGE_STYLES or incident.is_split_off:
        return _kind(incident)
    if not incident.was:
        return ""
    parts = []
    if delay := incident.start - incident.was[0].start:
        parts.append(f"{format_length(abs(delay))} {incident.change}")
    end, old_end = incident.end, max(incident.was, key=lambda each: each.period.end).end
    if end is None or old_end is None:
        parts += [] if end == old_end else ["stays open" if end is None else "now ends"]
    elif end != old_end:
        side = "sooner" if end < old_end else "later"
        parts.append(f"ends {format_length(abs(end - old_end))} {side}")
    if len(incident.was) > 1:
        parts.append(f"joins {len(incident.was):,}")
    return ", ".join(parts)


def _by_alert(incidents: Sequence[Incident]) -> str:
    counts = Counter(each.alert for each in incidents)
    parts = ", ".join(f"{count:,} {alert}" for alert, count in counts.most_common())
    total = counted(len(incidents), "incident")
    return f"{total} ({parts})" if len(counts) > 1 else total if counts else ""


def _keys_title(result: Backtest) -> str:
    if not result.spec.key_fields:
        return "The whole period"
    title = counted(len(result.keys), "key")
    if result.spec.objective is None:
        return title
    over = sum((each.budget_spent or 0) > 1 for each in result.keys)
    return f"{title}, {over:,} over budget" if over else f"{title}, none over budget"


def _length(incident: Incident, period: Period) -> int:
    return max(0, (period.end if incident.end is None else incident.end) - incident.start)


def _length_cell(incident: Incident, period: Period) -> Text:
    length = format_length(_length(incident, period))
    is_open = incident.end is None
    return Text(f"open {length}".removesuffix(" 0s"), "bold red") if is_open else Text(length)


def _end_cell(incident: Incident) -> Text:
    if incident.end is None:
        return Text("-")
    reason = f" ({incident.reason})" if incident.reason else ""
    return Text(format_time(incident.end) + reason)


def _rates(keys: Sequence[KeySummary]) -> list[str]:
    """The keys' rates, with enough digits that none is wrongly rounded to 100% or 0%."""
    rarer = (min(each.failures, each.n - each.failures) / each.n for each in keys if each.n)
    digits = max(2, -1 - math.floor(math.log10(min(filter(None, rarer), default=1))))
    return ["-" if each.rate is None else f"{each.rate:.{digits}%}" for each in keys]


def _budget_cell(key: KeySummary) -> Text:
    if (spent := key.budget_spent) is None:
        return Text("-")
    # Show decimals near 100%, where rounding would hide whether the key is over its budget.
    digits = 2 if round(spent, 2) == 1 != spent else 0
    return Text(f"{spent:,.{digits}%}", "bold red" if spent > 1 else "")
