import signal
import socket
import urllib.error
import urllib.request
from subprocess import PIPE

import pytest
from prometheus_client.parser import text_string_to_metric_families

OLD = "name s; by k; prior uniform; report mean; emit every event; alert bad when mle < 0.5"
NEW = "name s; by k; prior Beta(9, 1); report mean, se; emit at end; alert bad when mle < 0.5"
EVENTS = '{"k":"a","value":1}\n{"k":"b","value":0}\n'


def started(here, *flags):
    here.write("v1/s.bbs", OLD)
    (here.folder / "data").symlink_to("v1")
    (here.folder / "s.bbs").symlink_to("data/s.bbs")
    process = here.start("run", "s.bbs", *flags, stdin=PIPE)
    process.send(EVENTS)
    here.eventually(lambda: len(process.reports) == 2)
    return process


def write_in_place(here, _process):
    here.write("v1/s.bbs", NEW)


def rename_over(here, _process):
    here.write("new", NEW)
    (here.folder / "new").replace(here.folder / "s.bbs")


def swap_config_map(here, _process):
    here.write("v2/s.bbs", NEW)
    (here.folder / "next").symlink_to("v2")
    (here.folder / "next").replace(here.folder / "data")


def hang_up(here, process):
    here.write("v1/s.bbs", NEW)
    process.send_signal(signal.SIGHUP)


@pytest.mark.parametrize("edit", [write_in_place, rename_over, swap_config_map, hang_up])
def test_an_edit_re_reports_every_key_as_a_fresh_run_would(here, edit):
    process = started(here)
    edit(here, process)
    here.write("in.jsonl", EVENTS)
    fresh = here.run("run", "-e", NEW, "in.jsonl").reports
    here.eventually(lambda: len(process.reports) == 4)
    assert process.stop().reports[2:] == fresh
    assert process.log.count("is now firing") == 1


def test_an_edit_that_cannot_apply_is_explained_and_the_old_spec_runs_on(here):
    process = started(here, "--require", 'alerts.bad != "pending"')
    for text, words in [
        (OLD.replace("mean", "meen"), "s.bbs:1:"),
        (OLD.replace("alert bad", "alert renamed"), "alerts.bad"),
        (OLD.replace("by k", "by j"), "`by` changed"),
        (OLD.replace("name s", "name t"), "another pipeline"),
    ]:
        here.write("v1/s.bbs", text)
        here.eventually(lambda words=words: words in process.log)
    process.send(EVENTS)
    here.eventually(lambda: len(process.reports) == 4)
    assert len({report["revision"] for report in process.stop().reports}) == 1


def test_metrics_and_probes(here):
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(path):
        with opener.open(f"http://{address}{path}") as response:
            return response.read().decode()

    def metrics():
        families = text_string_to_metric_families(get("/metrics"))
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    process = started(here, "--metrics", address)
    process.send("oops\n")
    write_in_place(here, process)
    here.eventually(lambda: len(process.reports) == 4)
    assert metrics().items() >= {
        (("bbstream_accepted_total", "s"), 2),
        (("bbstream_rejected_total", "s"), 1),
        (("bbstream_keys", "s"), 2),
        (("bbstream_alerts_firing", "bad", "s"), 1),
        (("bbstream_reloads_total", "applied", "s"), 1),
        (("bbstream_revision_info", process.reports[-1]["revision"], "s"), 1),
    }
    assert get("/healthz") == get("/readyz") == "ok\n"
    with pytest.raises(urllib.error.HTTPError, match="404"):
        get("/other")
