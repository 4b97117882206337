"""What `make demo-live` promises, on its own spec and traffic."""

import time
from random import Random

from tests.broker_fixtures import eventually
from tests.serving.http.test_page import words
from tools import demo

SITE = "http://localhost"


def test_the_outage_pages_with_its_slice_and_a_link_to_its_page(serve, receiver, monkeypatch):
    monkeypatch.setattr("bbstream.runtime.alerting.advice._PATIENCE_SECONDS", 60)
    served = serve(demo.SPECS["services"].replace("${PAGER_URL}", receiver.url), [])
    served.pipeline.link_to(SITE)
    random, began = Random(1), int(time.time())
    seconds = range(began - 1800, began)
    served.write([event for second in seconds for event in demo.requests(random, second, began)])
    with served.stepping():
        page, *_ = eventually(
            lambda: [e for e in receiver.taken if "checkout" in e["key"].values()]
        )
        shown = words(served.client.get(page["link"].removeprefix(SITE)))
    assert page["alert"] == "page"
    assert page["blame"] == [{"region": "eu", "version": "2.4.1"}]
    assert "The slice to blame is region = eu and version = 2.4.1" in page["text"]
    assert "To blame region = eu and version = 2.4.1" in shown
