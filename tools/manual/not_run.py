"""The fences that CI doesn't run. Any other fence that it can't run fails the manual's tests."""

from pathlib import Path

from tools.manual import ROOT
from tools.manual.pages import Block

# Under each reason, a page and the words that its fence starts with.
NOT_RUN = {
    "It installs something. `.ci/run` and `make test-install` install bbstream.": [
        ("README.md", "make demo"),
        ("docs/tutorial.md", "make demo"),
        ("docs/editors.md", "pip install"),
        ("docs/editors.md", "cd editors/vscode"),
    ],
    "It is a setting of a tool that CI lacks: Sloth, Pyrra, Neovim or pre-commit.": [
        ("docs/how-to/come-from-sloth.md", "version: prometheus/v1"),
        ("docs/how-to/come-from-sloth.md", "apiVersion: pyrra.dev"),
        ("docs/editors.md", "vim.filetype.add"),
        ("docs/testing.md", "repos:"),
    ],
    "It is no example, but a diagram, a formula, or a form with words to fill in.": [
        ("docs/architecture.md", "spec text"),
        ("docs/architecture.md", "lines, messages"),
        ("docs/architecture.md", "events "),
        ("docs/concepts/time.md", "09:00"),
        ("docs/measures.md", "Σ"),
        ("docs/real-traffic.md", "w "),
        ("docs/language.md", "alert NAME"),
        ("docs/language.md", "name NAME"),
        ("docs/running.md", "bbstream run SPEC"),
        ("docs/backtest.md", "bbstream backtest SPEC"),
    ],
    "It is a command's `--help`, whose examples run in tests/manual/help.md.": [
        ("docs/reference/commands.md", ""),
    ],
}


def is_excused(page: Path, block: Block) -> bool:
    return any(
        page.resolve() == ROOT / name and block.text.lstrip().startswith(start)
        for fences in NOT_RUN.values()
        for name, start in fences
    )
