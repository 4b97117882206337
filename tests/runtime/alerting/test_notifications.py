"""What a page says: what is wrong, since when, how bad it is now, where, and its link."""

import json
import threading
import time
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

from bbstream.causes import Finding, Slice, Verdict
from bbstream.runtime.blaming import Blamer
from tests.broker_fixtures import eventually
from tests.runtime.alerting.world import DOWN, TOTALS, WEBHOOK

SITE = "https://slo.example.test/bb"
SLO = "by k; time t; window 1m; objective 99.9%; prior jeffreys; report mean"
FAST = f"{SLO}; alert page when burning fast"
EU = Finding(Verdict.SLICES, "It is eu.", (Slice({"region": "eu"}, 9, 9, 1, 1),), n=9)


def minutes(world, count, events):
    """Run for some minutes, each with these events."""

    def send():
        world.events += [{"t": world.seconds, "k": "x"} | each for each in events()]

    world.wait(60 * count, stride=60, each_turn=send)


def outcomes(successes, failures):
    return lambda: [{"value": 1}] * successes + [{"value": 0}] * failures


def alerts(alertmanager):
    return alertmanager.get("/api/v2/alerts").json()


def test_alertmanager_gets_the_slice_the_link_and_then_fresh_figures_on_the_same_alert(
    world, alertmanager, monkeypatch
):
    monkeypatch.setattr("bbstream.runtime.alerting.advice._PATIENCE_SECONDS", 60)
    world.seconds = (time.time() // 60 - 30) * 60 + 1
    world.options = replace(world.options, external_url=SITE)
    receivers = f'alerts to alertmanager "{alertmanager.base_url}"; alerts to webhook "{WEBHOOK}"'
    world.write(f"{FAST}; blame region, version", receivers)
    key, region = "a&b=<c> /../%2F", "<!channel>\x1b[31m{{ eu }}"

    def traffic(failures):
        return lambda: [
            {"k": key, "region": r, "version": v, "value": (r, v) != (region, "2") or i >= failures}
            for r in (region, "us")
            for v in "12"
            for i in range(25)
        ]

    world.start()
    minutes(world, 15, traffic(0))
    while not world.posts:
        minutes(world, 1, traffic(20))
    (first,), (post,) = alerts(alertmanager), world.posts
    since = post["window"]["end"][:16].replace("T", " ") + " UTC"
    blamed = r"The slice to blame is region = <!channel>\x1b[31m{{ eu }} and version = 2:"
    assert first["annotations"]["summary"].startswith(
        f"p: page is firing for k {key} since {since}: 20 of 500 failed in the last 5m, a success "
        "rate of 96% against an objective of 99.9%, which spends the error budget 40 times too fast"
    )
    assert blamed in first["annotations"]["summary"]
    assert first["generatorURL"] == post["link"]
    assert post["link"].startswith(f"{SITE}/key?")
    assert parse_qs(urlsplit(post["link"]).query) == {"spec": ["p"], "key.k": [key]}
    assert post["text"].endswith(post["link"].replace("&", "&amp;"))
    assert not {*"<>\x1b"} & {*post["text"]}
    assert post["blame"] == [{"region": r"<!channel>\x1b[31m{{ eu }}", "version": "2"}]
    assert post["since"] == post["window"]["end"]
    assert b"slice to blame" not in b"".join(world.entries.values())

    minutes(world, 7, traffic(25))
    (later,) = alerts(alertmanager)
    for name in "labels", "fingerprint", "startsAt", "generatorURL":
        assert later[name] == first[name]
    assert f"since {since}. As of " in later["annotations"]["summary"]
    assert "125 of 500 failed in the last 5m" in later["annotations"]["summary"]
    assert blamed in later["annotations"]["summary"]
    assert len(world.posts) == 1


def test_a_restart_reminds_with_the_last_figures_and_a_released_page_gets_fresh_ones(
    world, alertmanager
):
    world.seconds = time.time() - 600
    world.write(f"{TOTALS}; {DOWN}", f'alerts to alertmanager "{alertmanager.base_url}"')
    world.send("x", "0")
    world.start().kill()
    (name,) = (name for name in world.entries if name.startswith('["page '))
    start, is_held = json.loads(world.entries[name])
    del start["since"], start["as_of"]
    world.entries[name] = json.dumps([start, is_held]).encode()
    world.send("x", "0001")
    copy = world.start()
    world.wait(5)
    copy.kill()
    world.start()
    (alert,) = alerts(alertmanager)
    assert "4 of 5 failed; mle is 0.2" in alert["annotations"]["summary"]


@pytest.mark.parametrize("fault", ["hangs", "raises"])
def test_a_page_comes_whatever_becomes_of_blame(world, monkeypatch, caplog, fault):
    released = threading.Event()

    def blame(*_):
        return released.wait() if fault == "hangs" else 1 / 0

    monkeypatch.setattr("bbstream.runtime.alerting.advice._PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(Blamer, "blame", lambda *_: blame() and None)
    monkeypatch.setattr("bbstream.causes.trials.Trials.of", lambda *_: 1 / 0)
    world.write(f"{TOTALS}; {DOWN}; blame j")
    for key in "abc":
        world.send(key, "0")
    world.start()
    released.set()
    assert world.states("down") == ["firing"] * 3
    assert "An internal error in blame" in caplog.text


def test_blame_that_comes_late_goes_in_an_early_reminder(world, alertmanager, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr("bbstream.runtime.alerting.advice._PATIENCE_SECONDS", 0)
    monkeypatch.setattr(Blamer, "blame", lambda *_: released.wait() and EU)
    world.write(f"{TOTALS}; {DOWN}; blame j", f'alerts to alertmanager "{alertmanager.base_url}"')
    world.send("x", "0")
    (sender,) = world.start().pager.outbox.senders.values()
    assert "It is eu." not in alerts(alertmanager)[0]["annotations"]["summary"]
    reminded_at = sender._reminded_at
    released.set()
    eventually(lambda: sender._reminded_at < reminded_at)
    world.wait(5)
    assert alerts(alertmanager)[0]["annotations"]["summary"].endswith("It is eu.")


def test_long_values_make_no_long_message(world, monkeypatch):
    long = Slice({"j": "v" * 10**6}, 9, 9, 1, 1)
    finding = replace(EU, text=str(long), slices=(long,))
    monkeypatch.setattr("bbstream.runtime.alerting.advice._PATIENCE_SECONDS", 60)
    monkeypatch.setattr(Blamer, "blame", lambda *_: finding)
    world.options = replace(world.options, external_url=SITE)
    world.write(f"{TOTALS}; {DOWN}; blame j")
    world.send("é" * 400, "0")
    world.start()
    (post,) = world.posts
    assert (post["link"], len(post["blame"])) == (f"{SITE}/", 1)
    assert len(json.dumps(post, ensure_ascii=False)) < 3000


@pytest.mark.parametrize("condition", ["below usual over 1d", "usual.p over 1d < 0.0001"])
def test_a_page_about_what_is_usual_gives_both_rates(runner, receiver, condition):
    draw, now = np.random.default_rng(1), int(time.time()) // 600 * 600
    rows = [(now - 600 * age, draw.binomial(1000, 0.9)) for age in range(140, 1, -1)]
    text = "t,ok,n\n" + "".join(f"{t},{ok},1000\n" for t, ok in [*rows, (now - 600, 500), (now, 0)])
    spec = f"counts ok of n; time t; window 10m; alert low when {condition}"
    assert runner.on(text, f'{spec}; alerts to webhook "{receiver.url}"').status == 0
    assert "500 of 1,000 failed in the last 10m, a success rate of 50% where " in (
        text := receiver.taken[0]["text"]
    )
    assert float(text.split("where ")[1].split("% is usual")[0]) == pytest.approx(90, abs=0.5)


def test_an_end_says_how_long_the_page_was_open(world):
    world.write(f"{SLO}; alert down when mean < 0.5")
    world.start()
    minutes(world, 3, outcomes(0, 9))
    minutes(world, 3, outcomes(9, 0))
    assert world.posts[-1]["text"] == "p: down has ended for k x after 3m."


def test_an_old_page_that_has_ended_is_not_sent_and_the_log_says_so(runner, receiver):
    spec = f'time t; window 1m; alert a when failures > 0; alerts to webhook "{receiver.url}"'
    outcome = runner.on("t,value\n1700000000,0\n1700000060,1\n1700000120,1\n", spec)
    assert (receiver.taken, "1 page was not sent" in outcome.log) == ([], True)
