"""Finds the blocks of a Markdown page, and compares what one shows with what was printed."""

import re
import textwrap
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from tools.manual import ROOT

HELP = ROOT / "tests/manual/help.md"  # runs the examples that each `--help` ends with

_FENCE = re.compile(
    r'^(?P<indent> *)```(?P<language>\w*)(?: title="(?P<title>[^"]+)")?\n'
    r"(?P<body>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)
_COMMENT = re.compile(
    r"^(?P<indent> *)<!-- (?P<language>needs|unseen):\s(?P<title>)(?P<body>.*?) *-->$",
    re.MULTILINE | re.DOTALL,
)
_FENCE_MARK = re.compile(r"^[ >]*(```|~~~)", re.MULTILINE)
_TIME = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?"
_THOUSANDS = r"\b\d{1,3}(?:,\d{3})+\b"
# A command goes on past a line that ends in a backslash. Its output lasts until the next `$ `.
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    language: str
    title: str | None
    text: str
    line: int
    indent: str
    span: tuple[int, int]  # where its text lies in the page


def all_pages() -> list[Path]:
    """The slowest comes first, so that tests in parallel don't end by waiting for it."""
    return [HELP, ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks_of(page: str) -> list[Block]:
    """Returns the page's fences, and its comments that start with `needs:` or `unseen:`."""
    if stray := _FENCE_MARK.search(_FENCE.sub("", page)):
        raise ValueError(f"this fence can't be read: {stray.string[stray.start() :][:60]!r}")
    found = sorted([*_FENCE.finditer(page), *_COMMENT.finditer(page)], key=re.Match.start)
    return [
        Block(
            language=each["language"],
            title=each["title"] or None,
            text=re.sub(f"(?m)^{each['indent']}", "", each["body"]),
            line=page.count("\n", 0, each.start()) + 1,
            indent=each["indent"],
            span=each.span("body"),
        )
        for each in found
    ]


def needs_of(block: Block) -> list[str]:
    return block.text.split(", ") if block.language == "needs" else []


def with_texts(page: str, texts: dict[Block, str]) -> str:
    """Returns the page with new text in some of its blocks."""
    for block in sorted(texts, key=lambda block: block.span, reverse=True):
        start, end = block.span
        page = page[:start] + textwrap.indent(texts[block], block.indent) + page[end:]
    return page


def commands_of(block: Block) -> list[tuple[str, str]]:
    """Returns each command of a `console` block, with the output that the page shows for it."""
    if not block.text.startswith("$ "):
        raise ValueError(f"line {block.line}: a console block must start with `$ `")
    return _COMMAND.findall(block.text)


def matches(shown: str, printed: str) -> bool:
    """A line `...` stands for any number of lines, and `...` within a line for any text."""
    pattern = "".join(
        r"(?:.*\n)*" if line.strip() == "..." else re.escape(line).replace(r"\.\.\.", ".*") + "\n"
        for line in tidy(shown).splitlines()
    )
    return re.fullmatch(pattern, tidy(printed)) is not None


def roughly(text: str) -> str:
    """Makes all times alike, and rounds each number that has a comma to three digits."""
    text = re.sub(_TIME, "TIME", text)
    return re.sub(_THOUSANDS, lambda number: f"{int(number[0].replace(',', '')):.2e}", text)


def corrected(shown: str, printed: str) -> str:
    """Returns what the page should show, with its `...` kept if the other lines can be mended."""
    lines = tidy(printed).splitlines()
    mended = "".join(
        (line if "..." in line else [*get_close_matches(line, lines), line][0]) + "\n"
        for line in tidy(shown).splitlines()
    )
    return mended if matches(mended, printed) else tidy(printed)


def tidy(output: str) -> str:
    """Drops the spaces at the end of each line, and blank lines at the start and the end."""
    text = "\n".join(line.rstrip() for line in output.splitlines()).strip("\n")
    return text and text + "\n"
