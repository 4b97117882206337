"""`bbstream backtest` on files and Kafka, as JSON and CSV."""

import csv
import json
import subprocess
import sys

import pytest

from tests.backtest.support import (
    COUNTS,
    DOWN,
    START,
    at,
    invoke,
    lines_of,
    minutes,
    objects,
    spans,
)

TWO_OUTAGES = minutes(120, bad=[*range(10, 40), *range(60, 70)])


def test_a_line_has_the_windows_that_were_part_of_the_incident(backtest):
    first, _ = objects(backtest(DOWN, TWO_OUTAGES))
    counts = {"n": 3000, "failures": 1500}
    assert first == dict(key={"service": "pay"}, alert="down", start=at(11), end=at(41), **counts)


def test_silence_ends_no_incident(backtest):
    rows = minutes(40, bad=[10, 11, 20], silent=range(12, 20)) + minutes(40, service="web")
    assert spans(backtest(DOWN, rows)) == [(at(11), at(22))]


def test_an_incident_ends_when_its_key_is_forgotten(backtest):
    rows = minutes(11, bad=[10]) + minutes(60, service="web")
    assert spans(backtest(DOWN, rows)) == [(at(11), None)]
    assert spans(backtest(f"{DOWN}; forget after 10m", rows)) == [(at(11), at(21))]
    table = backtest(f"{DOWN}; forget after 10m", rows, "--format", "table").stdout
    assert "00:21 (key forgotten)" in table


def test_partial_windows_raise_nothing(backtest):
    spec = f"{COUNTS}; window 10m every 1m; alert down when mle < 0.9"
    assert spans(backtest(spec, minutes(30, bad=[29]))) == []


def test_incidents_that_are_open_at_either_edge_are_listed(backtest):
    period = "--since", at(20), "--until", at(65)
    assert spans(backtest(DOWN, TWO_OUTAGES, *period)) == [(at(11), at(41)), (at(61), None)]
    assert spans(backtest(DOWN, TWO_OUTAGES, "--since", at(41))) == [(at(61), at(71))]
    assert objects(backtest(f"{DOWN}; objective 90%", TWO_OUTAGES, *period, "--summary")) == [
        {
            "key": {"service": "pay"},
            "n": 4500,
            "failures": 1250,
            "rate": 3250 / 4500,
            "objective": 0.9,
            "budget_spent": pytest.approx(1250 / 450),
            "incidents": 2,
            "incident_seconds": (21 + 4) * 60,
        }
    ]


def test_spans_are_full_when_the_period_starts(backtest):
    spec = f"{COUNTS}; window 1m; alert down when failures over 1h >= 100"
    result = backtest(spec, minutes(200, bad=[70, 110]), "--since", at(100))
    assert spans(result) == [(at(111), at(131))]
    assert "look back" not in result.stderr
    assert (
        "look back 1h, but the input has 10m"
        in backtest(spec, TWO_OUTAGES, "--since", at(10)).stderr
    )


def test_a_period_that_the_input_lacks_does_not_pass_for_a_calm_one(backtest):
    part = backtest(DOWN, TWO_OUTAGES, "--since", "2026-01-01", "--until", "2026-01-02")
    assert "only part of that period: 2026-01-01 00:00 to 2026-01-01 02:00 UTC" in part.stderr
    none = backtest(DOWN, TWO_OUTAGES, "--since", "2026-01-02")
    assert (none.exit_code, none.stdout) == (1, "")
    assert "The input runs from 2026-01-01 00:00 to" in none.stderr


@pytest.mark.parametrize(
    ("spec", "rows", "options", "status", "words"),
    [
        (f"{COUNTS}; forget after 1h", TWO_OUTAGES, [], 2, "`forget after`, and no `window`"),
        (DOWN, TWO_OUTAGES, ["--since", at(9), "--until", at(5)], 2, "must end after it starts"),
        (DOWN, TWO_OUTAGES, ["--plot", "out.gif"], 2, ".png or .svg"),
        (DOWN, [], [], 1, "No event was counted"),
        (DOWN.replace("by service", "by servce"), TWO_OUTAGES, [], 1, "servce"),
        (DOWN, [*TWO_OUTAGES, {"ts": "never"}], ["--strict"], 1, "--strict"),
        (
            DOWN.replace("by service", 'compare service baseline "x"'),
            TWO_OUTAGES,
            [],
            1,
            "baseline",
        ),
    ],
)
def test_a_mistake_is_named(backtest, spec, rows, options, status, words):
    result = backtest(spec, rows, *options)
    assert (result.exit_code, result.stdout) == (status, "")
    assert words in result.stderr


