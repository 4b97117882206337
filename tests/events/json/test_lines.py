import json
import re
import sys
from decimal import Decimal

import orjson
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bbstream.errors import BbstreamError
from bbstream.events.json import lines as jsonlines
from bbstream.events.json import templates
from bbstream.events.json.objects import to_json_lines
from bbstream.events.json.workers import Workers
from bbstream.events.records import Lines
from tests.events.support import read_files, read_objects, reader_for

SPEC = "by k, a.b"
GOOD = b'{"k":"x","a":{"b":1},"value":1,"other":2}'
BAD = [
    b'{"value":',
    b'{"value":1}{"value":1}',
    b'{"value":1},{"value":1}',
    b'{"value":1,}',
    b'{"value":1,"x":"\xff"}',
    b'{"value":1,"x":[{}',
    b"{}]}",
    b'{"value":1,"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}",
    b'[{"value":1}]',
    b"null",
    b"\x1f\x8b\x08",
    b"x^ not zlib",
    b"\x00",
]
ODD = [
    b'{"value":NaN}',
    b'{"value":1,"x":1e999}',
    b'{"value":1,"k":"\\udc00"}',
    b'{"value":1,"k":' + b"9" * 50 + b"}",
    b"",
    b" \r",
    b"1",
    b'"no"',
    b'  {"value": 0}\r',
    b'{"value":1,"value":0}',
    b'{"value":1,"x":"\\ud800"}',
    b'{"value":1,"a":5}',
    b'{"value":1,"a.b":5}',
    b'{"value":-0,"k":"\\u00e9\\n","a":{"b":2.50}}',
    b'{"value":1,"a":[{"b":2}]}',
    b'{"$value":1,"k":{"deep":' + b"[" * 500 + b"]" * 500 + b"}}",
]


def decode(lines, earlier=()):
    decoder = reader_for(SPEC).decoder
    for line in earlier:
        decoder.of_lines(Lines.join([line]))
    records = decoder.of_lines(Lines.join(lines))
    rows = records.frame.select("row", r"^field_\d$").rows()
    return {row: tuple(values) for row, *values in rows} | records.rejected


def one_by_one(lines):
    return {row: found for row, line in enumerate(lines) for found in decode([line]).values()}


@pytest.mark.parametrize("line", BAD, ids=lambda line: repr(line[:30]))
def test_a_bad_line_is_rejected_alone(line):
    found = decode([GOOD, line, GOOD])
    assert found[0] == found[2] == ("1", "x", "1")
    assert isinstance(found[1], str)


@given(st.lists(st.sampled_from([GOOD, *BAD, *ODD]), max_size=6))
def test_a_line_reads_the_same_whatever_its_neighbours(lines):
    assert decode(lines) == one_by_one(lines)


@given(st.dictionaries(st.integers(0, 299), st.sampled_from([*BAD[:6], *ODD]), max_size=4))
def test_a_line_reads_the_same_among_many_good_ones(others):
    alone = {line: decode([line]) for line in (GOOD, *others.values())}
    lines = [others.get(row, GOOD) for row in range(300)]
    expected = {row: alone[line][0] for row, line in enumerate(lines) if alone[line]}
    assert decode(lines) == decode(lines, earlier=[GOOD]) == expected


@given(st.lists(st.integers(0, 2**18 + 99), max_size=20), st.integers(0, 70), st.integers(0, 99))
def test_line_ends_are_found_between_long_lines(places, blank, more):
    data = bytearray(b"x" * (2**18 + 100 + more) + b"\n" * (blank + 1))
    for place in places:
        data[place] = ord("\n")
    assert Lines(bytes(data)).ends.tolist() == [m.start() for m in re.finditer(b"\n", data)]


VALUES = st.sampled_from(
    [
        *b"0 -0 7 -7 01 1.0 1.50 0.5 -0.25 1e3 1. - true null {} []".split(),
        *b"0.1234567 0.30000000000000004 99999999.9999999".split(),
        *b'"" "x" "null" "\\"" "\\u0041" "a,b:}" "#" "\xc3\xa9" "\x01"'.split(),
        *b"truex nul false falsenull 1true -true 1.2.3 .5 -0.0 --1 1-1 0.0000001".split(),
        *(b'"%s"' % (b"y" * length) for length in (63, 64, 65, 128, 3000)),
        b'" x "',
        b"9" * 18,
        b"9" * 30,
    ]
)


@given(
    st.sampled_from(
        [
            b'{"k":%s,"a":{"b":%s},"value":%s}',
            b'{ "a.b": %s, "x": {}, "k": %s, "$value": %s }\r',
            b'{"k":%s,"k":%s,"a":%s}',
            b'{"a":{"x":%s},"b":%s,"k":{"b":%s}}',
        ]
    ),
    st.lists(st.tuples(VALUES, VALUES, VALUES), min_size=1, max_size=8),
)
def test_cutting_by_template_gives_what_parsing_gives(layout, values):
    usual, *others = [layout % each for each in values]
    mixed = [layout % (value, *values[0][1:]) for each in values for value in each]
    lines = [usual] * 150 + others + mixed
    parsed = decode(lines)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonlines, "_FEWEST_FOR_TEMPLATE", 1)
        assert decode(lines) == parsed


NUMBERS = st.from_regex(
    rb"-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,24})?([eE][-+]?[0-9]{1,3})?", fullmatch=True
)
ESCAPED = st.sampled_from(
    [rb'"\ud800"', rb'"\udc00x"', rb'"\ud83d\ude00"', rb'"\u0000\/"', rb'"\x"']
)


