"""Prints the result of `blame` on a terminal: each key's verdict, and a table of its slices."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from bbstream.causes import Finding, Verdict, wording
from bbstream.causes.inquiry import Answer
from bbstream.cli.terminal.table import (
    PipeConsole,
    TableColumn,
    aligned,
    figures,
    key_cell,
    paragraph,
    shorten,
)
from bbstream.clock import format_time
from bbstream.engine import Key
from bbstream.text import counted, percent, printable

_FIGURES_WIDTH = 45
_COUNTED_AS = {
    Verdict.SLICES: "with a slice to blame",
    Verdict.ALIKE: "where all slices changed alike",
    Verdict.MIX: "where a bad slice grew",
    Verdict.UNCLEAR: "where no slice stands out",
    Verdict.UNCHANGED: "where nothing changed",
}


def print_answer(answer: Answer, top: int) -> None:
    console = PipeConsole()
    console.print_lines(_lines(answer, top, console.room))


def other_verdicts(answer: Answer, top: int) -> Iterator[str]:
    """Lines for what JSON and CSV omit: keys with no slice to blame, and later falls in rate."""
    others = [(key, each) for key, each in answer.findings.items() if not each.slices]
    for key, finding in others[:top]:
        yield printable(": ".join(filter(None, [_title(answer, key, finding), finding.text])))
    yield from _rest([finding for _, finding in others[top:]])
    for key, finding in list(answer.findings.items())[:top]:
        if finding.later:
            yield printable(f"{_title(answer, key, finding)}: {_later(finding, finding.later)}")


def _lines(answer: Answer, top: int, width: int) -> Iterator[Text]:
    findings = list(answer.findings.items())
    for key, finding in findings[:top]:
        yield from paragraph(_title(answer, key, finding), width, "bold")
        yield from paragraph(_summary(finding) if finding.slices else finding.text, width)
        if finding.slices:
            yield Text()
            yield from _table(finding, width)
        if finding.later:
            yield from paragraph(_later(finding, finding.later), width, "bold")
        yield Text()
    rest = _rest([finding for _, finding in findings[top:]])
    for line in (*rest, f"Fields looked at: {', '.join(answer.fields)}."):
        yield from paragraph(line, width, "dim")


def _title(answer: Answer, key: Key, finding: Finding) -> str:
    values = ("null" if value is None else value for value in key)
    parts = [f"{name} {value}" for name, value in zip(answer.key_fields, values, strict=True)]
    if finding.onset is not None:
        start, end = format_time(finding.onset), finding.end
        when = f"since {start}" if end is None else f"from {start} to {format_time(end)}"
        parts.append(f"{when} UTC" if parts else f"{when[0].upper()}{when[1:]} UTC")
    return ", ".join(parts)


def _summary(finding: Finding) -> str:
    assert finding.rate is not None
    if finding.before is None:
        return f"The rate is {percent(finding.rate)}. {wording.NO_PAST}"
    return f"The rate {wording.moved(finding.before, finding.rate)}."


def _later(finding: Finding, onset: int) -> str:
    """Says how to see a later fall in the rate, and announces it unless `finding.text` does."""
    hint = f"To see it, add --at '{format_time(onset)}'."
    return f"{wording.LATER} {hint}" if finding.slices else hint


def _table(finding: Finding, width: int) -> list[Text]:
    slices = finding.slices
    labels = [TableColumn("slice to blame", [key_cell(str(each)) for each in slices])]
    shorten(labels, max(width - _FIGURES_WIDTH, width // 2))
    no_before = "-" if finding.before is None else "new"
    cells = {
        "n": [f"{each.n:,}" for each in slices],
        "failures": [f"{each.failures:,}" for each in slices],
        "rate": [percent(each.rate) for each in slices],
        "before": [no_before if e.before is None else percent(e.before) for e in slices],
        "share": [f"{each.share:.0%}" for each in slices],
    }
    return aligned(labels, [figures(title, each) for title, each in cells.items()], width)


def _rest(findings: list[Finding]) -> Iterator[str]:
    if counts := Counter(each.verdict for each in findings):
        kinds = (f"{counts[each]:,} {words}" for each, words in _COUNTED_AS.items() if counts[each])
        yield f"… and {counted(len(findings), 'more key')}: {', '.join(kinds)}. --top N shows them."
