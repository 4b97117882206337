"""`stratify` and `cluster` give the local engine's reports."""

import json
import random

import pytest

from tests.integrations.spark.support import assert_same_as_local, assert_same_reports, read, run

pytestmark = [pytest.mark.spark, pytest.mark.newest_spark, pytest.mark.usefixtures("spark")]

MODEL = 'by shop; compare arm baseline "A"; prior uniform; report mle, effective_n, srm'


def write(path, seed):
    draw = random.Random(seed)
    events = (
        {
            "shop": user % 3,
            "arm": "AB"[user % 2],
            "user": user,
            "place": draw.choice(["eu", "us", None]),
            "ts": 1767225600 + draw.randrange(300),
            "ok": draw.random() < user % 5 / 4,
        }
        for user in (draw.randrange(500) for _ in range(900))
    )
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


@pytest.mark.parametrize("statement", ["stratify by place", "cluster by user"])
def test_runs_that_share_state_add_up_to_one_local_run(statement, tmp_path):
    (events := tmp_path / "events").mkdir()
    spec = f"success ok as paid; success ts > 1767225700 as late; {statement}; {MODEL}"
    for number in range(2):
        write(events / f"{number}.jsonl", number)
        done = run(spec, events, "--state", tmp_path / "state", "--to", tmp_path / f"to {number}")
        assert done.status == 0, done.log
    reports = read(tmp_path / "to 1")
    assert_same_reports(reports, run(spec, events, engine="local").reports)
    assert any(each["effective_n"] < each["n"] for each in reports)


def test_units_are_stratified_by_time(tmp_path):
    spec = f"per user; success ok; time ts; stratify every 1m; {MODEL}"
    assert_same_as_local(spec, write(tmp_path / "events.jsonl", 0))


def test_blame_is_only_a_warning(tmp_path):
    spec = f"success ok; blame place; {MODEL}"
    done = assert_same_as_local(spec, write(tmp_path / "events.jsonl", 0))
    assert "Spark ignores `blame`" in done.log