@settings(max_examples=40)
@given(st.lists(VALUES | NUMBERS | ESCAPED | st.just(b"9" * 5000), min_size=1, max_size=4))
def test_the_narrow_decoder_gives_what_the_general_one_does(values):
    layouts = b'{"k":%s,"a":{"b":1}}', b'{"k":1,"a":{"b":%s}}', b'{"a":%s}', b'{"a.b":%s,"k":1}'
    for layout in layouts:
        lines = [GOOD, *(layout % value for value in values)]
        # With no earlier line, no path is usual, so the narrow decoder refuses the first line.
        assert decode(lines, earlier=[GOOD]) == decode(lines)


@given(
    st.lists(
        st.tuples(
            st.integers(0, len(GOOD)),
            st.integers(0, 50),
            st.text('"\\{}:,.-01etn \t\r\0é', max_size=2),
        ),
        min_size=1,
        max_size=30,
    )
)
def test_a_damaged_line_never_slips_through_a_shortcut(damages):
    damaged = [
        GOOD[:place] + added.encode() + GOOD[place + lost :]
        for place, most, added in damages
        for lost in (0, 1, most)
    ]
    lines = [GOOD] * 900 + damaged
    assert (parsed := decode(lines)) == decode(lines, earlier=[GOOD])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsonlines, "_FEWEST_FOR_TEMPLATE", 1)
        assert decode(lines) == parsed


def test_uniform_lines_have_a_template():
    lines = Lines.join([GOOD] * 20 + [b"{"])
    template = templates.common_template(lines, [("a", "b")])
    fits, values = template.match(lines)
    assert fits.tolist() == [True] * 20 + [False]
    assert values["a", "b"].to_list() == ["1"] * 20


def test_a_table_that_several_threads_write_keeps_its_order():
    written = to_json_lines(pl.DataFrame({"n": range(20_001)}))
    assert written == b"".join(b'{"n":%d}\n' % n for n in range(20_001))


NAMES = st.sampled_from(["k", "a", "b", "x", "é", 'q"'])
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text('a7é"\\\n😀 {', max_size=4)
)
JSON = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)
PATHS = [("k",), ("a",), ("a", "b"), ("x", 1), ("x", 0, "é"), ("b", 'q"')]


def at(value, path):
    for step in path:
        fits = isinstance(value, list) and step in range(len(value))
        value = value[step] if fits or (isinstance(value, dict) and step in value) else None
    return value


def is_spelling_of(text, value):
    if isinstance(value, bool | list | dict):
        return json.loads(text) == value
    if isinstance(value, int | float):
        return type(value)(Decimal(text)) == value and "e" not in text and not text.endswith(".0")
    return text == value


@given(
    st.lists(
        st.tuples(st.dictionaries(NAMES, JSON), st.booleans(), st.none() | st.integers(1, 60)),
        min_size=1,
        max_size=5,
    )
)
def test_the_decoder_agrees_with_pythons_json(events):
    lines = []
    for event, is_ascii, lost in events:
        line = json.dumps(event | {"value": 1}, ensure_ascii=is_ascii)
        lines.append(line if lost is None else line[:lost] + line[lost + 1 :])
    reader = reader_for('default value = 1; by k, a, a.b, x[1], x[0].é, `b.q"`')
    records = reader.decoder.of_lines(Lines.join(line.encode() for line in lines))
    rows = records.frame.select("row", r"^field_[1-6]$").rows()
    found = {row: texts for row, *texts in rows}
    for row, line in enumerate(lines):
        try:
            event = json.loads(line)
        except ValueError:
            assert row in records.rejected
        else:
            event = json.loads(
                re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(event, ensure_ascii=False))
            )
            assert all(map(is_spelling_of, found[row], (at(event, path) for path in PATHS)))


def test_of_two_members_with_one_name_the_last_counts_with_a_warning(tmp_path, caplog):
    (tmp_path / "in").write_text('{"value": 0, "value": 1}\n')
    assert read_files("", tmp_path / "in").accepted == [(1, 0)]
    assert 'two members named "value"' in caplog.text


def test_a_list_is_one_key_however_it_is_spaced():
    events = [
        orjson.Fragment(b'{"value":1,"k":%s}' % k)
        for k in (b'[1.0,"\\u00e9"]', '[ 1, "é" ]'.encode())
    ]
    assert read_objects("by k", events).accepted == [('[1, "é"]', 1, 0)] * 2


def test_worker_processes_give_what_this_one_does(tmp_path, monkeypatch):
    lines = [GOOD.replace(b"2}", b"[2]}"), *BAD[:4], *ODD[:4]] * 400
    (tmp_path / "in.jsonl").write_bytes(b"\n".join(lines))
    alone = read_files(SPEC, tmp_path / "in.jsonl")
    monkeypatch.setattr(jsonlines, "_BYTES_FOR_WORKERS", 0)
    assert read_files(SPEC, tmp_path / "in.jsonl") == alone
    assert (len(alone.accepted), len(alone.rejects)) == (1600, 2000)


def test_a_worker_that_ends_fails_the_run():
    workers = Workers()
    workers.is_allowed = True
    assert workers.call(bytes, b"shared") == b"shared"
    with pytest.raises(BbstreamError, match="decodes JSON"):
        workers.call(sys.exit, b"")
