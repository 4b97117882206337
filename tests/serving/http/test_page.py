"""The figures and verdicts of the status page, and the history behind its chart."""

import html
import re
import time
from datetime import UTC, datetime

import httpx
import mpmath
import numpy as np
import orjson
import pytest

from bbstream.engine import KeyCounts
from bbstream.runtime.alerting.wording import key_link
from bbstream.runtime.checkpoint import OPEN_PAGE
from bbstream.serving import trails
from bbstream.serving.http.server import serve_http
from bbstream.serving.incidents import Incident, Incidents
from bbstream.spec.durations import SECOND
from tests.broker_fixtures import eventually
from tests.serving.test_http import Elsewhere

WINDOWS = "by k; time t; counts ok of n; window 1m grace 0s; objective 99.9%; prior uniform"
SPANS = f"{WINDOWS}; report n over 30d; alert page when burning fast"
ARMS = """counts ok of n; compare k in ("A", "B") baseline "A"; emit every event
    prior uniform; report mean"""


def minutes(failures, key="a", step=1):
    """100 events a step. The last failure count is of the newest window that closes."""
    now = time.time() // 60 * 60
    rows = [
        {"k": key, "t": now - 60 * step * ago, "n": 100, "ok": 100 - failed}
        for ago, failed in enumerate(reversed(failures), 1)
    ]
    # The current minute is like the last, so that a test holds if that closes while it runs.
    return [*reversed(rows), rows[0] | {"t": now}]


def settle(served):
    eventually(lambda: served.pipeline.step(0) and not served.pipeline.session.engine.has_due)
    served.pipeline.session.commit()
    return served


def view(served, key="a", **query):
    with settle(served).stepping():
        return served.get("key-view", key_k=key, **query).json


def failures_in(chart):
    return [each for each in chart["columns"]["failures"] if each is not None]


def words(answer):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", answer.text)).split())


def test_the_chart_has_each_windows_rate_and_interval_whatever_the_prior(serve):
    served = serve(SPANS.replace("uniform", "Beta(9000, 1)"), [])
    served.write(minutes([0, 3, 40]))
    columns = view(served)["chart"]["columns"]
    assert columns["rate"][:3] == [1, 0.97, 0.6]
    for name, share in (("low", 0.025), ("high", 0.975)):
        below = mpmath.betainc(60.5, 40.5, 0, columns[name][2], regularized=True)
        assert float(below) == pytest.approx(share, abs=1e-6)


def test_a_long_range_sums_the_saved_history_and_loses_no_failure(serve):
    served, failures = serve(SPANS, []), [n % 7 for n in range(148)]
    served.write(minutes(failures, step=13))  # over a day, so that old steps have been merged
    chart = view(served, range="7d")["chart"]
    assert (chart["each"], chart["ranges"][-1]) == ("1h", "7d")
    assert sum(failures_in(chart)) == sum(failures)
    assert view(served, range="nonsense")["chart"]["range"] in chart["ranges"]


@pytest.mark.parametrize("window", ["1m", "5m every 1m"])
def test_the_chart_and_the_sparkline_survive_a_restart(serve, window):
    spec = SPANS.replace("window 1m", f"window {window}")
    served = serve(spec, [], saved=True)
    served.write(minutes([0] * 20 + [1, 2, 50, 60]))
    before = view(served)
    served.pipeline.close()
    after = view(serve(spec, [], saved=True))
    times = dict(zip(*(before["chart"]["columns"][n] for n in ("times", "failures")), strict=True))
    again = dict(zip(*(after["chart"]["columns"][n] for n in ("times", "failures")), strict=True))
    shared = times.keys() & again.keys()
    assert len(shared) >= 20
    assert all(times[each] == again[each] for each in shared)
    assert after["row"]["spark"]["path"].count("L") >= 19
    assert after["incidents"] == [{"alert": "page", "start": None, "end": None}]


def test_overlapping_windows_show_their_newest_step_as_the_rate_now(serve):
    served = serve(SPANS.replace("window 1m", "window 1h every 1m"), [])
    served.write(minutes([0] * 60 + [80, 80]))
    row = view(served)["row"]
    assert (row["rate"], row["scope"]) == ("20%", "last 1m")


def test_memory_is_bounded_and_any_key_still_gets_its_chart(serve, monkeypatch):
    monkeypatch.setattr(trails, "_MOST_KEYS", 3)
    served = serve(SPANS, [])
    rows = [row for key in "abcdefgh" for row in minutes([0] * 300 + [1], key)]
    served.write(sorted(rows, key=lambda row: row["t"]))
    assert 1 in failures_in(view(served, "h")["chart"])
    lengths = [len(served.cache.trails.points((key,))) for key in "abcdefgh"]
    assert lengths == [0, trails.POINTS, trails.POINTS, 0, 0, 0, 0, trails.POINTS]


