"""Spans, objectives and `forget`, as the command runs them."""

import csv
import json
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

import bbstream
from bbstream.cli import main
from bbstream.lang.formatter import format_spec

START = 1_767_225_600
BASE = "counts ok of total; by k; time ts; window 1m grace 0s\n"
MODEL = "prior uniform; report mean\n"


def table(*rows):
    lines = (f"{key},{START + 60 * minute},{ok},{total}\n" for key, minute, ok, total in rows)
    return "k,ts,ok,total\n" + "".join(lines)


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_each_key_has_its_first_matching_prior_and_objective(runner):
    spec = f"""{BASE}objective 90%; objective 50% for k like "a*"; objective 1% for k == "ab"
        prior Beta(mean=objective, strength=10); prior mix 0.5 uniform + 0.5 uniform for k == "b"
        report posterior, P(rate < objective), budget_left,
            log_bayes_factor against=Beta(mean=objective, strength=10)"""
    ab, b, c = runner.on(table(*((key, 0, 1, 2) for key in ("ab", "b", "c"))), spec).reports
    assert ab["posterior"] == [{"weight": 1, "alpha": 6, "beta": 6}]
    assert c["posterior"] == [{"weight": 1, "alpha": 10, "beta": 2}]
    assert [part["alpha"] for part in b["posterior"]] == [2, 2]
    assert [ab["p"], b["p"]] == pytest.approx([0.5, 3 * 0.9**2 - 2 * 0.9**3])
    assert [report["budget_left"] for report in (ab, b, c)] == [0, -4, -4]
    assert ab["log_bayes_factor"] == c["log_bayes_factor"] == 0 != b["log_bayes_factor"]


@pytest.mark.parametrize(
    ("require", "status"),
    [("failures over 10m == 0", 3), ("failures over 3m == 0", 0), ("n over 1h >= 30", 3)],
)
def test_a_gate_may_read_a_span_that_the_spec_lacks_and_the_reports_stay(runner, require, status):
    rows = table(("a", 0, 0, 10), ("a", 7, 10, 10), ("a", 8, 10, 10))
    outcome = runner.on(rows, BASE + MODEL, require=require)
    assert (outcome.status, len(outcome.reports)) == (status, 3)


def test_a_gate_refuses_a_span_that_the_saved_state_has_not_kept(runner):
    def run(minute, span):
        require = f"failures over {span} == 0"
        rows = table(("a", minute, 10 * (minute > 0), 10))
        return runner.on(rows, BASE + MODEL, f"{minute}.csv", saved=True, require=require)

    assert [run(minute, "10m").status for minute in (0, 5, 20, 21)] == [3, 3, 3, 0]
    refused = run(22, "1h")
    assert refused.status == 2
    assert "report n over 1h" in refused.log


def test_the_first_releases_windows_gain_a_span():
    saved = (
        Path(__file__).parents[1] / "released/format-1/snapshot/windows/snapshot.json"
    ).read_bytes()
    text = json.loads(saved)['["spec"]']["text"]
    size = bbstream.parse(text).window.size // 10**6
    old = bbstream.Evaluator(bbstream.parse(text), snapshot=saved).finish()
    spec = bbstream.parse(f"{text}\nreport n over {size}s as same, n over 1d as all")
    new = bbstream.Evaluator(spec, snapshot=saved).finish()
    assert [(r["key"], r["window"], r["n"]) for r in new if r["same"]] == [
        (r["key"], r["window"], r["n"]) for r in old if r["n"]
    ]
    assert all(report["same"] == report["n"] <= report["all"] for report in new)
    assert any(report["all"] > report["n"] for report in new)


def test_a_longer_span_is_announced(runner):
    old, new = (f"{BASE}{MODEL}report n over {span}" for span in ("1h", "6h"))
    runner.on(table(("a", 0, 1, 1)), old, saved=True)
    paths = runner.write("new.bbs", new), runner.write("old.bbs", old)
    for text in (
        runner.run(new, "in.csv", saved=True).log,
        command("check", paths[0], "--against", paths[1], "--keeps-counts").stdout,
    ):
        assert "6h reaches past the history that was kept (1h), so it fills" in text
    assert "fills" not in command("check", paths[1], "--against", paths[0]).stdout


