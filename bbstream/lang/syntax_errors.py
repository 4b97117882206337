"""Writes the message for a syntax error, with a hint for each common mistake."""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise

from lark import Token

from bbstream.lang.diagnostics import (
    Fix,
    Mistake,
    Replacement,
    closest,
    did_you_mean,
    one_of,
    quoted,
    replacement,
    rewrite,
    suggest,
    with_fix,
)
from bbstream.spec.builtins import BUILTINS
from bbstream.spec.measures import MEASURES
from bbstream.spec.model import STATEMENTS
from bbstream.spec.statements import TEST_STATEMENTS
from bbstream.text import either

CONTINUES = {"COMMA", "PLUS", "AND", "OR"}
ALERT_CLAUSES = ("UNTIL", "LABELS", "ANNOTATIONS")
OPERATOR_TYPES = {"ORDER", "EQUALITY"}
RESERVED = {"AND", "OR", "NOT", "IN"}

BY_FIRST_WORD = {
    info.keyword.split()[0]: info
    for info in (*STATEMENTS.values(), *TEST_STATEMENTS)
    if "…" not in info.keyword
}
EXAMPLES = {word: info.example for word, info in BY_FIRST_WORD.items()}

NULL_HINT = "write `is null` or `is not null`"
OBJECTIVE_HINT = "`objective` stands only in P(rate < objective) and Beta(mean=objective, …)"
DECIMAL_COMMA = "write decimals with a point and no separators, as in 0.5 and 1000"

_DESCRIPTIONS = {
    "WORD": "a name",
    "NUMBER": "a number",
    "STRING": "a string in double quotes",
    "DURATION": "a duration",
    "ORDER": "a comparison",
    "COMMA": "`,`",
    "EQUALS": "`=`",
    "PLUS": "`+`",
    "STAR": "`*`",
    "COLON": "`:`",
    "LPAR": "`(`",
    "RPAR": "`)`",
    "LSQB": "`[`",
    "RSQB": "`]`",
    "LBRACE": "`{`",
    "RBRACE": "`}`",
    "$END": "the end of the statement",
}
_NAME_FIELDS = {
    *("WHERE", "TRIAL", "SUCCESS", "WEIGHT", "COUNTS", "PER", "BY", "COMPARE", "TIME"),
    *("STRATIFY", "CLUSTER", "BLAME"),
}
# Token types that "expected …" messages omit, since "a name" and "a comparison" cover them.
_UNSPOKEN = {"BACKTICKED", "METADATA", "EQUALITY", "BUILTIN"}

_CURLY_QUOTES = "“”„‘’«»"  # noqa: RUF001
_DASHES = "−–—"  # noqa: RUF001
_STRAYS = {
    _CURLY_QUOTES: 'use straight double quotes, as in "eu"; a word processor curls them',
    "'": 'strings take double quotes, as in "eu"',
    '"': "close the string with a double quote on the same line",
    "`": "close the name with a backtick on the same line",
    "&": "write `and`",
    "|": "write `or`",
    "!": "write `not`, or `!=` to compare",
    "$": 'a variable goes inside a string, as in "${TOPIC}"',
    "/": "a comment starts with `#`, and a path goes in double quotes",
    "≤≥≠": "write `<=`, `>=` or `!=`",
    _DASHES: "write a plain hyphen: -",
}
# Other languages' operators, and what to write here in their place.
_SIGNS = {
    **{"&&": "and", "&": "and", "||": "or", "|": "or", "!": "not", "//": "#"},
    **{"≤": "<=", "≥": ">=", "≠": "!=", "<>": "!=", "===": "=="},
    **dict.fromkeys(_DASHES, "-"),
}
_NULL_TESTS = {"==": "is null", "!=": "is not null"}


def unexpected(words: Sequence[Token], index: int, accepted: set[str]) -> Mistake:
    """The mistake at `words[index]`, or at the statement's end if it has no such word."""
    if mistake := _run_on(words[: index + 1]) or _streak_of_builtin(words[: index + 1]):
        return mistake
    if index == len(words):
        token = _after(words[-1])
        message = f"expected {_describe(accepted)} after {quoted(words[-1])}"
        return Mistake(token, message, _hint_at_end(words, accepted))
    token = words[index]
    if token.type == "STRAY":
        return _stray(words[index:])
    if index == 0 and "PRIOR" in accepted:
        return Mistake(token, f"{quoted(token)} is not a statement", _statement_hint(token))
    message = f"expected {_describe(accepted)}, but found {quoted(token)}"
    hint = _misplaced(words, index) or _symbol_hint(words, index, accepted)
    return Mistake(token, message, hint or _word_hint(words, index, accepted) or _example(words))