def test_a_trail_of_totals_keeps_the_whole_run_and_its_newest_point():
    trail = trails._Trail()
    for second in range(20_000):
        trail.add(KeyCounts((), second, second, 0, is_fresh=True), None, second * SECOND)
    times = trail.points()[:, trails.TIME] / SECOND
    assert trails.POINTS / 2 <= len(times) <= trails.POINTS
    assert (times[0], times[-1]) == (0, 19_999)
    assert np.diff(times).max() < 300


def test_the_usual_band_is_the_one_that_was_reported(serve, runner):
    served = serve(f"{WINDOWS}; report usual over 2h", [])
    served.write(minutes([5 + n % 3 for n in range(130)]))
    columns = view(served)["chart"]["columns"]
    reported = {
        datetime.fromisoformat(each["window"]["end"]).timestamp(): each["usual_2h"]
        for each in runner.reports()
    }
    bands = list(zip(*map(columns.get, ("times", "usual_low", "usual_high")), strict=True))
    assert len(bands) > 50
    for end, low, high in bands[1:50]:
        assert (low, high) == pytest.approx((reported[end]["low"], reported[end]["high"]))


def test_the_check_route_reads_usual_over_the_specs_own_span(serve):
    served = serve(f"{WINDOWS}; report usual over 2h", [])
    served.write(minutes([5] * 130))
    assert settle(served).check("usual.p over 2h > 0.01") == (200, "")
    assert "report usual over 3h" in served.get("check", require="usual.p over 3h > 0").text


def test_an_incident_has_the_times_of_its_windows(serve):
    served = serve(f"{WINDOWS}; report mean; alert low when mle < 0.9", [])
    served.write(rows := minutes([0, 50, 50, 0]))
    start, end = (int(rows[n]["t"] + 60) * SECOND for n in (1, 3))
    assert view(served)["incidents"] == [{"alert": "low", "start": start, "end": end}]


def test_after_a_restart_an_open_page_says_when_its_incident_began():
    incidents, began = Incidents(), datetime(2026, 1, 1, tzinfo=UTC)
    incidents.move(("a",), {"page": "firing"}, 5, is_recalled=True)
    page = {"starts_at": began.isoformat(), "message": {"alert": "page", "key": {"k": "a"}}}
    incidents.date_from_pages({f'{OPEN_PAGE}x"]': orjson.dumps([page, False])})
    incidents.move(("a",), {"page": "no_data"}, 6, is_recalled=False)
    assert incidents.of(("a",)) == [Incident("page", began.timestamp() * SECOND)]


def test_null_and_empty_keys_have_pages_of_their_own(serve):
    served = serve("by k; emit every event", [(None, 1), ("", 0), ("", 0), ("null", 0)])
    for value, counts in ((None, "0 of 1 failed"), ("", "0 of 2 succ"), ("null", "0 of 1 succ")):
        assert counts in words(served.client.get(key_link("spec", {"k": value}, "")))
    assert served.client.get("/key?spec=spec&key.other=a").status_code == 404


@pytest.mark.parametrize(
    ("extra", "b", "verdict", "reason"),
    [
        ("", (700, 10_000), "Better than the baseline", "is between +"),
        ("", (200, 10_000), "Worse than the baseline", "points"),
        ("", (420, 10_000), "No clear difference", "and +"),
        ('split "A" 50%, "B" 50%', (400, 5_000), "Looks better, but is in doubt", "split check"),
        ("require n > 99999", (700, 10_000), "The gate is closed", "not met: n is 10,000"),
        ("require mean > 5%", (700, 10_000), "The gate passes", "require mean > "),
    ],
)
def test_an_experiment_or_a_gate_gives_its_verdict_and_reason(serve, extra, b, verdict, reason):
    served = serve(f"{ARMS}; {extra}", [])
    served.write([{"k": "A", "ok": 400, "n": 10_000}, {"k": "B", "ok": b[0], "n": b[1]}])
    settle(served)
    page = served.client.get("/key?spec=spec&key.k=B")
    assert f"<h1>{verdict}</h1>" in page.text
    assert reason in words(page)
    assert verdict in words(served.client.get("/"))


