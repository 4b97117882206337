"""`serve --state`: specs on followed files, each with a folder of its own, and no broker."""

import json
import select
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import closing, suppress

import pytest
from click.testing import CliRunner

from bbstream.cli.app import main
from bbstream.cli.serve import _is_healthy
from bbstream.connectors.files.store import FolderStore
from bbstream.connectors.protocols import Stopped
from bbstream.errors import BbstreamError
from bbstream.runtime.options import KafkaOptions, Options
from bbstream.runtime.state_folders import lock_for_serving, pipeline_folder, served_folder
from bbstream.serving.supervisor import Supervisor
from tests.broker_fixtures import eventually, with_java
from tests.serving.conftest import MODEL, Replica
from tests.serving.test_mishaps import DOWN, QUICK, UNHEALTHY, WELL, heard
from tools.prometheus import Prometheus, Target


class Site:
    """A folder of specs that follow one log, and an address that only looks like a broker's."""

    def __init__(self, path, receiver):
        self.specs, self.state, self.log = path / "specs", path / "state", path / "in.jsonl"
        self.specs.mkdir()
        self.log.touch()
        self.paged = f'{MODEL}\nalert down when failures > 0\nalerts to webhook "{receiver.url}"'
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.brokers = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._thread = None

    def write(self, name, body=MODEL):
        (self.specs / f"{name}.bbs").write_text(f'from file "../in.jsonl"\n{body}\n')

    def send(self, key, outcomes):
        with self.log.open("a") as log:
            log.writelines(json.dumps({"k": key, "value": int(each)}) + "\n" for each in outcomes)

    def serve(self, brokers=None):
        """Start `serve` in this process, or start it again."""
        self.stop()
        options = Options(state=self.state, kafka=KafkaOptions(brokers or self.brokers))
        self.supervisor, self._stop = Supervisor([self.specs], options), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        with suppress(Stopped), lock_for_serving(self.state):
            self.supervisor.run(None, "", self._stop.is_set)

    def info(self, name):
        return eventually(lambda: [i for i in self.supervisor.pipelines() if i.name == name])[0]

    def error(self, name):
        return self.info(name).error or ""

    def counted(self, name):
        running = self.info(name).running
        status = running and running.pipeline.status
        return status and status.is_ready and (status.earlier_records + status.records).accepted

    def was_broker_contacted(self):
        return bool(select.select([self._listener], [], [], 0)[0])

    def stop(self):
        if self._thread:
            self._stop.set()
            self._thread.join()

    def close(self):
        self.stop()
        self._listener.close()


@pytest.fixture
def site(keep, tmp_path, receiver, monkeypatch):
    for name, seconds in QUICK.items():
        monkeypatch.setattr(f"bbstream.{name}", seconds)
    monkeypatch.setattr("bbstream.runtime.session._COMMIT_SECONDS", 0.05)
    monkeypatch.setattr("bbstream.connectors.files.source._SHARED_FOLLOW_SECONDS", 0.05)
    monkeypatch.setattr("bbstream.serving.worker._POLL_SECONDS", 0.05)
    return keep(Site(tmp_path, receiver))


def test_a_kill_loses_and_repeats_nothing_and_a_second_process_is_refused(site, start, receiver):
    site.write("a", f'{site.paged}\nemit every 1 event\nto file "../a.jsonl"')
    site.write("b", f"{MODEL}; require mean > 0.9")
    arguments = "serve", site.specs, "--state", site.state, "--brokers", site.brokers
    site.send("x", "110")
    receiver.status = 500
    first = Replica(start, *arguments)
    first.until(lambda: receiver.tries)
    assert f"Another run is using {site.state}" in start(*arguments).finish(1).log
    site.send("x", "1" * 50)
    first.run.close()  # kill -9

    receiver.status = 200
    site.send("x", "1" * 47)
    again = Replica(start, *arguments)
    again.until(lambda: all([r["n"] for r in again.reports(name)] == [100] for name in "ab"))
    assert again.client.get("/api/specs/b/check").status_code == 200
    assert again.client.get("/").status_code == 200
    again.until(lambda: again.is_ready() and heard(receiver) == [DOWN])
    again.run.stop()
    lines = (site.specs.parent / "a.jsonl").read_text().splitlines()
    assert [json.loads(line)["n"] for line in lines] == list(range(1, 101))
    assert not site.was_broker_contacted()