def test_a_spec_with_no_alert_still_has_a_summary(backtest):
    spec = f'{COUNTS}; window 1m; objective 99%; objective 50% for service == "web"'
    rows = TWO_OUTAGES + minutes(10, bad=[1], service="web")
    assert "The spec has no `alert`" in backtest(spec, rows).stderr
    summary = objects(backtest(spec, rows, "--summary"))
    assert [(each["objective"], each["n"]) for each in summary] == [(0.99, 12000), (0.5, 1000)]
    assert summary[1]["budget_spent"] == pytest.approx(0.1)


def test_rejects_and_input_warnings_are_said(backtest):
    row = TWO_OUTAGES[0]
    odd = [
        row | {"bad": "x"},
        row | {"ts": 4 * 10**9},
        row | {"ts": START + 10**6, "service": "Pay"},
    ]
    said = backtest(DOWN, TWO_OUTAGES + odd).stderr
    for words in ("line 121", "ahead of the clock", "2 rejected", "stray date", "counted apart"):
        assert words in said


def test_counters_give_their_rises(backtest):
    spec = DOWN.replace("of total", "of total cumulative")
    rows = [row | {"total": 100 * i, "bad": 60 * (i >= 5)} for i, row in enumerate(minutes(20))]
    [found] = objects(backtest(spec, rows[::-1]))
    assert (found["start"], found["end"], found["failures"]) == (at(6), at(7), 60)


@pytest.mark.parametrize(
    ("new", "old", "changes"),
    [
        (DOWN, DOWN, ["same", "same"]),
        (f"{DOWN} for 15m", DOWN, ["later", "gone"]),
        (DOWN, f"{DOWN} for 15m", ["earlier", "new"]),
        (DOWN, DOWN.replace("window 1m", "window 5m"), ["earlier", "earlier"]),
        (DOWN, DOWN.replace("by service;", ""), ["same", "same"]),
        (DOWN, DOWN.replace("down", "dead"), ["gone", "new", "gone", "new"]),
        (DOWN, f"{DOWN} until failures over 30m == 0", ["same", "later"]),
        (f"{DOWN} until failures over 30m == 0", DOWN, ["same"]),
        (f"{DOWN}; where bad == 0", DOWN, ["gone", "gone"]),
    ],
)
def test_against_an_old_spec(backtest, new, old, changes):
    assert [each["change"] for each in objects(backtest(new, TWO_OUTAGES, old=old))] == changes


def test_only_incidents_of_one_key_match(backtest):
    rows = minutes(30, bad=[10]) + minutes(30, bad=[10], service="web")
    result = backtest(f'{DOWN} and service == "web"', rows, old=f'{DOWN} and service == "pay"')
    changes = [(each["key"]["service"], each["change"]) for each in objects(result)]
    assert changes == [("pay", "gone"), ("web", "new")]
    assert result.stderr.count("60 records") == 1


def test_an_old_spec_reads_its_own_input_only_if_it_names_another(tmp_path):
    (tmp_path / "a.jsonl").write_text(lines_of(TWO_OUTAGES))
    (tmp_path / "b.jsonl").write_text(lines_of(minutes(120, bad=range(10, 40))))
    (new := tmp_path / "new.bbs").write_text(f'from file "a.jsonl"; {DOWN}')
    (old := tmp_path / "elsewhere/old.bbs").parent.mkdir()
    for source, changes in (("a.jsonl", ["same", "same"]), ("../b.jsonl", ["same", "new"])):
        old.write_text(f'from file "{source}"; {DOWN}')
        assert [each["change"] for each in objects(invoke(new, "--against", old))] == changes


def test_a_pipe_serves_two_specs_only_if_they_count_alike(tmp_path):
    (old := tmp_path / "old.bbs").write_text(f"{DOWN} for 15m")
    command = [sys.executable, "-m", "bbstream", "backtest", "-e", DOWN, "--against", old]
    output = subprocess.check_output(command, input=lines_of(TWO_OUTAGES), text=True)
    assert [json.loads(line)["change"] for line in output.splitlines()] == ["earlier", "new"]
    refused = invoke("-e", f"{DOWN}; where bad > 0", "-", "--against", old)
    assert (refused.exit_code, "only once" in refused.stderr) == (2, True)


