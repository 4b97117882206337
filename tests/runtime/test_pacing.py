import pytest

from bbstream import parse
from bbstream.engine import Engine
from bbstream.engine.watermark import EngineMetadata
from bbstream.runtime.pacing import pause_after


def pause(statements, watermark=0, waiting=200, took=0, now=100):
    spec = parse(f'from kafka "in"; prior uniform; report mean; {statements}')
    metadata = EngineMetadata()
    engine = Engine(spec, is_live=True, metadata=metadata)
    engine.tick(int(now * 1e6), {})
    metadata.watermark.time = int(watermark * 1e6)
    return pause_after(engine, int(now * 1e6), waiting, 200, took)


@pytest.mark.parametrize("start", [1.0, 3.7, 30, 60.5])
def test_reads_are_a_few_seconds_apart_and_one_comes_just_after_the_window_closes(start):
    now, reads = start, 0
    while now < 61:
        seconds = pause("window 1m grace 1s", now)
        assert 0 < seconds <= 4
        now, reads = now + seconds, reads + 1
    assert now == pytest.approx(61.1)
    assert reads <= (61.1 - start) / 4 + 1


def test_a_slow_read_does_not_make_a_window_late():
    assert pause("window 1m grace 0s", 57, took=1) == pytest.approx(2.1)
    assert pause("window 1m grace 0s", 57, took=9) == 0


@pytest.mark.parametrize(
    ("statement", "seconds"),
    [("by k", 0.7), ("emit every 2s", 1.7), ("emit every 10s", 9.7 / 3), ("emit every 500ms", 0.2)],
)
def test_timers_run_out_together_and_a_read_comes_just_then(statement, seconds):
    assert pause(statement, took=0.3, now=100.3) == pytest.approx(seconds, abs=0.002)


def test_there_is_no_pause_when_behind_or_when_any_event_may_set_off_a_report():
    assert pause("window 1m", waiting=300) == pause("emit every 10 events") == 0
