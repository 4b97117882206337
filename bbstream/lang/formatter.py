"""`bbstream fmt`: one statement a line, even spacing, and the usual case for known words.

Only the space between tokens and their letter case change, so comments and meaning both survive.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from lark import Token

from bbstream.lang import literals
from bbstream.lang.reader import review
from bbstream.lang.syntax import Node, Statement, is_keyword, nesting_change, normalise
from bbstream.lang.syntax_errors import ALERT_CLAUSES, CONTINUES

_WIDTH = 100
_INDENT = "  "
_CAPITALISED = {"beta": "Beta", "m": "M"}


class _Piece(NamedTuple):
    token: Token
    text: str  # the token's spelling, with any space before it
    depth: int  # the number of brackets that are open after the token


def format_spec(text: str, *, origin: str = "<spec>") -> str:
    """Return the text in the standard layout, or raise `SpecError` if the spec has errors."""
    lines: list[str] = []
    indent, last_line = "", 0
    for statement in review(normalise(text), origin).checked().statements:
        first = statement.tokens[0]
        if first == "}":
            indent = ""
        elif lines and (first.line or 0) > last_line + 1:
            lines.append("")
        _append(lines, _pieces(statement), indent, last_line)
        if first.type == "TEST":
            indent = _INDENT
        last_line = statement.tokens[-1].line or 0
    return "\n".join(lines) + "\n"


def _append(lines: list[str], pieces: Sequence[_Piece], indent: str, last_line: int) -> None:
    """Add a statement's lines. A comment stays at the end of its line, or on a line of its own."""
    deeper = indent + 2 * _INDENT
    for is_comment, group in groupby(pieces, lambda piece: piece.token.type == "COMMENT"):
        run = list(group)
        if not is_comment:
            for clause in _clauses(run):
                lines += _wrap(clause, _INDENT if _starts_clause(clause[0]) else indent, deeper)
        else:
            if run[0].token.line == last_line:
                lines[-1] += "  " + run[0].token.rstrip()
            lines += [indent + p.token.rstrip() for p in run if p.token.line != last_line]
        indent, last_line = deeper, run[-1].token.line or 0


def _starts_clause(piece: _Piece) -> bool:
    return piece.token.type in ALERT_CLAUSES


def _clauses(pieces: Sequence[_Piece]) -> Iterator[Sequence[_Piece]]:
    """Split an alert before `until`, `labels` and `annotations`, which each start a line."""
    starts = [index for index, piece in enumerate(pieces) if not index or _starts_clause(piece)]
    return (pieces[start:end] for start, end in pairwise([*starts, len(pieces)]))


def _wrap(pieces: Sequence[_Piece], indent: str, deeper: str) -> list[str]:
    first, *others = _phrases(pieces, room=_WIDTH - len(deeper))
    lines = [indent + first.lstrip()]
    for phrase in others:
        if len(lines[-1]) + len(phrase) <= _WIDTH:
            lines[-1] += phrase
        else:
            lines.append(deeper + phrase.lstrip())
    return lines


def _phrases(pieces: Sequence[_Piece], room: int, depth: int = 0) -> Iterator[str]:
    """Split a statement where a line may break, going inside brackets only if it is too long."""
    start = 0
    for end, piece in enumerate(pieces, 1):
        if end == len(pieces) or (piece.token.type in CONTINUES and piece.depth <= depth):
            phrase, start = pieces[start:end], end
            text = "".join(part.text for part in phrase)
            if len(text) > room and any(part.depth > depth for part in phrase):
                yield from _phrases(phrase, room, depth + 1)
            else:
                yield text


def _pieces(statement: Statement) -> list[_Piece]:
    spellings = dict(_spellings(statement.tree))
    pieces, depth, previous = [], 0, Token("BREAK", "")
    for token in statement.tokens:
        depth += nesting_change(token)
        is_tight = (
            previous in ("(", "[", "{")
            or token in (")", "]", "}", ",", ":")
            or (token == "(" and previous.type == "WORD")
            or any(sign == "=" and id(sign) not in spellings for sign in (previous, token))
        )
        text = spellings.get(id(token)) or _plain_spelling(token)
        pieces.append(_Piece(token, text if is_tight else f" {text}", depth))
        previous = token
    return pieces


def _plain_spelling(token: Token) -> str:
    if token.type == "METADATA":
        return literals.field(token).name
    if is_keyword(token) or token.type in ("NUMBER", "DURATION", "BUILTIN"):
        return token.lower().replace(" ", "")
    return str(token)


def _spellings(node: Node) -> Iterator[tuple[int, str]]:
    """Yield the id and usual spelling of each token that is a word of the language.

    The parse tree is needed to tell the measure `Mean` from a user's field of that name.
    """
    match node.data, node.children:
        case "reported", [subject, _] if subject.data == "subject":
            yield id(subject.children[0]), subject.children[0].lower()
        case "tail", [name, quantity, *_]:
            yield from ((id(name), "P"), (id(quantity), quantity.lower()))
        case "distribution" | "argument" | "shape", [name, *_] if name.type == "WORD":
            yield id(name), _CAPITALISED.get(name.lower(), name.lower())
        case "check" | "assignment", [_, sign, _]:
            yield id(sign), str(sign)
        case "parse", [_, name, *_]:
            yield id(name), name.lower()
    for child in node.children:
        if child is not None and not isinstance(child, Token):
            yield from _spellings(child)