def test_csv_keeps_keys_as_text(backtest):
    rows = minutes(5, bad=[4], service="=1+1")
    assert list(csv.reader(backtest(DOWN, rows, "--format", "csv").stdout.splitlines())) == [
        ["key.service", "alert", "start", "end", "n", "failures"],
        ["'=1+1", "down", at(5), "", "100", "50"],
    ]
    assert "\n'=1+1,500,50,0.9," in backtest(DOWN, rows, "--format", "csv", "--summary").stdout


def test_no_file_of_the_spec_is_written(backtest, tmp_path):
    outputs = (f'{word} file "{tmp_path}/{word[0]}"' for word in ("to", "alerts to", "rejects to"))
    spec = f'{DOWN}; {"; ".join(outputs)}; alerts to webhook "${{NEVER_SET}}"'
    assert len(objects(backtest(spec, [*TWO_OUTAGES, {}]))) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["events.jsonl"]


def test_a_topic_is_read_from_its_warm_up_and_nothing_is_written(kafka):
    name, reports, alerts = kafka.name(), kafka.topic(), kafka.name()
    topic = kafka.topic(2, configs={"retention.ms": "-1"})
    producer = kafka.producer()
    for minute, row in enumerate(minutes(300, bad=[10, *range(190, 210), 250])):
        stamp = row.pop("ts") * 1000
        producer.send(topic, json.dumps(row).encode(), partition=minute % 2, timestamp_ms=stamp)
    producer.close()
    places = f'from kafka "{topic}"; to kafka "{reports}"; alerts to kafka "{alerts}"'
    spec = (
        "-e",
        f"name {name}; {places}; {DOWN.replace('time ts;', '')}",
        "--brokers",
        kafka.address,
    )
    later = [(at(191), at(211)), (at(251), at(252))]
    assert spans(invoke(*spec)) == [(at(11), at(12)), *later]
    recent = invoke(*spec, "--since", at(200))
    assert spans(recent) == later
    assert "160 records" in recent.stderr
    quiet = invoke(
        spec[0], f"{spec[1]}; alert quiet when gone quiet", *spec[2:], "--since", at(200)
    )
    assert "Reading from 2025-12-16 03:20 UTC" in quiet.stderr
    assert (kafka.consume(reports), len(kafka.consume(topic))) == ([], 300)
    made = str([kafka.admin.list_topics(), kafka.admin.list_groups()])
    assert name not in made
    assert alerts not in made


def test_each_named_outcome_has_its_own_incidents_and_objective(backtest):
    outcomes = "of total as available; counts slow failures of total as fast"
    spec = (
        DOWN.replace("of total", outcomes) + '; objective 99%; objective 90% for outcome == "fast"'
    )
    rows = [row | {"slow": 20 * (minute == 100)} for minute, row in enumerate(TWO_OUTAGES)]
    rows[0]["slow"] = "unreadable"
    found = [
        (each["key"]["outcome"], each["change"]) for each in objects(backtest(spec, rows, old=DOWN))
    ]
    assert found == [("available", "same"), ("available", "same"), ("fast", "new")]
    summary = objects(backtest(spec, rows, "--summary"))
    assert [(each["objective"], each["n"]) for each in summary] == [(0.99, 12000), (0.9, 11900)]


def test_a_span_in_the_report_keeps_a_silent_key_judged_as_it_does_in_a_run(backtest):
    spec = f"{COUNTS}; window 1m; alert silent when n == 0 for 3 reports"
    rows = minutes(30, silent=range(10, 20))
    assert spans(backtest(spec, rows)) == []
    assert spans(backtest(f"{spec}; report mean over 1h", rows)) == [(at(13), at(21))]


def test_too_little_history_for_usual_is_not_taken_for_calm(backtest):
    spec = f"{COUNTS}; window 15m; alert dip when below usual"
    assert "has judged nothing. A key needs 2h of history" in backtest(spec, minutes(60)).stderr
    assert "judged nothing" not in backtest(spec, minutes(180)).stderr
