import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bbstream.events import jsonlines, templates
from bbstream.events.objects import to_json_lines
from bbstream.events.records import Lines
from tests.events.support import reader_for

SPEC = "by k, a.b"
GOOD = b'{"k":"x","a":{"b":1},"value":1,"other":2}'
BAD = [
    b'{"value":',
    b'{"value":1}{"value":1}',
    b'{"value":1},{"value":1}',
    b'{"value":1,}',
    b'{"value":1,"x":1e999}',
    b'{"value":1,"x":"\xff"}',
    b'{"value":1,"x":"\\udc00"}',
    b'{"value":1,"x":' + b"9" * 50 + b"}",
    b'{"value":1,"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}",
    b'{"k":' + b"[" * 1024 + b"]" * 1024 + b"}",
    b'[{"value":1}]',
    b"null",
    b"\x1f\x8b\x08",
    b"x^ not zlib",
    b"\x00",
]
ODD = [
    b'{"value":NaN}',
    b"",
    b" \r",
    b"1",
    b'"no"',
    b'  {"value": 0}\r',
    b'{"value":1,"value":0}',
    b'{"value":1,"x":"\\ud800"}',
    b'{"value":1,"a":5}',
    b'{"value":1,"a":[{"b":2}]}',
    b'{"$value":1,"k":{"deep":' + b"[" * 1000 + b"]" * 1000 + b"}}",
]


def decode(lines):
    records = reader_for(SPEC).json.decode(Lines.join(lines))
    return {row: tuple(values) for row, *values in records.frame.rows()} | records.rejected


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
def test_a_damaged_line_never_slips_through_the_template(damages):
    damaged = [
        GOOD[:place] + added.encode() + GOOD[place + lost :]
        for place, most, added in damages
        for lost in (0, 1, most)
    ]
    lines = [GOOD] * 900 + damaged
    parsed = decode(lines)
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
