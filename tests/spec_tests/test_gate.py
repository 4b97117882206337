"""`expect gate`, and named outcomes in tests."""

import polars as pl
import pytest

import bbstream
from bbstream.spec_tests import run_test

GATE = "prior jeffreys; report mean; require P(rate > 90%) > 0.95"


def failures(spec, steps):
    parsed = bbstream.parse(f'{spec}\ntest "t" {{ {steps} }}')
    return [each.render("spec") for each in run_test(parsed, parsed.tests[0])]


def test_the_gate_is_judged_on_the_events_so_far():
    steps = 'expect gate = "fail"; given 3 successes; expect gate != "pass"'
    assert not failures(GATE, f'{steps}; given 300 successes; expect gate = "pass", n = 303')


def test_a_wrong_verdict_shows_each_key():
    steps = 'given for s "a": 300 successes; given for s "b": 1 failure; expect gate = "pass"'
    (found,) = failures(f"by s; {GATE}", steps)
    assert 'actual:   "fail"' in found
    assert found.index('FAIL {"s":"b"}') < found.index('pass {"s":"a"}')


def test_every_copy_of_a_bad_event_weighs_on_the_gate():
    steps = 'given 300 * {"ok": 1}; given {"ok": "?"}; expect gate = "pass"'
    assert not failures(
        f"success ok; {GATE}", f'{steps}; given 99 * {{"ok": "?"}}; expect gate = "fail"'
    )


def test_trials_of_units_reach_the_gate():
    spec = 'per user; compare v baseline "A"; prior uniform; report lift; require lift.low > 0'
    steps = 'given for v "A": 10 successes, 90 failures; given for v "B": 90 successes, 10 failures'
    assert not failures(spec, f'{steps}; expect gate = "pass"')


def test_outcomes_count_for_the_named_outcome_or_else_for_all():
    spec = "success a as a; success b as b; window 1m; prior uniform; report n over 1h"
    steps = """given 2 successes every 1m for 3m; given for outcome "b": 1 failure
        given 5 * {"a": 1} every 1m for 2m
        expect for outcome "a": n_1h = 16; expect for outcome "b": n_1h = 7"""
    assert not failures(spec, steps)


def test_python_gets_the_same_verdict():
    spec = f'success outcome == 1 as sold; {GATE} for outcome == "sold"'
    assert bbstream.gate(spec, [{"outcome": 1}] * 300)
    verdict = bbstream.gate(spec, [{"outcome": 1}] * 3)
    assert not verdict and "sold" in verdict.objection and verdict.lines[0].startswith("FAIL")
    assert bbstream.run(spec, pl.DataFrame({"outcome": [1, 0]}))["key.outcome"].to_list() == [
        "sold"
    ]
    with pytest.raises(bbstream.BbstreamError, match="no `require`"):
        bbstream.gate("prior uniform; report mean", [1])


def test_a_gate_fails_if_its_baseline_never_came():
    spec = f'success ok; compare v baseline "A"; {GATE}'
    verdict = bbstream.gate(spec, [{"v": "B", "ok": 1}] * 300)
    assert not verdict and "No event had the baseline" in verdict.objection
    steps = 'given for v "B": 300 successes; expect gate = "fail"'
    assert not failures(spec, f'{steps}; given for v "A": 1 success; expect gate = "pass"')


def test_a_gate_fails_if_the_counts_are_in_doubt():
    steps = 'given 300 * {"s": "500"}; expect gate = "pass"'
    (found,) = failures(f'success s not like "5%"; {GATE}', steps)
    assert "the counts are in doubt" in found
