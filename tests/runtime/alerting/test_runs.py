"""The pages of `run`, sent by real threads to the real Alertmanager and to a webhook."""

import json
import time
from contextlib import closing

import pytest

from bbstream import parse
from bbstream.runtime.alerting import http
from bbstream.runtime.io.endpoints import address_of, resolve
from bbstream.runtime.labels import label_names, label_value
from bbstream.runtime.options import Options
from bbstream.runtime.state import SavedState
from tests.broker_fixtures import eventually

BASE = "by k; time t; window 1m grace 0s; prior uniform; report mean; alert a when mle < 0.5"


def minutes(first, *outcomes, key="x"):
    """Events from `first` minutes ago on, one a minute. A space is a minute with none."""
    start = int(time.time() // 60 - first) * 60
    events = ({"k": key, "t": start + 60 * n, "value": o} for n, o in enumerate("".join(outcomes)))
    return "".join(f"{json.dumps(event)}\n" for event in events if event["value"] != " ")


def test_a_page_arrives_stays_and_resolves(runner, alertmanager, monkeypatch):
    spec = f"""by k, `a b`, spec; emit every event; prior uniform; report mean
        alerts to alertmanager "{alertmanager.base_url}"
        alert down when P(rate < 90%) > 0.9 labels severity="page" annotations runbook="here\""""
    monkeypatch.setattr("bbstream.runtime.alerting.sender._REMINDER_SECONDS", 1)

    def send(outcome, count):
        event = {"k": '"\n<b>', "a b": "", "spec": "mine", "value": outcome}
        runner.write("in", f"{json.dumps(event)}\n" * count, "a")

    def until(probe):
        return eventually(
            lambda: pipeline.step(0.01) and probe(alertmanager.get("/api/v2/alerts").json())
        )

    send(0, 1)
    with closing(runner.pipeline(spec, "in", saved=True, follow=True)) as pipeline:
        pipeline.start()
        (page,) = until(lambda alerts: alerts)
        ours = {"alertname": "down", "spec": "spec", "severity": "page"}
        assert page["labels"] == ours | {"k": '"\n<b>', "a_b": "(empty)", "key_spec": "mine"}
        assert page["annotations"]["runbook"] == "here"
        assert (
            "1 of 1 failed; it is 99% certain that the rate is under 90%"
            in page["annotations"]["summary"]
        )
        (again,) = until(lambda alerts: alerts[0]["endsAt"] > page["endsAt"] and alerts)
        assert again["startsAt"] == page["startsAt"]
        send(1, 100)
        until(lambda alerts: not alerts)


def test_a_page_goes_on_through_no_data_and_pending_and_ends_once(runner, receiver):
    spec = f'{BASE} for 2m; alerts to webhook "{receiver.url}"; alerts to file "{runner.folder}/a"'
    runner.on(minutes(12, "00 00 0", "11", key="<!here>"), spec, "in")
    assert receiver.states == ["firing", "ok"]
    start, end = receiver.taken
    assert (start["n"], start["alert"], end["previous"]) == (1, "a", "pending")
    assert start["text"].startswith("spec: a is firing for k &lt;!here&gt; since ")
    assert " UTC: 1 of 1 failed in the last 1m" in start["text"]
    assert len((runner.folder / "a").read_text().splitlines()) == 4


@pytest.mark.parametrize("status", [503, 307])
def test_what_is_owed_outlives_an_outage_and_a_restart(runner, receiver, status, monkeypatch):
    monkeypatch.setattr("bbstream.runtime.pipeline._OVERTIME_SECONDS", 0.3)
    spec, receiver.status = f'{BASE}; alerts to webhook "{receiver.url}"', status
    outcome = runner.on(minutes(9, "0101"), spec, "in", saved=True)
    assert (len(outcome.reports), receiver.taken) == (3, [])
    assert f"Can't page webhook 1: it answers HTTP {status}" in outcome.log
    assert "hunter2" not in outcome.log
    receiver.status = 200
    for _ in range(2):
        runner.run(spec, "in", saved=True)
    assert receiver.states == ["firing", "ok", "firing"]
    assert receiver.tries[0][1] == receiver.taken[0]
    assert {path for path, _ in receiver.tries} == {"/hunter2"}


def test_a_proxy_that_cannot_be_used_is_named(runner, receiver, monkeypatch):
    monkeypatch.setattr("bbstream.runtime.pipeline._OVERTIME_SECONDS", 0.3)
    monkeypatch.setattr(http, "_client", http._client.__wrapped__)
    monkeypatch.setenv("all_proxy", "socks://127.0.0.1:9")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    outcome = runner.on(minutes(9, "01"), f'{BASE}; alerts to webhook "{receiver.url}"', "in")
    assert outcome.status == 1
    assert "names no HTTP proxy. Trying again" in outcome.log


def test_past_the_bound_finished_pages_are_dropped_and_with_no_state_the_run_fails(
    runner, receiver, monkeypatch
):
    monkeypatch.setattr("bbstream.runtime.alerting.queue._MOST_PENDING", 2)
    monkeypatch.setattr("bbstream.runtime.pipeline._OVERTIME_SECONDS", 0.3)
    spec, receiver.status = f'{BASE}; alerts to webhook "{receiver.url}"', 500
    assert runner.on(minutes(9, "01"), spec, "in").status == 1
    assert "never reach webhook 1" in runner.on(minutes(9, "010100"), spec, "in", saved=True).log
    receiver.status = 200
    runner.run(spec, "in", saved=True)
    assert receiver.states == ["firing", "ok", "firing"]


def test_a_backlog_pages_only_for_what_still_fires_and_a_sent_page_always_ends(runner, receiver):
    spec = f'{BASE}; alerts to webhook "{receiver.url}"'
    runner.on(
        minutes(600, "0101", key="over") + minutes(600, "1000", key="open"), spec, "1", saved=True
    )
    assert [(each["key"]["k"], each["state"]) for each in receiver.taken] == [
        ("open", "firing"),
        ("over", "firing"),
    ]
    runner.on(
        minutes(596, "11", key="over") + minutes(596, "1011", key="open"), spec, "2", saved=True
    )
    assert [(each["key"]["k"], each["state"]) for each in receiver.taken[2:]] == [
        ("over", "ok"),
        ("open", "ok"),
    ]


def test_a_sent_page_ends_though_its_end_is_muted(runner, receiver):
    spec = f'{BASE}; alerts to webhook "{receiver.url}"'
    runner.on(minutes(9, "00"), spec, "1", saved=True)
    runner.on(minutes(7, "111"), spec, "2", saved=True, alerts_since=time.time_ns() // 1000)
    assert receiver.states == ["firing", "ok"]


@pytest.mark.parametrize("by", ["by k", "by k, t", "by value", "name spec"])
def test_a_sent_page_ends_after_a_reset_whatever_the_keys_are_then(runner, receiver, by):
    spec = f'{BASE} labels team="pay"; alerts to webhook "{receiver.url}"'
    runner.on(minutes(9, "00"), spec, "1", saved=True)
    SavedState(parse(spec), Options(state=runner.folder / ".state")).reset()
    edited = spec.replace("by k", by).replace("pay", "search")
    assert runner.on(minutes(5, "11"), edited, "2", saved=True).reports[-1]["n"] == 1
    assert receiver.states == ["firing", "ok"]
    end = receiver.taken[1]
    assert (end["key"], end["labels"]) == ({"k": "x"}, {"team": "pay"})
    assert end["text"].startswith("spec: a has ended for k x")


def test_a_stale_page_ends_though_another_alert_is_removed(runner, receiver):
    hook, other = f'; alerts to webhook "{receiver.url}"', "; alert b when n > 0"
    runner.on(minutes(9, "00"), BASE + other + hook, "1", saved=True)
    runner.on(minutes(7, "111"), BASE + other, "2", saved=True)
    runner.run(BASE + hook, "2", saved=True)
    ended = sorted(each["alert"] for each in receiver.taken if each["state"] == "ok")
    assert ended == ["a", "b"]


def test_stopping_seconds_into_a_window_ends_no_page(runner, receiver):
    runner.write("in", minutes(1, "01"))
    pipeline = runner.pipeline(f'{BASE}; alerts to webhook "{receiver.url}"', "in", follow=True)
    pipeline.stopping = lambda: bool(receiver.taken)
    pipeline.run()
    assert ([each["successes"] for each in runner.reports()], receiver.states) == (
        [0, 1],
        ["firing"],
    )


def test_a_live_run_that_fails_says_so_as_it_exits_and_the_next_run_ends_that(
    runner, receiver, monkeypatch
):
    monkeypatch.setattr("bbstream.runtime.alerting.pager._CALM_SECONDS", 0)
    spec = f'{BASE}; alerts to webhook "{receiver.url}"'
    for _ in range(2):
        assert runner.on(minutes(1, "1?"), spec, "in", saved=True, follow=True, strict=True).status
    (alert,) = receiver.taken
    assert (alert["alert"], "--strict" in alert["text"]) == ("bbstream_unhealthy", True)
    with closing(runner.pipeline(spec, "in", saved=True, follow=True)) as pipeline:
        pipeline.start()
        eventually(lambda: pipeline.step(0.01) and receiver.states == ["firing", "ok"])


@pytest.mark.parametrize(
    ("to", "outputs"), [("kafka:other", 1), ("-", 1), ("kafka:reports", 4), (None, 4)]
)
def test_a_trial_writes_to_no_destination_of_the_spec(to, outputs):
    sides = (
        'alerts to kafka "a"; alerts to file "a"; rejects to kafka "r"; alerts to webhook "${W}"'
    )
    spec = parse(f'{BASE}; from kafka "in"; to kafka "reports"; {sides}')
    endpoints = resolve(spec, Options(to=address_of([to] if to else [])))
    assert (len(endpoints.outputs), bool(endpoints.receivers)) == (outputs, outputs > 1)


def test_a_run_whose_reports_go_elsewhere_pages_nobody(runner, receiver):
    hooks = f'alerts to webhook "${{NOT_SET}}"; alerts to webhook "{receiver.url}"'
    spec = f'{BASE}; to kafka "reports"; {hooks}'
    outcome = runner.on(minutes(5, "00"), spec, "in")
    assert (outcome.status, receiver.tries) == (0, [])
    assert "pages nobody" in outcome.log


def test_any_names_and_values_make_distinct_labels():
    names = ["a.b", "a_b", "a-b", "spec", "key_spec", "job", "__name__", "1st", "都市", "城市"]
    labels = label_names(names, ["spec"], "key_")
    assert labels[:7] == [
        "a_b_2",
        "a_b",
        "a_b_3",
        "key_spec_2",
        "key_spec",
        "key_job",
        "key___name__",
    ]
    assert len(set(labels)) == len(names)
    assert len(set(map(label_value, [None, "", "(empty)", "((empty))", "empty"]))) == 5
