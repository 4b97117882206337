import threading

from bbstream.connectors.turns import Turns
from tests.broker_fixtures import eventually


def test_turns_go_in_order_but_those_of_one_stage_follow_one_another(monkeypatch):
    monkeypatch.setattr("bbstream.connectors.turns._LONGEST_TURN_SECONDS", 60)
    turns, order, threads = Turns(), [], []

    def work(name):
        with turns.take(name[0]):
            order.append(name)

    with turns.take("first"):
        for name in ("a1", "b1", "a2", "c1", "b2"):
            threads.append(threading.Thread(target=work, args=(name,)))
            threads[-1].start()
            eventually(lambda: len(turns._queue) > len(threads))
    for thread in threads:
        thread.join()
    assert order == ["a1", "a2", "b1", "b2", "c1"]
