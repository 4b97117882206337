import json
import math
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from jsonschema import Draft202012Validator

from bbstream import Evaluator, parse
from bbstream.cli import main
from bbstream.spec.measures import MEASURES

BASE = "prior uniform; report mean; "
SPELLINGS = {
    "P(burn)": "P(burn > 2) over 5m",
    "change": "change over 5m",
    "usual": "usual over 7d",
    "p": "P(rate < 0.5)",
    "quantile": "quantile p=5%",
}
SPELLINGS["log_bayes_factor"] = "log_bayes_factor against=uniform"
SPELLINGS |= {"forecast": "forecast n=9 above=50%", "density": "density at=0.3"}
EVERY_MEASURE = ", ".join(SPELLINGS.get(name, name) for name in MEASURES)


def explain(text, *options):
    result = CliRunner().invoke(main, ["explain", "-e", text, *options], catch_exceptions=False)
    assert result.exit_code == 0
    return " ".join(result.stdout.split())


def test_it_says_what_is_counted_believed_and_reported():
    text = explain(
        'from kafka "${UNSET}"; where not path like "/h*"; success status < 500; by service\n'
        "time ts; window 15m; prior Beta(low=1%, high=5%); report P(rate < 2%) as low"
    )
    for words in [
        'the Kafka topic "${UNSET}"',
        'where path not like "/h*"',
        "a success if status < 500",
        "for each service",
        "a window of 15m",
        "with 90% probability from 1% to 5%",
        "P(rate < 0.02) as low: the probability",
    ]:
        assert words in text


def test_a_priors_worth():
    text = explain("prior Beta(mean=99.999%, strength=2e6); report mean")
    assert "about 99.999%" in text
    assert "worth 2,000,000 events" in text


@pytest.mark.parametrize("threshold", [0.5, 0.99, 0.999_999])
def test_the_run_that_fires_an_alert_is_the_shortest(threshold):
    # After n successes from a uniform prior, P(rate < x) is x ** (n + 1).
    shortest = math.floor(math.log(0.05) / math.log(threshold))
    text = explain(f"{BASE}alert a when P(rate > {threshold}) > 0.95")
    assert f" {shortest:,} straight successes meet it" in text
    assert "no run of failures" in text


@pytest.mark.parametrize(
    ("statements", "warning"),
    [
        ("window 15m every 1m; alert a when mean < 0.4 for 3 reports", "stays in 15 windows"),
        ("window 15m every 1m; alert a when mean < 0.4 for 16 reports", None),
        ("window 1m; alert a when mean < 0.4 for 3 reports", None),
        ("window 1m; alert a when n == 0 for 2 reports", "can't fire"),
        ("window 1m; alert a when n == 0", None),
        ("alert a when n == 0", "silence goes unnoticed"),
        ("alert a when mean < 0.9", "the prior alone meets it"),
        ("compare v; alert a when p_best > 0.9", None),
        ("compare v; decay halflife 1h; alert a when n > 9 and mean < 0.9", None),
    ],
)
def test_warnings(statements, warning):
    text = explain(BASE + statements)
    assert warning in text if warning else "Warning" not in text


@pytest.mark.parametrize(
    "statements",
    [
        f"window 1m; objective 99%; alert silent when n == 0; report n over 5m, {EVERY_MEASURE}",
        "decay halflife 1m; report predictive M=3",
    ],
)
def test_real_reports_fit_the_schema(statements):
    text = f'prior jeffreys; time t; by k; compare v baseline "a"; {statements}'
    schema = json.loads(explain(text, "--schema"))
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema)
    evaluator = Evaluator(parse(text))
    rows = [(0, "x", "a"), (1, "x", "b"), (30, "x", "b"), (300, None, "b")]
    events = [{"t": 1767225600 + t, "k": k, "v": v, "value": t % 2} for t, k, v in rows]
    reports = evaluator.feed(events) + evaluator.finish()
    assert len(reports) >= 3
    for report in reports:
        validator.validate(report)
        assert list(report) == schema["required"]
        assert not validator.is_valid(report | {"predictive": [0.5]})


def test_it_names_each_check_of_a_gate_that_the_manual_has():
    page = (Path(__file__).parents[2] / "docs/gates.md").read_text("utf-8")
    section = page.partition("## The checks")[2].partition("\n#")[0]
    *others, last = re.findall(r"(?m)^\| ([A-Z]\w+) \|", section)
    assert "Strata" in others
    assert f"checks: {', '.join(others)} and {last}." in explain(BASE + "require n > 5")
