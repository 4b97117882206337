import numpy as np
import polars as pl
import pytest

from bbstream.connectors.kafka.producer import as_batch
from bbstream.connectors.protocols import Messages
from bbstream.engine.frames import message_keys, struct
from bbstream.events.json.objects import to_json_lines

TEXTS = ["", None, 'a"b\\', "line\nbreak\r\t\0\x7f", "é\u2028😀", "/"]
FLOATS = [1.0, None, 5e-324, 1e-7, 1e21, float("nan")]


@pytest.mark.parametrize("rows", [slice(0), slice(1), slice(1, 4), slice(None)])
def test_a_topic_gets_the_same_bytes_as_a_file(rows):
    whole = pl.DataFrame(
        {
            "no key": struct([], 6),
            "key": struct([pl.Series('a "name"', TEXTS)], 6),
            "n": [0, 1, None, 2**53 + 1, 2**63 - 1, 7],
            "mean": FLOATS,
            "interval": pl.Series(np.arange(12).reshape(6, 2) / 7).gather([0, None, 2, 3, 4, 5]),
            "regions": [[[0.1, 0.2], [0.5, 1.0]], [], None, [[0.0, 1.0]], [], []],
            "change": [{"p": 0.5, "at": None}, None, *[{"p": None, "at": "noon"}] * 4],
        }
    )
    frame = pl.concat([whole, whole[rows]], rechunk=False)[6:]
    for each in (frame, pl.concat([frame, whole], rechunk=False)):
        batch = as_batch("t", Messages(each, lambda each=each: pl.Series(["k"] * each.height)))
        assert [value for _, value in batch.pairs] == to_json_lines(each).splitlines()


@pytest.mark.parametrize("names", [[], ["b", "é", "B", 'a "name"']])
@pytest.mark.parametrize("more", [{}, {"alert": "low"}])
def test_a_message_has_one_key_in_a_batch_of_any_size(names, more):
    texts = [*TEXTS, *map(chr, range(200))]
    key = struct([pl.Series(name, texts) for name in names], len(texts))
    frame = pl.DataFrame({"spec": "s/é", "key": key, "n": 1, **more})
    few = [each for part in frame.iter_slices(50) for each in message_keys(part)]
    assert few == message_keys(frame).to_list()