def test_edits_take_effect_and_a_removed_spec_ends_its_pages(site, receiver):
    site.write("a", site.paged)
    (site.specs / "library.bbs").write_text(MODEL)
    site.send("x", "10")
    site.serve()
    eventually(lambda: heard(receiver) == [DOWN] and _is_healthy(site.supervisor))
    assert site.info("library").status == "skipped"

    site.write("a", f'{site.paged}\nto file "../out.jsonl"\nemit every 1 event')
    out = site.specs.parent / "out.jsonl"
    eventually(out.exists)
    site.send("x", "1")
    eventually(lambda: '"n":3' in out.read_text())
    assert heard(receiver) == [DOWN]  # a new `to` keeps the counts and the page

    (site.specs / "a.bbs").unlink()
    eventually(lambda: heard(receiver) == [DOWN, ("down", "ok")])
    assert not site.was_broker_contacted()


@pytest.mark.parametrize("edit", ["where k == 1", "pryor uniform"])
def test_a_refused_edit_stays_refused_through_a_restart(site, receiver, edit):
    site.write("a", site.paged)
    site.send("x", "0")
    site.serve()
    eventually(lambda: heard(receiver) == [DOWN])
    site.write("a", f"{edit}\n{site.paged}")
    eventually(lambda: "refused" in site.error("a"))
    site.serve()
    site.send("y", "0")
    eventually(lambda: heard(receiver) == [DOWN, DOWN] and "refused" in site.error("a"))
    assert not site.was_broker_contacted()


def test_the_state_commands_take_the_same_folder(site):
    site.write("a")
    site.send("x", "11")
    site.serve()
    eventually(lambda: site.counted("a") == 2)
    site.write("a", f'where k == "y"; {MODEL}')
    eventually(lambda: "Stop `serve` first" in site.error("a"))
    migrate = ["state", "migrate", str(site.specs / "a.bbs"), "--state", str(site.state)]
    assert "Another run is using" in CliRunner().invoke(main, migrate).output
    site.stop()
    assert CliRunner().invoke(main, migrate).exit_code == 0
    site.send("x", "1")
    site.send("y", "1")
    site.serve()
    eventually(lambda: site.counted("a") == 3)
    assert site.error("a") == ""


def test_a_spec_may_not_cut_the_file_that_another_writes(site):
    body = f'{MODEL}\nemit every 1 event\nto file "../out.jsonl"'
    site.write("old", body)
    site.send("x", "1")
    site.serve()
    eventually(lambda: site.counted("old") == 1)
    site.write("new", body)
    site.serve()
    eventually(lambda: "old writes to" in site.error("new") and site.counted("old") == 1)
    assert json.loads((site.specs.parent / "out.jsonl").read_text())["spec"] == "old"


def test_a_missing_file_is_told_of_and_waited_for(site, receiver, monkeypatch):
    monkeypatch.setattr("bbstream.runtime.alerting.pager.TROUBLE_SECONDS", 0)
    site.log.unlink()
    site.write("a", site.paged)
    site.serve()
    eventually(lambda: heard(receiver) == [UNHEALTHY] and "no such file" in site.error("a"))
    site.send("x", "0")
    eventually(lambda: sorted(heard(receiver)) == [UNHEALTHY, WELL, DOWN])