def test_state_forget_drops_a_key_and_the_next_run_ends_its_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    alert = 'alerts to file "pages"; alert a when mle over 1h < 0.5 labels team="x"'
    Path("s.bbs").write_text(f"{BASE}{MODEL}report n over 1h; {alert}")
    Path("1.csv").write_text(table(("a", 0, 0, 9), ("b", 0, 0, 9), ("a", 2, 0, 1)))
    Path("2.csv").write_text(table(("a", 3, 1, 1), ("b", 4, 0, 1)))
    command("run", "s.bbs", "1.csv", "--state", "state", "--to", "first")
    for pair, status in (("k=c", 1), ("key=a", 2), ("k=a", 0)):
        assert command("state", "forget", "s.bbs", pair, "--state", "state").exit_code == status
    assert '"n_1h":9' in command("state", "show", "s.bbs", "--state", "state").stdout
    command("run", "s.bbs", "2.csv", "--state", "state", "--to", "out")
    last = {r["key"]["k"]: r["n_1h"] for r in map(json.loads, Path("out").read_text().splitlines())}
    assert last == {"a": 1, "b": 9}
    *_, end = map(json.loads, Path("pages").read_text().splitlines())
    assert end.items() >= {"key": {"k": "a"}, "state": "ok", "labels": {"team": "x"}}.items()
    assert end["reason"] == "key forgotten by hand"


def test_adding_forget_to_a_followed_file_is_live_but_a_pipe_says_why_not(here):
    spec = f"counts ok of total; by k; time ts; emit every event; {MODEL}"
    here.write("s.bbs", spec)
    here.write("in.csv", table(("a", 0, 1, 1)))
    run = here.start("run", "s.bbs", "in.csv", "--follow")
    piped = here.start("run", "s.bbs", stdin=subprocess.PIPE)
    piped.send(table(("a", 0, 1, 1)))
    here.eventually(lambda: run.reports and piped.reports)
    here.write("s.bbs", spec + "forget after 1h")
    here.eventually(lambda: len(run.reports) == 2 and "Restart the run" in piped.log)
    here.write("in.csv", table(("a", 1, 1, 1), ("a", 99, 1, 1)).partition("\n")[2], "a")
    here.eventually(lambda: len(run.reports) == 4)
    assert [report["n"] for report in run.stop().reports] == [1, 1, 2, 1]


def test_csv_the_table_and_explain_have_the_new_fields(here):
    here.write("in.csv", table(("a", 0, 99, 100), ("a", 1, 9, 100)))
    spec = f"""{BASE}objective 99%; objective 90% for k == "b"; forget after 1d
        prior Beta(mean=objective, strength=10); report n over 90m, burn over 2h, change over 1h
        alert a when P(burn > 2) over 1h > 0.9 until burn over 1h < 1 labels team="x\""""
    run = ("run", "-e", spec, "in.csv", "--format")
    _, row = csv.DictReader(here.run(*run, "csv").text.splitlines())
    assert (row["n_90m"], row["change_1h.at"]) == ("200", "2026-01-01T00:01:00Z")
    assert "at 2026-01-01 00:01:00, p 1" in here.run(*run, "table").text
    explained = " ".join(command("explain", "-e", spec).stdout.split())
    for words in ("allows 1 failure in 100 ", "until burn over 1h < 1", "2 straight failures"):
        assert words in explained


def test_fmt_gives_each_clause_of_an_alert_a_line():
    messy = f'{MODEL}ALERT a when n>0 UNTIL n==0\n\n# why\nlabels until = "x" annotations b="y"\n'
    tidy = format_spec(messy)
    assert tidy.endswith(
        'alert a when n > 0\n  until n == 0\n    # why\n  labels until="x"\n  annotations b="y"\n'
    )
    assert format_spec(tidy) == tidy


@pytest.mark.parametrize(
    "word", ["over", "until", "labels", "objective", "forget", "change", "burn"]
)
def test_a_field_may_have_a_new_words_name(word):
    text = f'where {word} != "";by {word};{MODEL}alert a when n > 0 and\n{word} == "x"'
    evaluator = bbstream.Evaluator(bbstream.parse(text))
    evaluator.feed([{word: "x", "value": 1}])
    assert evaluator.finish()[0]["alerts"] == {"a": "firing"}


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("report n over 1d; forget after 1h", "still holds events"),
        ("alert a when n over 1h == 0; forget after 1h", "forgotten first"),
        ("alert a when n over 1h == 0 for 2m", "only one empty report"),
        ('prior jeffreys for k in ("a", "b"); prior uniform for k == "a"', "an earlier line"),
        ("alert a when n > 0 until mean > 99", "never true"),
        ("report n over 1d; alert a when n over 1h == 0 for 2m; forget after 1d", None),
    ],
)
def test_warnings(lines, words):
    warnings = bbstream.parse(f"by k; window 1m; {MODEL}{lines}").warnings
    assert [words in warning for warning in warnings] == [True] * bool(words)
