import random
import resource
import time

import pytest
from click.testing import CliRunner

from bbstream.cli import state

EVERY = "by k; prior uniform; report mean; emit every event"
RUN = ("run", "s.bbs", "in.csv", "--state", "state", "--to", "out.jsonl")


def rows(count):
    return "".join(f"{'abc'[n % 3]},{n % 2}\n" for n in range(count))


def assert_each_event_reported_once(reports, per_key):
    for key in "abc":
        assert [r["n"] for r in reports if r["key"]["k"] == key] == list(range(1, per_key + 1))


@pytest.fixture(autouse=True)
def _files(here):
    here.write("s.bbs", EVERY)
    here.write("in.csv", "k,value\n" + rows(6))


def test_a_killed_run_loses_and_repeats_nothing(here):
    chance, written = random.Random(1), 6
    for _ in range(4):
        process = here.start(*RUN, "--follow")
        here.eventually(lambda count=written: len(here.lines("out.jsonl")) == count)
        for _ in range(chance.randrange(10, 80)):
            here.write("in.csv", rows(30), "a")
            written += 30
            time.sleep(0.02)
        process.kill()
        process.wait()
    here.run(*RUN)
    assert_each_event_reported_once(here.lines("out.jsonl"), written // 3)


def test_a_full_disk_leaves_the_last_good_state(here):
    here.run(*RUN)
    here.write("in.csv", rows(3000), "a")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert "Can't write to out.jsonl" in here.run(*RUN, status=1, preexec_fn=limit_file_size).log
    here.run(*RUN)
    assert_each_event_reported_once(here.lines("out.jsonl"), 1002)


def test_a_state_that_cannot_be_written_leaves_the_last_good_one(here):
    run = (*RUN[:-1], "/dev/null")
    here.run(*run)
    here.write("in.csv", "".join(f"{n},1\n" for n in range(9000)), "a")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert "last good state" in here.run(*run, status=1, preexec_fn=limit_file_size).log
    assert here.run("state", "show", "s.bbs", "--state", "state").reports[0]["accepted"] == 6


def test_two_runs_cannot_share_a_folder_but_show_can_look(here):
    first = here.start(*RUN, "--follow")
    here.eventually(lambda: here.lines("out.jsonl"))
    assert "Another run is using state" in here.run(*RUN, status=1).log
    about, *keys = here.run("state", "show", "s.bbs", "--state", "state").reports
    assert (about["keys"], [key["n"] for key in keys]) == (3, [2, 2, 2])
    first.stop()
    assert_each_event_reported_once(here.lines("out.jsonl"), 2)


def test_stopping_is_a_pause_for_partial_counts(here):
    here.write("s.bbs", "prior uniform; report mean; emit every 4 events")
    here.run(*RUN)
    here.write("in.csv", rows(3), "a")
    here.run(*RUN)
    assert [report["n"] for report in here.lines("out.jsonl")] == [4, 8]


def test_an_edit_between_runs_keeps_the_counts_or_is_refused_until_a_reset(here):
    here.run(*RUN)
    here.write("s.bbs", "by k; prior Beta(4, 4); report map")
    here.run(*RUN)
    assert [(r["n"], r["map"]) for r in here.lines("out.jsonl")[6:]] == [(2, 0.5)] * 3
    here.write("s.bbs", "prior uniform; report mean")
    assert "`by` changed" in here.run(*RUN, status=2).log
    here.run("state", "reset", *RUN[1:])
    here.run(*RUN)
    assert [report["n"] for report in here.lines("out.jsonl")] == [6]


def test_a_changed_variable_is_an_edit_too(here):
    here.write("s.bbs", 'where k == "${K}"; prior uniform; report mean')
    here.run(*RUN, env={"K": "a"})
    assert "`where` changed" in here.run(*RUN, env={"K": "b"}, status=2).log


def test_a_folder_belongs_to_one_pipeline(here):
    here.run(*RUN)
    here.write("s.bbs", "name other; " + EVERY)
    assert "belongs to the pipeline `s`" in here.run(*RUN, status=2).log


def test_damaged_state_stops_the_run(here):
    here.run(*RUN)
    here.write("state/state.sqlite", "not a database " * 100)
    assert "can't be read" in here.run(*RUN, status=1).log


def test_an_export_seeds_another_folder_once_and_only_if_whole(here):
    here.run(*RUN)
    here.run("state", "export", "s.bbs", "--state", "state", "-o", "all")
    here.write("cut", "".join((here.folder / "all").read_text().splitlines(True)[:-2]))
    seed = ("state", "import", "s.bbs", "--state", "copy", "-i")
    assert "not a whole file" in here.run(*seed, "cut", status=1).log
    here.run(*seed, "all")
    assert "already has saved state" in here.run(*seed, "all", status=1).log
    here.write("in.csv", "a,1\n", "a")
    reports = here.run("run", "s.bbs", "in.csv", "--state", "copy").reports
    assert {r["key"]["k"]: r["n"] for r in reports} == {"a": 3, "b": 2, "c": 2}


def test_a_resumed_csv_has_one_header(here):
    run = (*RUN[:-1], "out.csv")
    here.run(*run)
    here.write("in.csv", rows(3), "a")
    here.run(*run)
    lines = (here.folder / "out.csv").read_text().splitlines()
    assert ["revision" in line for line in lines] == [True] + [False] * 9


def test_a_failed_export_leaves_the_last_one_alone(tmp_path):
    backup = tmp_path / "backup.jsonl"
    backup.write_text("counts")
    spec = ["-e", "prior uniform; report mean", "--state", str(tmp_path / "misspelt")]
    result = CliRunner().invoke(state.command, ["export", *spec, "-o", str(backup)])
    assert "no saved state" in str(result.exception)
    assert backup.read_text() == "counts"


def test_an_interrupted_export_leaves_the_last_one_alone(here, monkeypatch):
    def interrupted(_entries):
        yield b"half"
        raise KeyboardInterrupt

    here.run(*RUN)
    backup = here.folder / "backup.jsonl"
    backup.write_text("counts")
    before = set(here.folder.iterdir())
    monkeypatch.setattr("bbstream.runtime.state.export_lines", interrupted)
    spec = [str(here.folder / "s.bbs"), "--state", str(here.folder / "state")]
    result = CliRunner().invoke(state.command, ["export", *spec, "-o", str(backup)])
    assert "Aborted" in result.output
    assert (backup.read_text(), set(here.folder.iterdir())) == ("counts", before)


def test_an_export_that_cannot_be_written_names_the_file_that_was_asked_for(here):
    here.run(*RUN)
    backup = here.folder.resolve() / "missing" / "backup.jsonl"
    spec = [str(here.folder / "s.bbs"), "--state", str(here.folder / "state")]
    result = CliRunner().invoke(state.command, ["export", *spec, "-o", str(backup)])
    assert result.exception.filename == str(backup)
