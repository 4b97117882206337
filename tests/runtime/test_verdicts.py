"""A gate passes only on evidence that it could read in full."""

import pytest

from bbstream.clock import Clock, wall_clock

MINUTES = "counts ok of n; time ts; prior uniform; report mean\n"
HOPPING = MINUTES + "window 10m every 1m\nalert low when mle < 0.9"
STATUS = "success status >= 100 and status < 500"


def minutes(*counts, first=0):
    """One row a minute, of successes out of 100."""
    rows = (f"{1767225600 + 60 * (first + m)},{ok},100\n" for m, ok in enumerate(counts))
    return "ts,ok,n\n" + "".join(rows)


def test_a_clean_last_minute_does_not_hide_nine_bad_ones(runner):
    assert runner.on(minutes(*[55] * 9, 100), HOPPING, require="mle > 0.9").status == 3


def test_the_window_that_ends_with_the_newest_event_is_judged(runner):
    assert runner.on(minutes(0, *[100] * 10), HOPPING, require="mle == 1").status == 0
    assert runner.on(minutes(0, *[100] * 9), HOPPING, require="mle == 1").status == 3


def test_a_tail_trips_no_gate(runner):
    done = runner.on(minutes(*[100] * 9, 80), HOPPING, fail_on_alert=True, abort_when="mle < 0.9")
    assert done.reports[-1]["alerts"] == {"low": "firing"}
    assert done.status == 0


def test_a_gap_is_no_tail(runner):
    rows = minutes(*[100] * 9, 80) + minutes(100, first=30).partition("\n")[2]
    assert runner.on(rows, HOPPING, fail_on_alert=True).status == 3


@pytest.mark.parametrize(("counts", "status"), [((50, 100), 3), ((100, 50), 3), ((50, 99, 99), 0)])
def test_tumbling_windows_need_the_last_two(runner, counts, status):
    done = runner.on(minutes(*counts), MINUTES + "window 1m", require="mle > 0.9")
    assert done.status == status


def test_saved_windows_are_judged_with_the_new_ones(runner):
    spec, gate = MINUTES + "window 1m grace 0s", {"require": "mle > 0.9", "saved": True}
    assert runner.on(minutes(100, 50), spec, "a.csv", **gate).status == 3
    assert runner.on(minutes(100, first=2), spec, "b.csv", **gate).status == 3
    assert runner.on(minutes(100, first=3), spec, "c.csv", **gate).status == 0
    assert "no events" in runner.run(spec, "c.csv", **gate).log


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, 0),
        ({"require": "mle > 0.95"}, 3),
        ({"require": "mle > 0.95", "max_rejected": 0.25}, 0),
        ({"max_rejected": 0.2}, 1),
        ({"abort_when": "mle < 0.5"}, 3),
    ],
)
def test_unreadable_failures_close_a_gate(runner, options, status):
    done = runner.on("status\n" + "200\n" * 79 + "timeout\n" * 21, STATUS, **options)
    assert done.status == status
    assert ("21 of 100" in done.log) == bool(status)


def test_rejects_are_limited_for_each_key(runner):
    rows = "k,status\n" + "big,200\n" * 1000 + "small,200\nsmall,timeout\n"
    done = runner.on(rows, f"{STATUS}; by k", require="mle > 0.9")
    assert (done.status, '{"k":"small"}' in done.log) == (3, True)


def test_rows_that_were_never_events_are_no_rejects(runner):
    rows = "arm,ok,n\nA,9,10\nB,9,10\narm,ok,n\nC,1,10\nTotal,19,30\n"
    spec = 'counts ok of n; compare arm in ("A", "B")'
    assert runner.on(rows, spec, require="mle > 0.8").status == 0


def test_abort_ends_the_run_but_spares_the_baseline(runner):
    spec = 'compare arm baseline "A"; prior uniform; report mean; emit every event'
    assert runner.on("arm,value\nA,0\nB,1\n", spec, abort_when="mle < 0.5").status == 0
    done = runner.on("arm,value\nA,1\nB,0\nB,1\nB,1\n", spec, abort_when="mle < 0.5")
    assert (done.status, '{"arm":"B"}' in done.log) == (4, True)


@pytest.mark.parametrize(
    ("rows", "spec", "words"),
    [
        ("status\n0\n0\n", "success status < 500", "no response"),
        ("r\nFAIL\nok\n", 'success r != "fail"', "Letter case"),
        ("c\n500.0\n200.0\n", 'success c != "500"', "leave out the quotes"),
        ("id,e\n1,NULL\n2,x\n", "success e is not null", "text and not null"),
    ],
)
def test_a_doubt_warns_and_closes_a_gate(runner, rows, spec, words):
    done = runner.on(rows, spec)
    assert (done.status, words in done.log) == (0, True)
    assert runner.on(rows, spec, require="mle > 0.9").status == 3


def test_a_literal_that_also_matches_exactly_is_in_no_doubt(runner):
    done = runner.on("r\nFAIL\nfail\nok\n", 'success r != "fail"', require="n == 3")
    assert (done.status, "WARNING" in done.log) == (0, False)


def test_an_arm_wins_against_nobody(runner):
    spec = 'compare arm in ("A", "B", "C"); prior uniform; report p_best, expected_loss'
    for rows in ("A,1\n", "A,1\nB,0\n"):
        report = runner.on("arm,value\n" + rows, spec).reports[0]
        assert (report["p_best"], report["expected_loss"]) == (None, None)
    assert runner.on("arm,value\nA,1\nB,1\nC,1\n", spec).reports[0]["p_best"] == pytest.approx(
        1 / 3
    )


def test_arms_fade_to_their_groups_newest_event(runner):
    rows = "arm,ts,value\nA,1767225600,1\nB,1767225780,1\n"
    done = runner.on(rows, "compare arm; time ts; decay halflife 1m")
    assert done.counts == {"A": (0.125, 0.125), "B": (1, 1)}


def test_a_live_run_says_soon_and_again_that_a_field_is_missing(runner, caplog):
    seconds = [0.0]
    runner.write("in.jsonl", '{"service": "pay", "value": 1}\n')
    clock = Clock(wall_clock, lambda: seconds[0])
    pipeline = runner.pipeline('where servce != "batch"', "in.jsonl", follow=True, clock=clock)
    pipeline.start()
    while not pipeline.status.records.filtered:
        pipeline.step()
    said = []
    for seconds[0] in (1, 6, 30, 70):
        pipeline.step(0)
        said.append(caplog.text.count('did you mean "service"'))
    pipeline.close()
    assert (said, len(pipeline.status.misfits)) == ([0, 1, 1, 2], 1)


def test_dotted_names_sort_or_are_refused(runner):
    rows, head = "k,value\na,0\nb,1\n", "by k; prior uniform; report "
    assert list(runner.on(rows, head + "mean as rate.avg", sort="rate.avg").counts) == ["b", "a"]
    done = runner.on(rows, head + "interval, quantile p=5% as interval.low", format="csv")
    assert (done.status, "interval.low" in done.log) == (2, True)


def test_a_record_that_is_rejected_in_part_gives_its_share(runner):
    done = runner.on('{"all": [1, 1, 0, "x"]}\n', "each all", "in.jsonl", max_rejected=0.1)
    assert done.status == 1
    assert "Parts of the records were rejected (25%)" in done.log
