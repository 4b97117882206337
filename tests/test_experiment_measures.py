"""The measures of experiments in specs, reports and gates. tests/bayes has their numerics."""

import jsonschema
import pytest

from bbstream import Evaluator, parse
from bbstream.cli.terminal.cells import measure_cell
from bbstream.explanation.alerts import describe_alert
from bbstream.lang import SpecError
from bbstream.spec.columns import report_schema
from bbstream.spec.conditions import Field
from bbstream.spec.edits import classify_edit

BASE = "counts k of m; prior uniform\n"
ARMS = BASE + 'compare v in ("A", "B") baseline "A"\n'
ALL = """report difference, anytime_difference as gain, srm, density at=4%, plugin at=1/4,
    forecast n=5000 below=5%\n"""


def reports(spec, *rows):
    evaluator = Evaluator(parse(spec))
    evaluator.feed([dict(zip(("v", "k", "m", "ts"), row, strict=False)) for row in rows])
    return evaluator.finish()


def test_reports_fit_their_schema_and_a_baseline_has_no_difference():
    baseline, arm = reports(ARMS + ALL, ("A", 40, 1000), ("B", 84, 1200))
    for report in (baseline, arm):
        jsonschema.validate(report, report_schema(parse(ARMS + ALL)))
    assert (baseline["difference"], baseline["gain"], baseline["srm"]) == (None, None, arm["srm"])
    assert arm["gain"][0] < 0 < arm["difference"]["low"]
    cell = measure_cell(arm["difference"], parse(ARMS + ALL).report[0].measure)
    assert cell == "+0.02979 [+0.01083, +0.04883]"


def test_srm_follows_the_split_and_the_listed_arms():
    rows = ("A", 9, 900), ("B", 1, 100)
    assert reports(ARMS + ALL, *rows)[0]["srm"] < 1e-50
    assert reports(ARMS + ALL + 'split "B" 10%, "A" 90%', *rows)[0]["srm"] == 1
    assert reports(ARMS + ALL, rows[0])[0]["srm"] < 1e-50
    assert reports(BASE + "compare v; report srm", rows[0])[0]["srm"] == 1


def test_spans_give_what_their_counts_alone_would():
    spec = "time ts; window 1m; report srm, srm over 2m, anytime_difference over 2m as gain"
    *_, silent, last = reports(ARMS + spec, ("A", 4, 90, 0), ("B", 9, 30, 0), ("B", 5, 20, 60))
    _, whole = reports(ARMS + ALL, ("A", 4, 90), ("B", 14, 50))
    alone, _ = reports(ARMS + ALL, ("A", 0, 0), ("B", 5, 20))
    assert (last["srm_2m"], last["gain"]) == (whole["srm"], whole["gain"])
    assert silent["srm"] == last["srm"] == pytest.approx(alone["srm"], rel=1e-12)


def test_a_gate_reads_them(runner):
    rows = "v,k,m\nA,40,1000\nB,120,1000\n"
    gate = "anytime_difference.low level=99% > 0 and srm > 0.01 and forecast n=2000 above=9% > 0.9"
    assert runner.on(rows, ARMS + "report mean", require=gate).status == 0
    assert runner.on(rows, ARMS + "report mean", require="difference.high < 5%").status == 3


def test_explain_finds_what_sinks_a_forecast():
    spec = parse("prior uniform; report mean; alert futile when forecast n=10 above=50% == 0")
    # Eight of ten are needed.
    assert "From no events, 3 straight failures meet it." in describe_alert(spec, spec.alerts[0])


@pytest.mark.parametrize("name", ["difference", "anytime_difference", "srm", "forecast", "density"])
def test_a_specs_own_name_wins(name):
    keyed = parse(f'{BASE}by {name}; report mean; alert a when {name} == "x"')
    assert keyed.alerts[0].condition.subject == Field(name)
    named = parse(f"{BASE}report mean as {name}; alert a when {name} > 0.5")
    assert named.alerts[0].condition.subject.measure.name == "mean"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARMS + "decay halflife 1h; report srm", "can't be used with `decay`"),
        (ARMS + "decay halflife 1h; report anytime_difference", "use `difference`"),
        (BASE + "report srm", "needs `compare`"),
        (BASE + "compare v; report difference", "needs a baseline"),
        (BASE + "report forecast n=40", "needs `above=` or `below=`"),
        (BASE + "report forecast n=40 above=1% below=2%", "not both"),
        (BASE + "report forecast n=0.5 above=1%", "whole number"),
        (BASE + "report density", "needs `at=`"),
        (BASE + "report plugin at=25", "did you mean `25%`?"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(SpecError) as caught:
        parse(text)
    assert message in str(caught.value)


def test_an_edit_to_the_split_is_no_ramp():
    old, new = (parse(f'{ARMS}{ALL}split "A" {a}%, "B" {100 - a}%') for a in (90, 50))
    edit = classify_edit(old, new)
    assert edit.keeps_counts
    assert "no way to ramp traffic" in str(edit)
    assert classify_edit(old, parse(old.text + "\nreport mean")).caveat is None