def test_an_outage_of_prometheus_is_told_of_and_loses_no_event(site, receiver, keep, monkeypatch):
    target = keep(Target({"requests_total": "counter"}))
    target.counts.update({'requests_total{code="200"}': 0, 'requests_total{code="500"}': 0})
    jobs = {"api": [target.address]}
    prometheus = keep(with_java(Prometheus, folder=site.specs.parent, jobs=jobs))
    eventually(lambda: target.scrapes > 1)
    (site.specs / "a.bbs").write_text(
        f'from prometheus "{prometheus.url}" "requests_total"; success code < 500\n'
        "window 1s grace 1s; prior uniform; report mean; alert down when failures > 0 until n > 9\n"
        f'alerts to webhook "{receiver.url}"'
    )
    site.serve()
    eventually(lambda: _is_healthy(site.supervisor))
    monkeypatch.setattr("bbstream.runtime.alerting.pager.TROUBLE_SECONDS", 0)
    prometheus.close()
    target.counts['requests_total{code="500"}'] += 1
    eventually(lambda: heard(receiver) == [UNHEALTHY])
    assert f"because Prometheus at {prometheus.url}" in receiver.taken[0]["text"]
    assert not (site.supervisor.is_ready or _is_healthy(site.supervisor))
    prometheus.start()
    eventually(lambda: sorted(heard(receiver)) == [UNHEALTHY, WELL, DOWN])
    assert not site.was_broker_contacted()


def test_a_broker_that_is_down_holds_up_only_the_specs_that_name_it(site):
    site.write("a")
    (site.specs / "k.bbs").write_text(f'from kafka "in"; to kafka "out"; {MODEL}')
    site.send("x", "1")
    site.serve()
    eventually(lambda: site.counted("a") == 1 and "Can't reach Kafka" in site.error("k"))


def test_specs_on_kafka_run_beside_the_others(site, kafka):
    kafka.produce(topic := kafka.topic(), ['{"k": "x", "value": 1}'])
    (site.specs / "both.bbs").write_text(f'from kafka "{topic}"; to kafka "{topic}.o"; {MODEL}')
    (site.specs / "half.bbs").write_text(f'from kafka "{topic}"; {MODEL}')
    site.serve(kafka.address)
    eventually(lambda: site.counted("both") == site.counted("half") == 1)
    assert [each.name for each in site.state.glob("[!.]*")] == ["half"]


def test_a_group_is_refused(site):
    arguments = ["serve", str(site.specs), "--state", str(site.state), "--brokers", site.brokers]
    assert "--group is for" in CliRunner().invoke(main, [*arguments, "--group", "g"]).output


def test_the_state_of_a_run_or_of_an_import_is_served(site, tmp_path):
    def command(*arguments):
        subprocess.run([sys.executable, "-m", "bbstream", *arguments], check=True)

    site.write("a")
    site.send("x", "101")
    spec, first, backup = site.specs / "a.bbs", tmp_path / "first", tmp_path / "backup"
    command("run", spec, "--state", first)
    command("state", "export", spec, "--state", first, "-o", backup)
    command("state", "import", spec, "--state", site.state, "-i", backup)
    saved = FolderStore(site.state).follow()
    with closing(FolderStore(site.state)) as run:
        run.acquire()
        with pytest.raises(BbstreamError, match="Another run is using"):
            lock_for_serving(site.state)
    assert pipeline_folder(site.state, "a") == site.state

    with lock_for_serving(site.state):
        assert FolderStore(pipeline_folder(site.state, "a")).follow() == saved
        assert FolderStore(site.state).follow() == {}
    site.send("x", "1")
    site.serve()
    eventually(lambda: site.counted("a") == 4)

    site.stop()
    shutil.copy(first / "state.sqlite", site.state)
    with pytest.raises(BbstreamError, match="both hold state"):
        lock_for_serving(site.state)


@pytest.mark.parametrize("name", ["..", ".", "../up", "/etc", ".serve.lock"])
def test_a_name_stays_one_folder_under_the_state(tmp_path, name):
    folder = served_folder(tmp_path, name)
    assert folder.resolve().parent == tmp_path.resolve()
    assert not folder.name.startswith(".")