@pytest.mark.parametrize(
    "statements",
    [
        "emit every event; objective 99%; prior mix 0.5 Beta(2, 2) + 0.5 Beta(9, 1); report hdi",
        "by k; time t; decay halflife 1h; objective 90%; emit every event",
        'compare k baseline "a"; time t; decay halflife 1h; emit every event',
        'compare k baseline "a"; stratify by zone; emit every event',
        "compare k; cluster by user; emit every event; require n > 0",
        "by k; per user; emit every event; alert low when mean < 1 for 3 reports",
        'compare k baseline "a"; time t; window 1m grace 0s; prior uniform; report change over 1h',
        """by k; time t; window 2m every 1m grace 0s; success value == 1 as good; blame zone
        success value < 5 as small; objective 90%; objective 99.9% for k == "a"
        alert quiet when gone quiet; alert odd when below usual; alert slow when burning slowly""",
    ],
)
def test_every_kind_of_spec_has_pages_that_a_replica_can_pass_on(serve, statements):
    served, now = serve(statements, []), time.time()
    served.write(
        [
            {"k": k, "value": int(n % 5 > 0), "t": now - 6 * n, "zone": n % 2, "user": f"{k}{n}"}
            for n in range(40, -1, -1)
            for k in "ab"
        ]
    )
    with settle(served).stepping():
        rows = served.get("pipeline-view", rows=9).json["rows"]
        assert rows
        for row in rows[-2:]:
            assert row["rate"] in words(served.client.get(key_link("spec", row["key"], "")))
            query = {f"key.{name}": value for name, value in row["key"].items()}
            assert served.get("key-view", **query).json["chart"]["has_points"]
        assert rows[0]["rate"] in words(served.client.get("/"))


@pytest.mark.parametrize(
    ("failures", "headline"), [(2, "No alerts are"), (3, "Below its objective")]
)
def test_a_key_is_marked_only_for_a_shortfall_that_chance_cannot_explain(serve, failures, headline):
    served = serve(f"{WINDOWS}; report mean", [])
    served.write(minutes([failures]))  # the chances are 0.46% and 0.015%
    assert headline in words(settle(served).client.get("/key?spec=spec&key.k=a"))


def test_a_quiet_key_also_shows_a_longer_span(serve):
    served = serve(SPANS, [])
    served.write([row | {"n": 2, "ok": 2} for row in minutes([0] * 40)])
    assert view(served)["row"]["aside"] == "0 of 60 failed, last 30m"


def test_a_replica_draws_the_pages_of_a_pipeline_that_another_runs(serve, monkeypatch):
    monkeypatch.setenv("BBSTREAM_HTTP_TOKEN", "sesame")
    served = serve(SPANS, [])
    served.write(minutes([0] * 10 + [50] * 3))
    owner = serve_http(served.registry, ("127.0.0.1", 0), 10, is_open=False)
    other = Elsewhere(owner, served.registry.pipelines()[0].owner)
    url = serve_http(other, ("127.0.0.1", 0), 10, is_open=False)
    with settle(served).stepping(), httpx.Client(base_url=url, auth=("", "sesame")) as client:
        assert "1 alert firing" in words(client.get("/"))
        assert "Firing: page" in words(page := client.get("/key?spec=spec&key.k=a"))
        assert "data-chart" in page.text


def test_a_bug_in_one_pipelines_figures_is_shown_as_a_doubt(serve, monkeypatch):
    served = serve("by k; emit every event", [("a", 1)])
    monkeypatch.setattr(served.cache, "raised", lambda: 1 / 0)
    assert "1 pipeline in doubt" in (text := words(served.client.get("/")))
    assert "ZeroDivisionError" in text


def pages_of_a_bad_zone(serve, statements):
    """The front page and the key's, after three minutes in which one zone has always failed."""
    served = serve(f"{WINDOWS}; blame zone; report mean; {statements}", [])
    rows = minutes([0] * 3)
    zones = ("eu", 50), ("us", 100)
    served.write([row | {"zone": zone, "ok": ok} for row in rows for zone, ok in zones])
    url = serve_http(served.registry, ("127.0.0.1", 0), 10, is_open=False)
    with settle(served).stepping():
        return [words(httpx.get(url + path)) for path in ("/", key_link("spec", {"k": "a"}, ""))]


def test_with_no_past_a_slice_is_only_said_to_be_worse_than_the_rest(serve):
    front, own = pages_of_a_bad_zone(serve, "alert low when mle < 0.9")
    assert "Worse than the rest zone = eu" in front
    assert "may always have been worse" in own
    assert "To blame" not in own


def test_no_slice_is_blamed_for_a_silence(serve):
    served = serve(f"{WINDOWS}; blame zone; report mean; alert quiet when gone quiet", [])
    rows, zones = minutes([0] * 60)[:40], (("eu", 50), ("us", 100))
    served.write([row | {"zone": zone, "ok": ok} for row in rows for zone, ok in zones])
    served.write(minutes([0] * 2, key="b"))
    with settle(served).stepping():
        eventually(lambda: served.pipeline.status.firing.get("quiet"))
        [row] = served.get("pipeline-view", rows="1").json["rows"]
    assert (row["alerts"][0]["name"], row["blame"]) == ("quiet", None)
