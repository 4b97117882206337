"""Lark's parser for the grammar, set up to start quickly."""

from contextlib import suppress
from copy import copy
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from lark import Lark
from lark.common import LexerConf
from lark.lexer import BasicLexer

GRAMMAR = files("bbstream.grammar").joinpath("bbstream.lark").read_text("utf-8")
STARTS = ["statement", "condition"]

# Beside the bytecode, which is trusted as much. Lark builds the tables if it can't use this file.
_TABLES = Path(__file__).with_name("__pycache__") / "lalr.tables"


class _Lexer(BasicLexer):
    """Keeps comments and line ends. Checking for clashing tokens takes seconds, so a test does."""

    __future_interface__ = 2

    def __init__(self, conf: LexerConf) -> None:
        conf = copy(conf)
        conf.ignore, conf.skip_validation = ["SPACE"], True
        super().__init__(conf)


def start_parsing(start: str, text: str = "") -> Any:
    """A parser to feed tokens to. Its `lexer_thread` yields those of the text."""
    return _lark().parse_interactive(text, start)


@cache
def _lark() -> Lark:
    with suppress(OSError):
        _TABLES.parent.mkdir(exist_ok=True)
    return Lark(GRAMMAR, start=STARTS, parser="lalr", lexer=_Lexer, cache=str(_TABLES))
