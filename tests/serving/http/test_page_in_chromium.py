"""The status page as the person on call sees it. All the tests share one browser."""

import json
import signal
import time
from dataclasses import dataclass

import httpx
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from bbstream.runtime.alerting.wording import key_link
from bbstream.serving.http.server import serve_http
from bbstream.serving.registry import PipelineInfo
from tests.broker_fixtures import eventually, program
from tests.serving.conftest import Replica

TOTALS = "by k; emit every 100ms; prior uniform; report mean; alert low when mle < 0.5"
SLO = """by k; time t; window 1m grace 0s; objective 99.9%; prior uniform; blame zone
    report mean over 1h, budget_left over 30d; alert page when burning fast"""
HOSTILE = '<img src=x onerror="document.title=1">\'&amp;#/../%2F\\'
ALL_CLEAR = "No alerts firing"


class Browser(webdriver.Chrome):
    def open(self, url, width=1100):
        size = {"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.get(url)
        return self.text()

    def value(self, expression):
        return self.execute_script(f"return {expression}")

    def text(self, selector="body"):
        return self.value(f"document.querySelector({json.dumps(selector)})?.innerText ?? ''")

    def all(self, selector):
        return self.find_elements(By.CSS_SELECTOR, selector)

    def follow(self, text):
        before = self.current_url
        self.find_element(By.PARTIAL_LINK_TEXT, text).click()
        eventually(lambda: self.current_url != before and self.text("h1"))

    def search(self, words):
        before, (box,) = self.current_url, self.all("[name=find]")
        box.clear()
        box.send_keys(f"{words}\n")
        return eventually(lambda: self.current_url != before and self.text(".found"))


@pytest.fixture(scope="module")
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium", "chromium")
    quiet = "background-networking", "component-update", "sync", "gpu", "quic"
    for flag in ("headless", "no-sandbox", "no-first-run", *(f"disable-{x}" for x in quiet)):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.ChromeService(program("chromedriver", "chromium-driver"))
    with Browser(options, service) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    """Every test also fails on a script's error, or on anything that the page's policy blocks."""
    yield chromium
    chromium.get("about:blank")
    assert [each for each in chromium.get_log("browser") if each["source"] != "network"] == []


@dataclass
class Listed:
    infos: list
    is_ready = True
    error = None

    def pipelines(self):
        return self.infos


def site(registry, **options):
    return serve_http(registry, ("127.0.0.1", 0), 10, is_open=False, **options)


def outage(key="pay", zone="eu"):
    """An hour of good traffic, in whose last minutes half fails: all that is in one zone."""
    now = time.time() // 60 * 60
    return [
        {"k": key, "zone": z, "t": now - 60 * ago, "value": int(z != zone or ago > 2)}
        for ago in range(59, -2, -1)  # the last minute is ahead, so that the one before it closes
        for z in (zone, "us") * 20
    ]


@pytest.fixture
def run(start, tmp_path):
    """`bbstream run --http` on a failure and ten successes of yesterday, and a success of today."""
    now = time.time()
    events = [{"k": "a", "value": int(n > 0), "t": now - 86_400 * (n < 11)} for n in range(12)]
    (tmp_path / "in.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in events))

    def run(text):
        (tmp_path / "s.bbs").write_text(text)
        replica = Replica(start, "run", "s.bbs", "in.jsonl", "--follow")
        replica.until(lambda: replica.reports("s"))
        return replica

    return run


def test_a_pipeline_that_is_not_running_is_never_all_clear(browser, serve):
    healthy = serve(TOTALS, [("a", 1)])
    eventually(lambda: healthy.pipeline.step(0.01) and len(healthy.cache))
    registry = Listed(healthy.registry.pipelines())
    url = site(registry)
    assert ALL_CLEAR in browser.open(url)
    statuses = "failed", "broken", "skipped", "unreachable", "waiting"
    others = [PipelineInfo("other", status=each, error="It <b>broke</b>.") for each in statuses]
    others.append(PipelineInfo("other", owner="gone", owner_url=""))
    for other, word in zip(others, (*statuses, "unknown"), strict=True):
        registry.infos = [*healthy.registry.pipelines(), other]
        assert ALL_CLEAR not in browser.open(url) + browser.title
        assert not browser.all(".headline.good")
        assert browser.text(".problem .badge") == word
        assert (other.error or "gone runs it") in browser.text(".problem")
    assert "gone runs it" in browser.open(key_link("other", {"k": "a"}, url))
    assert browser.text("h1") == "Not known"


def test_an_unknown_spec_or_key_is_a_404(browser, serve):
    url = site(serve(TOTALS, []).registry)
    for path in ("/?spec=typo", "/key?spec=typo", "/key?spec=spec&key.k=typo"):
        assert ALL_CLEAR not in browser.open(url + path)
        assert browser.text("h1") in ("No such spec", "No report for this key")
        assert browser.value("performance.getEntriesByType('navigation')[0].responseStatus") == 404


def test_rejects_and_old_data_put_a_pipeline_in_doubt(browser, serve):
    served = serve(SLO, [("a", 1, 20)] * 47 + [("a", "maybe", 20)] * 53)
    with served.stepping():
        text = browser.open(site(served.registry))
    assert browser.text("h1") == "1 pipeline in doubt"
    assert "rejects 53% of its input" in text
    assert "maybe" in browser.text(".problem")
    assert any(f"newest event is {minutes}m old" in text for minutes in (20, 21, 22))
    assert not browser.all(".good")


def test_an_outage_shows_the_rate_now_and_links_to_its_chart_and_blame(browser, serve):
    served = serve(SLO, [])
    served.write(outage())
    with served.stepping():
        eventually(lambda: served.pipeline.status.firing.get("page"))
        browser.open(site(served.registry))
        assert browser.title == "(1) 1 alert firing · bbstream"
        assert browser.text(".rate b") == "50%"  # and not the hour's 97%
        assert "zone = eu" in browser.text(".culprit")
        browser.follow("pay")
    assert browser.text("h1") == "Firing: page"
    assert browser.text("[data-id=rate] b") == "50%"
    assert browser.text("[data-id=budget] b") == "none"
    assert browser.text(".slice code") == "zone = eu"
    assert "open for" in browser.text("[data-id=incidents]")
    assert "50%" in eventually(lambda: browser.text(".readout"))
    count_blue = """const plot = document.querySelector("canvas");
        const { data } = plot.getContext("2d").getImageData(0, 0, plot.width, plot.height);
        return data.filter((red, n) => n % 4 == 0 && data[n + 3] > 250 && data[n + 2] > red + 99)
            .length"""
    eventually(lambda: browser.execute_script(count_blue) > 500)


def test_every_firing_key_can_be_reached(browser, serve):
    served = serve(TOTALS, [(f"key{n:03}", 0) for n in range(130)] + [("fine", 1)])
    eventually(lambda: served.pipeline.step(0.01) and len(served.cache) == 131)
    browser.open(site(served.registry))
    assert browser.text("h1") == "130 alerts firing"
    assert len(browser.all(".row.bad")) == 100
    browser.follow("30 more keys")
    assert len(browser.all(".row.bad")) == 30
    assert "key129" in browser.text()


def test_a_frozen_server_is_announced_where_the_reader_is_looking(browser, run):
    replica = run(TOTALS)
    browser.open(f"http://{replica.address}/key?spec=s&key.k=a", width=390)
    # On a busy machine the bar may also come and go by itself, so each look is one script.
    seen = f"""[document.elementFromPoint(50, 10).id == "stale", scrollY > 200,
        (document.body.innerText + document.title).includes("{ALL_CLEAR}")]"""
    browser.execute_script("scrollTo(0, 300)")
    eventually(lambda: browser.value(seen) == [False, True, True])
    replica.run.process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: browser.value(seen) == [True, True, False])
    finally:
        replica.run.process.send_signal(signal.SIGCONT)
    eventually(lambda: browser.text("h1") == ALL_CLEAR and "out of date" not in browser.text())


def test_a_phone_fits_the_page_and_a_refresh_keeps_the_readers_place(browser, serve, monkeypatch):
    monkeypatch.setenv("BBSTREAM_HTTP_TOKEN", "sesame")  # the scripts must work with a login too
    served = serve(SLO, [])
    calm = [{"k": f"calm{n}", "t": time.time() - 60, "value": 1} for n in range(9)]
    served.write(calm + outage("long" * 40, "zone" * 30))
    url = site(served.registry).replace("//", "//me:sesame@")
    widest = """Math.max(
        ...[...document.querySelectorAll("body *")].map(e => e.getBoundingClientRect().right))"""
    with served.stepping():
        eventually(lambda: served.pipeline.status.firing.get("page"))
        for path in (key_link("spec", {"k": "long" * 40}, ""), "/"):
            browser.open(url + path, width=390)
            assert browser.value(widest) <= 390
        browser.execute_script("""window.link = document.querySelector("[href$=calm4]");
            link.focus();
            link.scrollIntoView();
            getSelection().selectAllChildren(link.querySelector("bdi"));""")
        place = """[link.getBoundingClientRect().top, document.activeElement === link,
            String(getSelection())]"""
        before = browser.value(place)
        assert before[1:] == [True, "calm4"]
    served.write([{"k": "calm1", "t": time.time(), "value": "bad"}] * 999)  # a card comes above
    with served.stepping():
        eventually(lambda: "rejects" in browser.text())
    assert browser.value(place) == [pytest.approx(before[0], abs=1), True, "calm4"]


def test_a_search_ignores_case_and_spaces_and_counts_all_that_it_finds(browser, serve):
    served = serve(TOTALS, [(f"Shop-{n:03}", 1) for n in range(120)] + [("Café Straße", 1)])
    eventually(lambda: served.pipeline.step(0.01) and len(served.cache) == 121)
    browser.open(site(served.registry))
    for words in ("  STRASSE   café ", "k Café"):
        assert browser.search(words).startswith("1 key matches")
        assert browser.text(".name a") == "k Café Straße"
    assert browser.search("nowhere").startswith("No key matches")
    assert browser.search("shop").startswith("120 keys match")
    assert "1 to 100 of 120" in browser.text(".more")
    browser.follow("Next")
    assert len(browser.all(".row")) == 20


def test_an_edit_puts_no_new_label_on_an_old_number_and_a_refused_one_says_what_runs(
    browser, run, tmp_path
):
    spec = "by k; time t; window 1d grace 0s; objective 80%; prior uniform; report mean"
    replica, path = run(spec), tmp_path / "s.bbs"
    url, first = f"http://{replica.address}/key?spec=s&key.k=a", replica.specs()["s"]["revision"]
    edited = spec.replace("80%", "99%") + ", mean over 7d"
    path.write_text(edited)
    replica.until(lambda: replica.specs()["s"]["revision"] != first)
    assert f"from revision {first}" in browser.open(url)
    assert browser.text("[data-id=objective] b") == "80%"
    assert "1 of 11 failed" in browser.text("[data-id=rate]")
    assert "7d" not in browser.text(".tiles") + browser.text(".columns")

    for refused in (edited.replace("by k", "by other"), f"{edited} oops"):
        path.write_text(refused)
        replica.until(lambda: replica.specs()["s"]["error"])
        browser.open(url)
        assert "spec before it runs on" in browser.text(".problem")
        path.write_text(edited)
        replica.until(lambda: not replica.specs()["s"]["error"])


def test_keys_slices_and_spec_text_stay_text_behind_a_path_prefix(browser, serve):
    notes = 'annotations runbook="https://wiki.test/${key.k}", other="${key.k}", x="javascript:1"'
    served = serve(f"{SLO} {notes}", [])
    served.write(outage(HOSTILE, "<i>eu"))
    url = site(served.registry, external_url="https://ops.test/tools/bb") + "/tools/bb"
    with served.stepping():
        eventually(lambda: served.pipeline.status.firing.get("page"))
        assert HOSTILE in browser.open(url + "/")
        assert browser.search(HOSTILE).startswith("1 key matches")
        assert not browser.all("main img, main i")
        browser.follow("<img")
    assert browser.text(".subject") == f"k {HOSTILE}"
    assert browser.text(".slice code") == "zone = <i>eu"
    assert not browser.all("main img, main i")
    assert not browser.all("a[href^=javascript]")
    assert len(browser.all("a[href^='https://wiki.test/']")) == len(browser.all(".outside")) == 1
    assert len(eventually(lambda: browser.all("canvas"))) == 2
    loaded = browser.value("performance.getEntriesByType('resource').map(each => each.name)")
    assert loaded
    assert all(name.startswith(f"{url}/") for name in loaded)
    assert httpx.get(f"{url}/", headers={"Host": "ops.test"}).status_code == 200


def test_serve_shows_its_folder_and_refreshes(browser, folder):
    folder.write("<i>s", TOTALS)
    folder.write("wrong", "by")
    folder.send("a", "000")
    replica = folder.serve()
    replica.until(lambda: replica.reports("<i>s") and replica.statuses()["wrong"] == "broken")
    text = browser.open(f"http://{replica.address}/")
    for words in ("1 alert firing", "1 pipeline not working", "<i>s", "3 of 3 failed"):
        assert words in text
    folder.send("a", "0")
    replica.until(lambda: "4 of 4 failed" in browser.text())
