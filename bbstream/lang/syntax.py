"""Splits text into statements, and parses each statement into a tree.

Statements are parsed one at a time, so that a mistake in one hides none in the others.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Protocol

from lark import Lark, Token, Tree, UnexpectedToken
from lark.common import LexerConf
from lark.lexer import BasicLexer

from bbstream.lang.diagnostics import Mistake
from bbstream.lang.syntax_errors import ALERT_CLAUSES, CONTINUES, RESERVED, unexpected
from bbstream.spec import limits
from bbstream.spec.builtins import BUILTINS

GRAMMAR = files("bbstream.grammar").joinpath("bbstream.lark").read_text("utf-8")
STARTS = ["statement", "condition"]

# The parser's tables are cached in a pickle. Loading a pickle can run code, so it is kept in
# `__pycache__`, which Python already trusts. Lark rebuilds the tables if it can't use the file.
_TABLES = Path(__file__).with_name("__pycache__") / "lalr.tables"


class _Lexer(BasicLexer):
    """A lexer that keeps comments and line ends.

    It skips Lark's check for clashing tokens, which takes seconds. A test makes that check.
    """

    __future_interface__ = 2

    def __init__(self, conf: LexerConf) -> None:
        conf = copy(conf)
        conf.ignore, conf.skip_validation = ["SPACE"], True
        super().__init__(conf)


def start_parsing(start: str, text: str = "") -> Any:
    """Make a parser to feed tokens to. Its `lexer_thread` yields the tokens of `text`."""
    return _lark().parse_interactive(text, start)


@cache
def _lark() -> Lark:
    with suppress(OSError):
        _TABLES.parent.mkdir(exist_ok=True)
    return Lark(GRAMMAR, start=STARTS, parser="lalr", lexer=_Lexer, cache=str(_TABLES))


_OPENERS = {")": "(", "]": "[", "}": "{"}
_BUILTIN_STARTS = {name.split()[0] for name in BUILTINS}


class Node(Protocol):
    """A parse tree. The grammar fixes the type of each child, which no annotation can express."""

    data: str
    children: list[Any]


class Statement:
    """The tokens of one statement, comments among them. A lone comment has no `words`."""

    def __init__(self, tokens: list[Token]) -> None:
        self.tokens = tokens
        self.words = [token for token in tokens if token.type != "COMMENT"]
        self.tree: Node = Tree("broken", [])  # `Builder` replaces this if the words parse

    @property
    def kind(self) -> str:
        """The name of the statement's rule in the grammar."""
        return str(self.tree.data)

    @property
    def line(self) -> int:
        return self.words[0].line or 1


def normalise(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def tokenize(text: str) -> list[Token]:
    return list(start_parsing("statement", text).lexer_thread.lex(None))


def split_statements(text: str) -> Iterator[Statement]:
    tokens = tokenize(text)
    closers = _match_brackets(tokens)
    before_clauses = _before_alert_clauses(tokens)
    current: list[Token] = []
    last = ""  # the type of the statement's latest token, ignoring comments
    open_until = -1
    for index, token in enumerate(tokens):
        inside = index <= open_until
        is_in_alert = index in before_clauses and bool(current) and current[0].type == "ALERT"
        if token == "\n" and (inside or last in CONTINUES or is_in_alert):
            continue
        if current and not inside and token.type in ("BREAK", "RBRACE"):
            yield Statement(current)
            current, last = [], ""
        if token.type == "BREAK" and not inside:
            continue
        current.append(token)
        last = last if token.type == "COMMENT" else token.type
        if (token == "{" and current[0].type == "TEST") or (token == "}" and not inside):
            yield Statement(current)
            current, last = [], ""
        else:
            open_until = max(open_until, closers.get(index, -1))
    if current:
        yield Statement(current)


def _before_alert_clauses(tokens: Sequence[Token]) -> set[int]:
    """The indexes of the line ends and comments just before `until`, `labels` or `annotations`."""
    found: set[int] = set()
    for index, token in reversed(list(enumerate(tokens[:-1]))):
        leads_on = index + 1 in found or tokens[index + 1].type in ALERT_CLAUSES
        if leads_on and (token == "\n" or token.type == "COMMENT"):
            found.add(index)
    return found


def _match_brackets(tokens: Sequence[Token]) -> dict[int, int]:
    """Map each opening bracket to its closing one, by index.

    A bracket that never closes is left out, so that it doesn't swallow the later lines.
    """
    closers = {}
    unclosed: dict[str, list[int]] = {opener: [] for opener in _OPENERS.values()}
    for index, token in enumerate(tokens):
        if token in unclosed:
            unclosed[token].append(index)
        elif token in _OPENERS and unclosed[_OPENERS[token]]:
            closers[unclosed[_OPENERS[token]].pop()] = index
    return closers


def parse_words(words: Sequence[Token], start: str = "statement") -> Node:
    """Parse one statement. A keyword is read as a name wherever the grammar takes no keyword."""
    _check_nesting(words)
    parser = start_parsing(start)
    for index, token in enumerate(words):
        try:
            _mark_builtin(parser, words[index : index + 2])
            _feed(parser, token)
        except UnexpectedToken:
            raise unexpected(words, index, accepted_after(words[:index], start)) from None
    try:
        tree: Node = parser.feed_eof(words[-1])
    except UnexpectedToken:
        raise unexpected(words, len(words), accepted_after(words, start)) from None
    return tree


def is_keyword(token: Token) -> bool:
    return token.type == token.upper() != "WORD"


def accepted_after(words: Sequence[Token], start: str = "statement") -> set[str]:
    """The types of token that can come next, or none if the words hold a mistake.

    A new parser is used, as one that has failed may have reduced a rule and lost some choices.
    """
    parser = start_parsing(start)
    with suppress(UnexpectedToken):
        for token in words:
            _feed(parser, token)
        return set(parser.accepts())
    return set()


def _mark_builtin(parser: Any, pair: Sequence[Token]) -> None:
    """Mark two words like `burning fast` as BUILTIN. They can't be a field's name and something
    else, because the grammar never allows a plain word right after a field."""
    is_pair = [token.type for token in pair] == ["WORD", "WORD"]
    if is_pair and pair[0].lower() in _BUILTIN_STARTS and "BUILTIN" in parser.choices():
        pair[0].type = pair[1].type = "BUILTIN"


def _feed(parser: Any, token: Token) -> None:
    if is_keyword(token) and token.type not in parser.choices() and token.type not in RESERVED:
        token.type = "WORD"
    parser.feed_token(token)


def nesting_change(token: Token) -> int:
    return (token in _OPENERS.values()) - (token in _OPENERS)


def _check_nesting(words: Sequence[Token]) -> None:
    depth = negations = 0
    for token in words:
        depth += nesting_change(token)
        negations = negations + 1 if token.type == "NOT" else 0
        if depth + negations > limits.NESTING:
            raise too_deep(token)


def too_deep(token: Token) -> Mistake:
    message = f"this is nested more than {limits.NESTING} deep"
    return Mistake(token, message, "write it with fewer brackets and `not`s")


def first_token(node: Node | Token) -> Token:
    while not isinstance(node, Token):
        node = next(child for child in node.children if child is not None)
    return node
