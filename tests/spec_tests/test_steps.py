import json

import pytest

from bbstream.lang import parse
from bbstream.spec_tests import run_test

BASE = "prior uniform; report mean, mle, ess, interval, predictive M=2, posterior, hdi\n"


def failures(settings, steps, **options):
    spec = parse(f'{BASE}{settings}\ntest "t" {{\n{steps}\n}}', **options)
    return [failure.render("a.bbs") for failure in run_test(spec, spec.tests[0])]


@pytest.mark.parametrize(
    ("check", "holds"),
    [
        ("mean = 0.667", True),
        ("mean = 0.666", False),
        ("mean = 0.7", True),
        ("mean = 0.70", False),
        ("mean = 67%", True),
        ("mean = 66.6%", False),
        ("mean = 2/3", True),
        ("mean = 1", False),
        ("mean != 0.67", False),
        ("mean > 0.6666", True),
        ("mean >= 0.67", False),
        ("mean = null", False),
        ("mle = true", False),
        ("mle = 1 and ess = 3", True),
        ("interval = [0.158, 0.987]", True),
        ("interval = [0.158]", False),
        ("interval.low = 0.158, interval[1] = 0.987, hdi[0].high = 1", True),
        ("predictive[2] = 1/2", True),
        ("predictive[3] = 0", False),
        ("predictive > 0", False),
        ('posterior = [{"weight": 1, "alpha": 2, "beta": 1}], posterior[0].alpha = 2', True),
    ],
)
def test_a_number_matches_to_the_digits_written(check, holds):
    assert (failures("", f"given 1; expect {check}") == []) == holds


def test_null_is_never_more_or_less_than_a_number():
    assert len(failures("", "expect mle = null, mle < 1, mle > -1")) == 2


def test_a_failure_shows_line_expected_actual_and_skipped_events():
    steps = 'given {"k": "a", "value": 1}, {"value": "maybe"}\nexpect n = 1,\nmean = 0.5'
    (failure,) = failures("by k", steps)
    assert failure.startswith("a.bbs:6: ")
    assert "expected: mean = 0.5\n" in failure
    assert 'actual:   0.6666666666666666 for k "a"' in failure
    assert "line 4: an event was rejected" in failure


@pytest.mark.parametrize(
    "settings",
    [
        "",
        'where r == "eu"; success status < 500; by service',
        "counts k of m",
        "time ts; window 1m",
        "decay halflife 1h",
        "emit every event",
        'from kafka "${UNSET}"; to kafka "${UNSET}.out"',
    ],
)
def test_outcomes_count_in_any_spec_and_in_any_number(settings):
    steps = (
        "given 1e12 successes, 0 failures; given 1 no TRUE; expect n = 1000000000003, failures = 1"
    )
    assert failures(settings, steps) == []


def test_copies_of_an_aggregate_multiply():
    steps = (
        'given 1e9 * {"k": 1, "m": 4}; expect n = 4e9, mle = 0.25; given 1e15 * {"k": 0, "m": 1e9}'
    )
    (failure,) = failures("counts k of m", steps)
    assert "more than 1e+18 trials" in failure


def test_the_limit_on_trials_is_for_a_whole_test():
    steps = "given " + ", ".join(["1e15 successes"] * 1001) + "; expect n > 0"
    (failure,) = failures("name many", steps)
    assert "more than 1e+18 trials" in failure


def test_an_expectation_is_about_every_key_that_it_selects():
    steps = 'given for a 1, b "x": 1; given for a 1, b "y": 0; given for a 2: 1 1\n'
    assert failures("by a, b", steps + 'expect for a "1": n = 1; expect for b null: a = 2') == []
    assert len(failures("by a, b", steps + "expect n = 1")) == 1
    assert "no such report" in failures("by a, b", steps + "expect for a 3: n = 0")[0]


def test_looking_does_not_advance_a_streak():
    settings = "emit every 10 events; alert low when mean < 0.4 for 3 reports"
    steps = 'given 20 failures; expect alerts.low = "pending"; expect alerts.low = "pending"\n'
    assert failures(settings, steps + 'given 10 failures; expect alerts.low = "firing"') == []
    assert "at most 100,000 events" in failures(settings, "given 1e12 failures; expect n > 0")[0]


