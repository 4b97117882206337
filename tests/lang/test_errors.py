"""Each file in errors/ is a faulty spec, and beside it is all that the user is told."""

from pathlib import Path

import pytest

from bbstream.errors import UsageError
from bbstream.lang import SpecError, load, parse, parse_duration, parse_requirement

CASES = sorted(Path(__file__).with_name("errors").glob("*.txt"))
BASE = "prior uniform; report mean\n"


def diagnostics(text):
    with pytest.raises(SpecError) as caught:
        parse(text)
    return caught.value.diagnostics


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_all_errors_are_reported_in_one_pass(case):
    with pytest.raises(SpecError) as caught:
        parse(case.read_text("utf-8"), origin=case.name)
    assert f"{caught.value}\n" == case.with_suffix(".expected").read_text("utf-8")


def test_a_diagnostic_is_data():
    (found,) = diagnostics("prior uniform\r\n\treport meen")
    assert (found.line, found.column, found.hint) == (2, 9, "did you mean `mean`?")


def test_a_distant_word_gets_no_guess():
    (found,) = diagnostics("prior uniform; report zebra")
    assert "did you mean" not in found.hint


def test_the_caret_allows_for_wide_characters():
    (found,) = diagnostics(BASE + "where 都市 = 1")
    assert str(found).splitlines()[2] == " " * len("  where ") + " " * 5 + "^"


def test_control_characters_are_spelt_out():
    (found,) = diagnostics(BASE + "by \x1b[31m")
    assert "\x1b" not in str(found)


@pytest.mark.parametrize(
    ("statement", "limit"),
    [
        ("where " + "(" * 5000 + "a == 1" + ")" * 5000, "32 deep"),
        ("where " + "not " * 5000 + "a == 1", "32 deep"),
        ("where " + ("not " * 9 + "(") * 20 + "a == 1" + ")" * 20, "32 deep"),
        ('test "t" { given {"a": ' + "[" * 5000 + "]" * 5000 + "}; expect n = 1 }", "32 deep"),
        ("#" * 300_000, "256 KiB"),
        ("where a == " + "9" * 5000, "100 characters"),
        (
            "report log_bayes_factor against=(mix " + "+".join(["1/33 uniform"] * 33) + ")",
            "32 comp",
        ),
        ("report " + ",".join(f"se as m{i}" for i in range(100)), "100 measures"),
        ("by " + ",".join(f"f{i}" for i in range(17)), "16 fields"),
        ("decay halflife 3651d", "3650d"),
    ],
    ids=lambda value: value[:20],
)
def test_limits_are_named_in_a_short_message(statement, limit):
    (found,) = diagnostics(BASE + statement)
    assert limit in str(found)
    assert len(str(found)) < 600


def test_a_clash_names_decay_by_its_keyword():
    (found,) = diagnostics(BASE + "decay halflife 1h; cluster by user")
    assert found.message == "`cluster` can't be used with `decay`"


def test_a_flood_of_errors_is_cut_short():
    assert len(diagnostics("nonsense\n" * 5000)) == 100


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding):
    path = tmp_path / "a.bbs"
    path.write_text(BASE + 'where city == "Zürich"', encoding)
    with pytest.raises(SpecError, match="save the file as UTF-8"):
        load(path)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("meen > 0.5", "--require:1:1.*meen"),
        ("mean >", "--require:1:7"),
        ('alerts.lwo == "ok"', "did you mean `low`"),
        ('alerts.low < "ok"', "use `==`"),
        ("alerts.low == true", "never true"),
        (" ", "needs a condition"),
    ],
)
def test_a_faulty_requirement(text, complaint):
    with pytest.raises(UsageError, match=complaint):
        parse_requirement(text, parse(BASE + "alert low when mean < 0.5"))


@pytest.mark.parametrize("text", ["", "10", "10 minutes", "-1m", "1M", "0.1ms", "9999d"])
def test_a_faulty_duration(text):
    with pytest.raises(UsageError):
        parse_duration(text)


@pytest.mark.parametrize(
    "line",
    [
        'alerts to webhook "htps:/host/s3cret"',
        'alerts to webhook "${HOST}/T0/s3cret" x',
        'alerts to webhook "${URL:-s3cret}" "s3cret"',
        'alerts to webhok "host/s3cret"',
        'alerts to "host/s3cret"',
        "alerts to webhook 'host/s3cret'",
        'alerts to webhook "host/s3cret',
        'alerts to alertmanager "https://a",\n  "hxxp:/b/s3cret"',
    ],
)
def test_a_mistyped_receiver_is_kept_secret(line):
    assert "s3cret" not in "".join(map(str, diagnostics(BASE + line)))