def _has_decimal_comma(words: Sequence[Token]) -> bool:
    return any(
        (left.type, comma.type) == ("NUMBER", "COMMA")
        and right[0].isdigit()
        and (left.end_pos, comma.end_pos) == (comma.start_pos, right.start_pos)
        for left, comma, right in zip(words, words[1:], words[2:], strict=False)
    )


def _run_on(words: Sequence[Token]) -> Mistake | None:
    """Report a trailing `,` or `and` as the error if the next line looks like a new statement."""
    for last, first in pairwise(words[-4:]):
        if last.type in CONTINUES and last.line != first.line and first.lower() in EXAMPLES:
            message = f"this {quoted(last)} continues the statement on the next line"
            hint = with_fix("remove it, or finish the statement", rewrite("", last))
            return Mistake(last, message, hint)
    return None


def streak_refused(token: Token, builtin: str, word: str) -> Mistake:
    hint = f"it knows when to fire and when to end, so remove the `{word}`"
    return Mistake(token, f"`{builtin}` takes no `{word}`", hint)


def _streak_of_builtin(words: Sequence[Token]) -> Mistake | None:
    """Report that a built-in condition takes no `for`, rather than that its `for` is malformed."""
    builtin = " ".join(word.lower() for word in words if word.type == "BUILTIN")
    streak = next((word for word in words if word.type == "FOR"), None)
    return streak_refused(streak, builtin, "for") if streak and builtin in BUILTINS else None


def _stray(words: Sequence[Token]) -> Mistake:
    """The mistake for `words[0]`, a character that starts no token."""
    token = words[0]
    hint = next((hint for chars, hint in _STRAYS.items() if token in chars), None)
    if hint and (fix := _straight_quotes(words) or _own_sign(words)):
        hint = with_fix(hint, fix)
    name = unicodedata.name(token, f"U+{ord(token):04X}").lower()
    general = "remove it, or put the field that holds it in backticks"
    return Mistake(token, f"unexpected character {token} ({name})", hint or general)


def _straight_quotes(words: Sequence[Token]) -> Fix | None:
    quotes = [w for w in words if w.line == words[0].line and w in {*_CURLY_QUOTES, "'", '"'}]
    if len(quotes) < 2 or quotes[0] is not words[0]:
        return None
    return Fix("Use straight double quotes", tuple(replacement('"', each) for each in quotes[:2]))


def _own_sign(words: Sequence[Token]) -> Fix | None:
    """Offer a fix if `words` start with another language's operator, such as `&&` for `and`."""
    for sign in (words[:2], words[:1]):
        if ours := _SIGNS.get("".join(sign)):
            after = words[len(sign) : len(sign) + 1]
            if not ours.isalpha():
                return rewrite(ours, sign[0], sign[-1])
            # `a&&b` needs spaces once it is `a and b`.
            is_tight = bool(after) and after[0].start_pos == sign[-1].end_pos
            text = f"{ours} " if ours == "not" else f" {ours} "
            return rewrite(text if is_tight else ours, sign[0], sign[-1])
    return None


def _statement_hint(token: Token) -> str:
    if token.type in CONTINUES:
        return f"to continue a statement, put {quoted(token)} at the end of the line before"
    if token.upper() in ALERT_CLAUSES:
        return f"{quoted(token)} continues an `alert`, so put it on the line after one"
    return suggest(token, EXAMPLES, f"a statement starts with {either(EXAMPLES)}")


def _hint_at_end(words: Sequence[Token], accepted: set[str]) -> str:
    if "RPAR" in accepted:
        end = words[-1].end_pos or 0
        return with_fix("a `(` is never closed", Fix("Add the )", (Replacement(end, end, ")"),)))
    if hint := _builtin_hint(words, len(words)):
        return hint
    if words[0].type == "FROM" and words[1:] and words[1].type == "PROMETHEUS":
        return 'give its URL and a selector: from prometheus "${URL}" "http_requests_total"'
    if accepted == {"EQUALS"}:
        return _two_words(words, len(words))
    if "ORDER" in accepted and words[0].type == "WHERE":
        return f"compare it with something, as in {words[-1]} == true"
    return _example(words)