def test_each_given_takes_one_interval():
    settings = "emit every 1m; alert low when mean < 0.4 for 2 reports"
    steps = 'given 0 0; expect alerts.low = "pending"; given 0; expect alerts.low = "firing"'
    assert failures(settings, steps) == []


def test_hopping_windows_are_picked_by_their_end():
    steps = """
        given {"ts": "2026-01-01T00:00:10Z", "value": 1}
        given at "2026-01-01T00:01:10Z": 3 * {"value": 0}
        given 1
        expect at "2026-01-01T01:01:00+01:00": n = 1
        expect at "2026-01-01T00:02:00": n = 5, window.start = "2026-01-01T00:00:00Z"
        expect n = 4
    """
    assert failures("time ts; window 2m every 1m", steps) == []


def test_variables_expand_in_a_test(monkeypatch):
    monkeypatch.setenv("CITY", 'a "b"')
    steps = 'given {"c": "${CITY}", "value": 1}; expect for c "${CITY}": c = "${CITY}"'
    assert failures('where c == "${CITY}"; by c', steps) == []


def test_a_missing_file_fails_the_test(tmp_path):
    (failure,) = failures("", 'given file "gone.csv"; expect n = 0', folder=tmp_path)
    assert "gone.csv" in failure


class TestReplay:
    @pytest.fixture
    def replay(self, tmp_path):
        folder = tmp_path / "odd [name]"
        folder.mkdir()
        events = [{"$key": key, "$time": 1767225600000, "$topic": "t", "value": 1} for key in "aab"]
        (folder / "in.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))

        def run(settings="prior uniform", expect='"out/r.jsonl"', update=False):
            steps = f'test "t" {{ given file "in.jsonl"; expect reports {expect} }}'
            spec = parse(f"by $key; report mean; {settings}; {steps}", folder=folder)
            found = run_test(spec, spec.tests[0], update=update)
            return "\n".join(failure.render("a.bbs") for failure in found)

        assert "--update" in run()
        assert run(update=True) == ""
        return run

    def test_the_revision_does_not_matter(self, replay):
        assert replay('prior uniform; to kafka "t"') == ""

    def test_numbers_match_within_the_tolerance(self, replay):
        assert "mean: expected 0.75, actual 0.7498" in replay("prior Beta(1, 1.001)")
        assert replay("prior Beta(1, 1.001)", '"out/r.jsonl" within 0.1%') == ""

    def test_other_fields_and_other_reports_differ(self, replay):
        assert "se: not in the file" in replay("prior uniform; report se")
        assert "expected 1 reports" in replay("prior uniform; emit every event")

    def test_update_takes_the_new_reports(self, replay):
        replay("prior jeffreys", update=True)
        assert replay("prior jeffreys") == ""
        assert replay() != ""

    def test_update_never_overwrites_the_events(self, replay):
        assert "holds this test's events" in replay(expect='"./in.jsonl"', update=True)
        assert replay() == ""


def test_an_arm_is_the_same_however_its_accent_is_typed():
    settings = 'compare v in ("e\u0301", "b") baseline "e\u0301"; report p_beats_baseline'
    steps = (
        'given {"v": "\u00e9", "value": 0}, {"v": "b", "value": 1}\n'
        'given for v "e\u0301": 0\n'
        'expect for v "e\u0301": n = 2, key.v = "e\u0301"\n'
        'expect for v "b": p_beats_baseline = 0.90'
    )
    assert failures(settings, steps) == []


def test_lines_lists_units_and_counters_in_tests():
    specs = {
        "parse as logfmt; success ok": 'given 2 * "ok=1", {"ok": 0}',
        "each l": 'given {"l": [1, 1, 0]}',
        "per u": 'given 5 * {"u": 1, "value": 1}, 1 success, 1 failure',
        "counts k of m cumulative; time t": 'given {"t":9,"k":3,"m":4}, {"t":1,"k":1,"m":1}',
    }
    for spec, given in specs.items():
        assert failures(spec, f"{given}; expect n = 3, failures = 1") == []
