from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lsprotocol import types

from bbstream import SpecError, parse
from bbstream.editor.problems import diagnostics, quick_fixes
from tests.editor.support import MODEL, covered, document, edited, index, whole

ENCODINGS = ["utf-8", "utf-16", "utf-32"]


def fixed(text, encoding="utf-16"):
    actions = quick_fixes(document(text, encoding), "spec", whole(text))
    return [edited(text, action.edit.changes["spec"], encoding) for action in actions]


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("report Varience", "report variance"),
        ("report stddev", "report se"),
        ("report se median", "report se, median"),
        ("report interval level=90% se, map", "report interval level=90%, se, map"),
        ("report interval levle=90%", "report interval level=90%"),
        ("report interval level=90", "report interval level=90%"),
        ("alert a when intervl.low > 0.5", "alert a when interval.low > 0.5"),
        ("alert a when mean < 99.5", "alert a when mean < 99.5%"),
        ("by `a city`; alert a when a_city == 1", "by `a city`; alert a when `a city` == 1"),
        ("by `a city`; alert a when `a cty` == 1", "by `a city`; alert a when `a city` == 1"),
        ("windwo 5m", "window 5m"),
        ("window 5m evrey 1m", "window 5m every 1m"),
        ("parse as nginx", "parse as combined"),
        ("by $topc", "by $topic"),
        ('by "a city"', "by `a city`"),
        ("by in", "by `in`"),
        ("by a,\nwindow 1m", "by a\nwindow 1m"),
        ("where a = 1", "where a == 1"),
        ("where a <> 1", "where a != 1"),
        ("where a ≥ 1", "where a >= 1"),
        ("where a == 1 && b == 2", "where a == 1 and b == 2"),
        ("where a==1||b==2", "where a==1 or b==2"),
        ("where !(a == 1)", "where not (a == 1)"),
        ("where a!=null", "where a is not null"),
        ("where a == eu", 'where a == "eu"'),
        ("where a == “e u”", 'where a == "e u"'),
        ("where a in (1, 2", "where a in (1, 2)"),
        ("// a note", "# a note"),
        ("counts failures of n", "counts failures failures of n"),
        (
            "window 1m; forget after 1h; report n over 1d",
            "window 1m; forget after 1d; report n over 1d",
        ),
        (
            'alert low when n > 1; test "t" { expect alerts.lwo = "ok" }',
            'alert low when n > 1; test "t" { expect alerts.low = "ok" }',
        ),
    ],
)
def test_a_quick_fix_leaves_nothing_to_complain_of(wrong, right):
    assert fixed(MODEL + wrong) == [MODEL + right]
    assert parse(MODEL + right).warnings == ()


def test_each_of_two_guesses_is_a_fix():
    text = MODEL + "window 1h; report n over "
    assert fixed(text + "90m") == [text + "1h", text + "2h"]


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("# Coins\nreport mean", "# Coins\nprior uniform\nreport mean"),
        ("prior uniform  # flat\r\n", "prior uniform  # flat\r\nreport mean, interval\r\n"),
        ("prior uniform\nreport burn\n", "prior uniform\nobjective 99.9%\nreport burn\n"),
        (
            "by a\nprior uniform\nreport n over 1h",
            "by a\nwindow 1m\nprior uniform\nreport n over 1h",
        ),
        (
            'prior uniform\ntest "t" {\n  expect n = 0\n}',
            'prior uniform\nreport mean, interval\ntest "t" {\n  expect n = 0\n}',
        ),
    ],
)
def test_a_missing_statement_is_added_in_its_usual_place(wrong, right):
    assert fixed(wrong) == [right]
    assert parse(right).warnings == ()


def test_an_empty_spec_can_be_fixed_into_one_that_runs():
    (text,) = fixed(fixed("# New")[0])
    assert text == "# New\nprior uniform\nreport mean, interval\n"


def test_only_the_lines_asked_about_get_fixes():
    second = types.Range(types.Position(1, 0), types.Position(1, 0))
    actions = quick_fixes(document("prior unifrom\nreport meen"), "spec", second)
    assert [action.title for action in actions] == ["Change to mean"]


def test_the_errors_are_those_of_check():
    text = (Path(__file__).parents[1] / "lang/errors/typing.txt").read_text("utf-8")
    with pytest.raises(SpecError) as caught:
        parse(text)
    expected = [(d.line - 1, f"{d.message}\nhint: {d.hint}") for d in caught.value.diagnostics]
    assert [(d.range.start.line, d.message) for d in diagnostics(document(text))] == expected


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("#" * 300_000, "256 KiB"), ("by \ud800", "not UTF-8"), ("nonsense\n" * 101, "not a stat")],
    ids=["long", "surrogate", "flood"],
)
def test_what_stops_the_reading_is_reported_too(text, complaint):
    assert complaint in diagnostics(document(text))[0].message


@settings(max_examples=40)
@given(
    st.text("aé都😀\u0301\t\x0c\x85\u2028", max_size=6),
    st.sampled_from(["\n", "\r\n", "\r", ";\t"]),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(ENCODINGS),
)
def test_positions_are_right_in_any_script(word, gap, bom, encoding):
    text = f"{bom}by `a{word}`{gap}prior uniform{gap}report se as `b{word}`, meen # {word}"
    held = document(text, encoding)
    (found,) = diagnostics(held)
    assert covered(text, found.range, encoding) == "meen"
    assert held.offset(found.range.start) == held.source.index("meen")
    assert index(text, held.position(len(held.source)), encoding) == len(text)
    assert fixed(text, encoding) == [text.replace("meen", "mean")]


def test_a_position_past_an_end_stands_for_that_end():
    held = document("by 都市\r\nx")
    assert [held.offset(types.Position(line, 99)) for line in (0, 1, 2)] == [5, 7, 7]
