"""The command on files. The local engine is the oracle."""

import gzip
import json
from datetime import datetime, timedelta

import polars as pl
import pytest

from tests.integrations.spark import generate
from tests.integrations.spark.support import MODEL, assert_same_as_local, read, run

pytestmark = [pytest.mark.spark, pytest.mark.usefixtures("spark")]


def write(path, lines, end=b"\n"):
    path.write_bytes(b"".join(line + end for line in lines))
    return path


@pytest.mark.newest_spark
@pytest.mark.parametrize("seed", range(6))
def test_generated_specs_on_dirty_input_match_the_local_engine(seed, tmp_path):
    if seed % 5 in (1, 3):
        path = write(tmp_path / "events.csv", generate.csv_lines(seed), b"\r\n")
    else:
        path = write(tmp_path / "events.jsonl", generate.json_lines(seed))
    result = assert_same_as_local(generate.spec(seed), path)
    assert result.reports
    assert result.rejects


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("array.json", b"[" + b'{"value":1},\n' * 5000 + b'{"value":2}]'),
        ("wide.csv", ("value\n" + "1\n0\n" * 9000 + "2\n").encode("utf-16")),
        ("old-mac.csv", b"value\r" + b"1\r0\r" * 15000 + b"2\r"),
        ("packed.csv", gzip.compress(b"1\n2\n")),
        ("_a:b.csv", b"1\n2\n"),
        ("breaks.csv", b"value,note\n" + b'1,"a\n0,b\nc"\n' * 9000 + b"2,\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_split_is_read_whole(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert len(assert_same_as_local(MODEL, tmp_path / name).rejects) == 1


def test_a_folder_of_mixed_formats_with_a_time_format(tmp_path):
    start = datetime(2026, 3, 29)
    times = [f"{start + timedelta(minutes=7 * step):%d/%m/%Y %H:%M}" for step in range(40)]
    table = pl.DataFrame(
        {"at": [*times, "31/02/2026 00:00", "1/4/2026 9:00"], "ok": [1, 0, 2] * 14}
    )
    table.write_parquet(tmp_path / "a [1].parquet")
    table.select("ok", "at").write_csv(tmp_path / "b {+%20} \u00e9.tsv", separator="\t")
    (tmp_path / "c.jsonl.gz").write_bytes(gzip.compress(table.write_ndjson().encode()))
    table.write_csv(tmp_path / "d.csv.zst", compression="zstd")
    (tmp_path / "empty.csv").touch()
    spec = f'success ok; time at format "%d/%m/%Y %H:%M"; window 1h; {MODEL}'
    assert_same_as_local(spec, tmp_path)


def test_durations_patterns_and_pairs_of_fields(tmp_path):
    lines = [b"tail,took,a,b", b"N1,90ms,1,2", b"N2,2m3s,1,2", b"N3,1ms,10,9", b"X,1ms,1,2"]
    spec = f'where tail matches "^N"; success took < "1s" and a <= b; {MODEL}'
    result = assert_same_as_local(spec, write(tmp_path / "in.csv", [*lines, b"N4,1ms,-,2"]))
    assert (result.reports[0]["successes"], result.reports[0]["n"], len(result.rejects)) == (
        1,
        3,
        1,
    )


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ('success status != "5xx"', "class of statuses"),
        ("default eror = 0; success eror == 0", "a default stood in"),
        ("success error; time ts; decay halflife 1m", "stray date"),
        ("counts n of n cumulative", "the counters"),
    ],
)
def test_an_input_warning_closes_the_gate(spec, words, tmp_path):
    times = [*range(1_700_000_000, 1_700_000_049), 1_710_000_000]
    events = ({"status": 500, "error": 1, "ts": ts, "n": 900 - i} for i, ts in enumerate(times))
    path = write(tmp_path / "in.jsonl", [json.dumps(event).encode() for event in events])
    result = run(f"{spec}; {MODEL}; alert low when mean < 0.5", path, "--fail-on-alert")
    assert (result.status, words in result.log) == (3, True)


def test_bare_values_under_a_header(tmp_path):
    path = write(tmp_path / "flips.csv", b"y 1 0 y 1.0 TRUE 2 null heads".split())
    assert assert_same_as_local(MODEL, path).reports[0]["n"] == 5


def test_empty_input_reports_the_prior(tmp_path):
    assert assert_same_as_local(MODEL, write(tmp_path / "none", [])).reports[0]["n"] == 0


def test_state_takes_new_files_and_edits_and_refuses_the_rest(tmp_path):
    (folder := tmp_path / "events").mkdir()
    monday = write(folder / "monday.csv", [b"s,ok", b"a,1", b"a,0", b"b,1"])
    output, state = tmp_path / "reports.jsonl", tmp_path / "state"
    arguments = (folder, "--state", state, "--to", output)
    assert run(f"success ok; by s; {MODEL}", *arguments).status == 0

    with output.open("a") as file:
        file.write("what a killed run had written but not committed")
    write(folder / "tuesday.csv", [b"s,ok", b"a,1"])
    edited = "success ok; by s; prior uniform; report mean"
    assert run(edited, *arguments).status == 0
    assert [(r["key"]["s"], r["n"], r["mean"]) for r in read(output)[2:]] == [
        ("a", 3, pytest.approx(3 / 5)),
        ("b", 1, pytest.approx(2 / 3)),
    ]
    assert len(list((state / "counts").iterdir())) == 1

    recount = run(f"success ok; {MODEL}", *arguments)
    assert (recount.status, "`by` changed" in recount.log) == (2, True)
    write(monday, [b"s,ok", b"a,1", b"a,0", b"b,1", b"b,1"])
    grown = run(edited, *arguments)
    assert (grown.status, "has changed since it was counted" in grown.log) == (1, True)
    assert len(read(output)) == 4


def test_alerts_are_sent_and_fail_the_gate_and_reports_are_ranked(tmp_path):
    path = write(tmp_path / "events.csv", [b"s,ok", b"a,1", *[b"b,0"] * 5, *[b"c,1"] * 9])
    alerts, output = tmp_path / "alerts.jsonl", tmp_path / "top.csv"
    alerting = f"alert low when mean < 0.4; alerts to file {json.dumps(str(alerts))}"
    spec = f"success ok; by s; {MODEL}; {alerting}"
    result = run(spec, path, "--fail-on-alert", "--top", "2", "--to", output)
    assert (result.status, "low fired" in result.log) == (3, True)
    assert [(alert["key"], alert["state"]) for alert in read(alerts)] == [({"s": "b"}, "firing")]
    assert pl.read_csv(output)["key.s"].to_list() == ["c", "b"]


@pytest.mark.parametrize(
    ("statements", "content", "flags", "message"),
    [
        ("success ok; by servce", b'{"service":"a","ok":1}', [], 'has the field "servce"'),
        ("success ok", b"ok,s\n1,a\n2,a", ["--strict"], 'line 3: outcome "2" is not 0 or 1'),
        ("", b"x,y\n1,0", [], 'no column "value"'),
    ],
)
def test_a_run_that_would_mislead_fails_with_no_report(
    statements, content, flags, message, tmp_path
):
    result = run(f"{statements}; {MODEL}", write(tmp_path / "events", [content]), *flags)
    assert (result.status, result.reports) == (1, [])
    assert message in result.log
