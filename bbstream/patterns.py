"""Users' regular expressions. Polars runs them in linear time, with Rust's regex crate."""

import polars as pl


class BadPattern(Exception):
    """Its text goes after "this pattern"."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.hint = hint


def group_names(pattern: str) -> list[str]:
    try:
        # With no group at all, Polars would not look at the pattern.
        pl.Series([""]).str.contains(pattern)
        groups = pl.Series([""]).str.extract_groups(pattern).struct.fields
    except pl.exceptions.PolarsError as error:
        lines = str(error).splitlines()
        cause = next((line for line in lines if line.startswith("error: ")), "it is too large")
        raise BadPattern(
            f"can't be used: {cause.removeprefix('error: ')}",
            "the syntax is RE2's, with no look-around or back-reference",
        ) from None
    if not (names := [name for name in groups if not name.isdigit()]):
        raise BadPattern("has no named group", r"name each field, as in (?P<status>\\d+)")
    return names
