import orjson
import pytest

from bbstream import BbstreamError, Evaluator, parse
from bbstream.engine import Engine
from tests.engine.driver import Driver, Event, pick

KEYED = "by k; prior uniform; report mean"


def keyed(count):
    return [Event(n % 2, (str(n),)) for n in range(count)]


def test_a_commit_holds_only_the_keys_that_changed():
    driver = Driver(KEYED)
    driver.feed(*keyed(100))
    driver.commit()
    driver.feed(Event(1, ("7",)))
    assert driver.commit() == {'["total",["7"]]', '["course"]'}


def test_an_edit_reports_what_a_fresh_run_would():
    edited = "by k; prior Beta(3, 9); report mean, interval"
    driver, fresh = Driver(KEYED, live=True), Driver(edited)
    driver.feed(*keyed(5))
    fresh.feed(*keyed(5))
    assert driver.edit(edited) == fresh.finish()


def test_re_reporting_goes_on_after_a_crash(monkeypatch):
    monkeypatch.setattr("bbstream.engine.batching.REPORTS_PER_BATCH", 2)
    driver = Driver(KEYED, live=True)
    driver.feed(*keyed(5))
    driver.spec = parse(KEYED + ", se")
    driver.engine.edit(driver.spec)
    driver.take()
    driver.restart()
    driver.drain()
    assert pick(driver.reports, "key") == [{"k": str(n)} for n in range(5)]


def test_an_edit_to_what_is_counted_is_refused():
    with pytest.raises(BbstreamError, match=r"`where` changed.*state reset"):
        Driver(KEYED).restart("where x == 1; " + KEYED)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ('["spec"]', b'{"format":3}', "format 3"),
        ('["spec"]', b"\xff", "can't be read"),
        ('["total",["0"]]', b"[1,2,3,4,5,6,7,8]", "can't be read"),
        ('["total",["0"]]', b'["r"]', "can't be read"),
        ("junk", b"1", "can't be read"),
    ],
)
def test_damaged_state_is_never_taken_for_no_state(name, value, words):
    driver = Driver(KEYED)
    driver.feed(*keyed(1))
    driver.commit()
    with pytest.raises(BbstreamError, match=words):
        Engine.restore(driver.spec, driver.store | {name: value})


def test_too_many_keys_stop_the_run():
    with pytest.raises(BbstreamError, match=r"`by k` has made more than 3 keys.*--max-keys"):
        Driver(KEYED, max_keys=3).feed(*keyed(4))


def test_the_batch_that_passes_the_key_limit_is_the_one_that_stops_the_run():
    driver = Driver(KEYED, max_keys=3)
    for _ in range(5):
        driver.feed(*keyed(3))
        assert len(driver.engine) == 3
    with pytest.raises(BbstreamError, match="more than 3 keys"):
        driver.feed(*keyed(4))


def test_counts_too_large_to_hold_stop_the_run():
    evaluator = Evaluator(parse("counts k of m; prior uniform; report mean"))
    with pytest.raises(BbstreamError, match="9e18"):
        evaluator.feed([{"k": 1, "m": 10**15}] * 9001)


def test_names_are_spelled_as_the_releases_spelled_them_whatever_a_key_holds():
    driver = Driver("by k; prior uniform; report mean")
    keys = [None, "null", '"', "\\", "a\nb", "\r", "\x1f", "\x7f", "\x85", "\u2028", "é😀"]
    driver.feed(*(Event(1, (key,)) for key in keys))
    names = {orjson.dumps(["total", [key]]).decode() for key in keys}
    assert driver.commit() == names | {'["spec"]', '["course"]'}
    driver.restart()
    assert pick(driver.finish(), "key") == [{"k": k} for k in sorted(keys, key=lambda k: str((k,)))]
