from bbstream.events.messages import MessageDecoder, RawMessages
from tests.events.support import Tally, batch, reader_for


def test_bare_and_json_values():
    values = [
        b"1",
        b"no\n",
        b'{\r\n  "value": true\n}\n',
        None,
        b"",
        b"1\n1",
        b'{"value":"\n1"}',
        b"\x08\x96",
    ]
    events = MessageDecoder(reader_for()).decode(batch(values))
    tally = Tally().add(events)
    assert (tally.accepted, events.tombstones) == ([(1, 0), (0, 1), (1, 0)], 1)
    assert tally.places == ["pay/3/1044", "pay/3/1045", "pay/3/1046", "pay/3/1047"]
    assert [raw for _, _, raw in tally.rejects] == values[4:]
    assert "Protobuf" in tally.reasons[-1]


def test_metadata_and_partitions():
    decoder = MessageDecoder(reader_for("by $topic, $key; window 1m"))
    runs, keys = [("a", 0, 0), ("b", 7, 2)], [b"k", None, b"\xff", b"k"]
    events = decoder.decode(RawMessages([b"1"] * 4, runs, [5, 6, 0, 1], keys, [1, 2, 3, -1]))
    tally = Tally().add(events)
    assert (decoder.needs_keys, decoder.needs_times) == (True, True)
    assert events.partitions == (("a/0", 0), ("b/7", 2))
    assert tally.accepted == [
        ("a", "k", 1, 0, 1000),
        ("a", None, 1, 0, 2000),
        ("b", "\\xff", 1, 0, 3000),
    ]
    assert tally.rejects == [("b/7/1", "time is missing", b"1")]


def test_the_wire_format_needs_a_registry():
    tally = Tally().add(MessageDecoder(reader_for()).decode(batch([b"\0\0\0\0\1\1"])))
    assert "--schema-registry" in tally.reasons[0]
