"""Reads single tokens. Numbers are read as exact fractions, so `99.5%` equals `0.995`."""

import json
import re
from collections.abc import Sequence
from fractions import Fraction

from lark import Token

from bbstream.lang.diagnostics import Mistake, did_you_mean, not_a_key_field, quoted, suggest
from bbstream.spec import limits
from bbstream.spec.conditions import Field, Value
from bbstream.spec.durations import UNITS, format_duration
from bbstream.spec.variables import KEY_VARIABLE, VARIABLE

METADATA = ("$key", "$time", "$topic", "$header.NAME")


def number(token: Token) -> Fraction:
    text = token.replace(" ", "").lower()
    numerator, _, denominator = text.rstrip("%").partition("/")
    exponent = numerator.partition("e")[2] or "0"
    out_of_range = Mistake(
        token,
        "this number is out of range",
        f"a number has at most {limits.NUMBER_LENGTH} characters, "
        f"and is 0 or from 1e-{limits.EXPONENT} to 1e{limits.EXPONENT} in size",
    )
    if len(text) > limits.NUMBER_LENGTH or abs(int(exponent)) > limits.EXPONENT:
        raise out_of_range
    divisor = 100 if text.endswith("%") else Fraction(denominator or 1)
    if not divisor:
        raise Mistake(token, "this divides by zero", "write a fraction such as 1/3")
    result = Fraction(numerator) / divisor
    if result and not Fraction(1, 10**limits.EXPONENT) <= abs(result) <= 10**limits.EXPONENT:
        raise out_of_range
    return result


def whole_number(token: Token, what: str, low: int = 1, high: int = limits.COUNT) -> int:
    result = number(token)
    if result.denominator != 1 or not low <= result <= high:
        hint = f"use a whole number from {low} to {high:,}"
        raise Mistake(token, f"{what} can't be {token}", hint)
    return int(result)


def proportion(token: Token, what: str, *, low: int = 0, ends: bool = False) -> Fraction:
    """Read a number between `low` and 1. With `ends`, it may also equal either of them."""
    result = number(token)
    if (low <= result <= 1) if ends else (low < float(result) < 1):
        return result
    allowed = f"from {low} to 1" if ends else f"above {low} and below 1"
    forgot_percent = 1 < abs(result) < 100 and low <= result / 100 and not token.endswith("%")
    hint = did_you_mean(token, f"{token}%") if forgot_percent else "write it as 0.95 or 95%"
    raise Mistake(token, f"{what} must be {allowed}, not {token}", hint)


def duration(token: Token, *, may_be_zero: bool = False) -> int:
    parts = re.findall(r"([0-9.]+)([a-z]+)", token.lower())
    total = sum(Fraction(amount) * UNITS[unit] for amount, unit in parts)
    shortest, longest = limits.DURATIONS
    if not (shortest <= total <= longest or (may_be_zero and total == 0)):
        hint = f"use a duration from {format_duration(shortest)} to {format_duration(longest)}"
        raise Mistake(token, f"the duration {token} is out of range", hint)
    if total % shortest:
        raise Mistake(token, f"{token} is not a whole number of milliseconds", "round it")
    return int(total)


def string(token: Token, key_names: Sequence[str] | None = None) -> str:
    """Read a string literal. It may hold `${key.FIELD}` only for the fields in `key_names`."""
    try:
        text: str = json.loads(token, strict=False)
        text.encode()
    except ValueError:
        hint = r"write a backslash as \\ (in a path, use /); the other escapes are JSON's"
        raise Mistake(token, "this string has an escape that means nothing", hint) from None
    for name in KEY_VARIABLE.findall(text):
        if key_names is None:
            hint = "an alert's messages and pages have the key's fields already"
            raise Mistake(token, "only an annotation can hold a key's value", hint)
        if name not in key_names:
            raise not_a_key_field(token, name, key_names)
    if "${" in VARIABLE.sub("", KEY_VARIABLE.sub("", text)):
        hint = "write ${NAME} or ${NAME:-default}"
        raise Mistake(token, "this string has a malformed variable", hint)
    return text


def path(token: Token) -> str:
    text = string(token)
    if not text or re.search(r"[\x00-\x1f]", text):
        hint = 'write a path with forward slashes, as in "data/events.csv"'
        raise Mistake(token, "this path is empty or has a control character", hint)
    return text


def regex(token: Token, *, needs_groups: bool = False) -> str:
    """Read a regular expression. One with a variable is checked later, once that has a value."""
    if not VARIABLE.search(pattern := string(token)):
        # Only Polars, which runs the pattern, can validate it. Import it late, as that is slow.
        from bbstream.patterns import BadPattern, check_pattern, group_names

        try:
            (group_names if needs_groups else check_pattern)(pattern)
        except BadPattern as error:
            raise Mistake(token, f"this pattern {error}", error.hint) from None
    return pattern


def value(token: Token) -> Value:
    if token.type == "STRING":
        return string(token)
    if token.type == "NUMBER":
        exact = number(token)
        return int(exact) if exact.denominator == 1 else float(exact)
    return token.type == "TRUE"


def key_text(token: Token) -> str:
    """Read a key's value. Keys are text, so `7` and `"7"` are the same."""
    return string(token) if token.type == "STRING" else token.lower()


def name(token: Token) -> str:
    if token == "``":
        raise Mistake(token, "this name is empty", "put a name between the backticks")
    return token.strip("`")


def field(token: Token) -> Field:
    if token.type != "METADATA":
        return Field(name(token))
    # After the dot comes a header's name or a part of a parsed key, whose letter case matters.
    base, dot, rest = token.partition(".")
    if base.lower() not in (("$key", "$header") if dot else METADATA):
        known = f"metadata is {', '.join(METADATA)}; put any other field in backticks"
        raise Mistake(token, f"unknown metadata {quoted(token)}", suggest(token, METADATA, known))
    return Field(base.lower() + dot + rest, is_metadata=True)