def _symbol_hint(words: Sequence[Token], index: int, accepted: set[str]) -> str | None:
    token, previous = words[index], words[index - 1]
    if _has_decimal_comma(words[max(0, index - 2) : index + 2]):
        return DECIMAL_COMMA
    if token == "=" and accepted == OPERATOR_TYPES:
        return "parameters take no brackets, as in: predictive M=10"
    if token == "=" and "ORDER" in accepted:
        return with_fix("write `==` to compare", rewrite("==", token))
    if previous + token in ("<>", "==="):
        fix = rewrite(_SIGNS[previous + token], previous, token)
        return with_fix("the comparisons are == != < <= > >=", fix)
    if "DURATION" in accepted or (previous.type == "NUMBER" and "EVENTS" in accepted):
        return "a duration is written 500ms, 30s, 15m, 1h or 7d; " + _example(words)
    if token.lower() == "null" and previous.type == "EQUALITY":
        test = _NULL_TESTS[previous]
        gap = " " * (words[index - 2].end_pos == previous.start_pos)
        return with_fix(NULL_HINT, rewrite(gap + test, previous, token))
    if token.type == "DURATION" and previous.type in OPERATOR_TYPES and "STRING" in accepted:
        return _written("to compare a field with a duration, quote it", f'"{token}"', token)
    if token.type in RESERVED and "BACKTICKED" in accepted:
        return _written(f"if {token} is a field, put it in backticks", f"`{token}`", token)
    return None


def _misplaced(words: Sequence[Token], index: int) -> str | None:
    token, previous = words[index], words[index - 1]
    if token.lower() == "objective" and previous.type in OPERATOR_TYPES:
        return OBJECTIVE_HINT
    if hint := _builtin_hint(words, index):
        return hint
    if words[0].type == "ALERT" and token.upper() in ("FOR", *ALERT_CLAUSES):
        return "an alert's parts come in the order: when, for, until, labels, annotations"
    if words[0].type in ("SUCCESS", "COUNTS") and token.lower() in ("as", "where", "for"):
        return "a named outcome's parts come in the order: as NAME, where, for"
    if words[0].type == "WINDOW" and token.lower() in ("every", "offset"):
        return "a window's parts come in the order: every, offset, grace"
    return None


def _builtin_hint(words: Sequence[Token], index: int) -> str | None:
    """The hint for an alert that stops after half of a built-in condition."""
    names = [name for name in BUILTINS if name.split()[0] == words[index - 1].lower()]
    return f"write {one_of(names)}" if names and words[0].type == "ALERT" else None


def _word_hint(words: Sequence[Token], index: int, accepted: set[str]) -> str | None:
    token, previous = words[index], words[index - 1]
    if token.type == "WORD" and (keyword := closest(token, keywords_among(accepted))):
        return did_you_mean(token, keyword)
    if token.type in ("WORD", "BACKTICKED") and "STRING" in accepted:
        rule = "text goes in double quotes"
        if previous.type == "EQUALITY" and "BACKTICKED" in accepted:
            rule = f"another field goes in backticks, and {rule}"
        return _written(rule, f'"{token.strip("`")}"', token)
    if token.type in ("NUMBER", "DURATION") and "BACKTICKED" in accepted:
        return f"a name that starts with a digit goes in backticks; {_example(words)}"
    if token.type == "STRING" and "BACKTICKED" in accepted:
        return _written("a name takes no quotes, or backticks", f"`{token[1:-1]}`", token)
    if accepted == {"EQUALS"} or token.type == previous.type == "WORD":
        return _two_words(words, index)
    return None


def _written(rule: str, text: str, token: Token) -> str:
    return with_fix(f"{rule}: {text}", rewrite(text, token))


def _two_words(words: Sequence[Token], index: int) -> str:
    """The hint for two words in a row, which the grammar takes for a measure and a parameter."""
    if words[0].type == "REPORT":
        hint = f"put commas between measures; {_example(words)}"
        before, second = words[index - 2], words[index - 1]
        if second.lower() not in MEASURES or before.type in ("REPORT", "COMMA", "AS"):
            return hint
        end = before.end_pos or 0
        return with_fix(hint, Fix(f"Put a comma before {second}", (Replacement(end, end, ","),)))
    if words[0].type in _NAME_FIELDS:
        return f"a field with spaces goes in backticks, as in `Order Date`; {_example(words)}"
    return _example(words)


def _example(words: Sequence[Token]) -> str:
    return f"for example: {EXAMPLES.get(words[0].type.lower(), 'n >= 20 and mean > 99%')}"


def keywords_among(accepted: set[str]) -> list[str]:
    return sorted(kind.lower() for kind in accepted - _DESCRIPTIONS.keys() - _UNSPOKEN)


def _describe(accepted: set[str]) -> str:
    keywords = [f"`{keyword}`" for keyword in keywords_among(accepted)]
    return either(keywords + [words for kind, words in _DESCRIPTIONS.items() if kind in accepted])


def _after(token: Token) -> Token:
    return Token("BREAK", "", line=token.line, column=(token.column or 1) + len(token))
