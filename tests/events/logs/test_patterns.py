"""Dialects of access logs and logfmt, as other tools write them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bbstream.events.model import Origin
from bbstream.events.records import Lines
from tests.events.support import Tally, read_objects, reader_for

TIME = "[04/Mar/2026:12:00:00 +0000]"
REST = '"GET /a HTTP/1.1" 500 12 "-" "curl/8"'
USUAL = f"192.0.2.9 - bo {TIME} {REST}"
NOON = 1772625600 * 10**6
ACCESS = "parse as combined; success status < 500; "


@pytest.mark.parametrize(
    ("start", "client", "user"),
    [
        (f"192.0.2.1 - test user {TIME}", "192.0.2.1", "test user"),
        (f"192.0.2.1 - a - b {TIME}", "192.0.2.1", "a - b"),
        (rf"192.0.2.1 - j\xC3\xBCrgen {TIME}", "192.0.2.1", "jürgen"),
        (f"shop.example:443 192.0.2.1 - - {TIME}", "192.0.2.1", None),
        (f"10.0.0.1:80 2001:db8::1 - ann {TIME}", "2001:db8::1", "ann"),
        (f"shop.example:443 gw.example - - {TIME}", "gw.example", None),
        (f"192.0.2.1, 10.0.0.1 - - {TIME}", "192.0.2.1", None),
        (f"192.0.2.1 (10.0.0.1, 10.0.0.2) - ann {TIME}", "192.0.2.1", "ann"),
        (f"- 192.0.2.1 - - {TIME}", "192.0.2.1", None),
        (f"Mar  4 12:00:00 web nginx[7]: 192.0.2.1 - - {TIME}", "192.0.2.1", None),
        (f"\x1b[36mweb_1  |\x1b[0m 192.0.2.1 - - {TIME}", "192.0.2.1", None),
        (f"192.0.2.1 - - {TIME} 561", "192.0.2.1", None),
        (f'192.0.2.1 - - {TIME} "shop.example"', "192.0.2.1", None),
        ("192.0.2.1 - - [04/Mar/2026 12:00:00]", "192.0.2.1", None),
        ("[04/Mar/2026 12:00:00]", None, None),
    ],
)
def test_an_access_line_is_read_whatever_stands_around_its_time(start, client, user):
    spec = ACCESS + "by client, user, path, agent; time time; window 1m"
    line, found = f"{start} {REST}", (client, user, "/a", "curl/8", 0, 1, NOON)
    assert read_objects(spec, [line]).accepted == [found]
    usual = ("192.0.2.9", "bo", *found[2:])
    assert read_objects(spec, [USUAL, line, "noise", USUAL]).accepted == [usual, found, usual]


def test_a_duration_in_the_place_of_the_status_is_no_status():
    assert read_objects(ACCESS, [USUAL.replace("500 12", "12 500")]).places == ["row 1"]


@pytest.mark.parametrize("cut", [25, 50, len(USUAL)])
def test_two_access_lines_with_no_line_end_between_them_are_rejected(cut):
    assert read_objects(ACCESS, [USUAL[:cut] + USUAL]).places == ["row 1"]


@pytest.mark.parametrize(
    ("written", "path"),
    [(r"/caf\xC3\xA9", "/café"), (r"/\xFF", r"/\xff"), (r"/\\x41", r"/\x41"), ("/a b", "/a b")],
)
def test_paths(written, path):
    line = USUAL.replace("/a ", f"{written} ")
    assert read_objects(ACCESS + "by method, path", [line]).accepted == [("GET", path, 0, 1)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("status=500 msg='it gave status=200 later'", "it gave status=200 later"),
        ("msg='it's \"x\"' status='500'", 'it\'s "x"'),
        (r"msg='it\'s so' status=500", "it's so"),
        ("msg='tis status=500", "'tis"),
        ("msg=\"a='b\" status=500 c='d'", "a='b"),
        ("status=500 msg={Code:1 Inner:{status=200 a}}", "{Code:1 Inner:{status=200 a}}"),
        ('msg={"a": "}"} status=500', '{"a": "}"}'),
        ("msg=[a status=200 b] status=500", "[a status=200 b]"),
        ('status=500, msg="a, b=c", took=1', "a, b=c"),
        ("\x1b[36mINFO\x1b[0m[0000] up \x1b[36mstatus\x1b[0m=500 msg=a", "a"),
        ('I0304 12:00:00.1 main.go:7] "gave status=200" status=500 msg=a', "a"),
        (r'status=500 msg="caf\u00e9 \ud83d\ude00\U0001F600\n"', "café 😀😀\n"),
        (r'status=500 msg="caf\xc3\xa9 \\u00e9 \é \ud800"', "café \\u00e9 \\é \ufffd"),
        (r"status=500 msg=c:\u00e9", r"c:\u00e9"),
    ],
)
def test_logfmt_dialects(line, message):
    tally = read_objects("parse as logfmt; success status < 500; by msg", ["status=200", line])
    assert tally.accepted == [(None, 1, 0), (message, 0, 1)]


def test_a_logfmt_name_with_two_values_is_rejected_only_if_the_spec_reads_it():
    lines = ["status=500 msg=it gave status=200 later", "status=200 status=200 a=1 a=2"]
    tally = read_objects("parse as logfmt; success status < 500", lines)
    assert (tally.accepted, tally.places) == ([(1, 0)], ["row 1"])
    assert "each name once" in tally.reasons[0]


@pytest.mark.parametrize("piece", [" a='b", " a={", "='", ', a="', " a=[[", ", aaaa"])
def test_a_long_line_of_unclosed_values_is_read_in_linear_time(piece):
    tally = read_objects("parse as logfmt; success ok", ["ok=1 z='' y=" + piece * 50_000 + "x"])
    assert len(tally.accepted) + len(tally.rejects) == 1


DAMAGES = st.tuples(st.integers(0, 180), st.integers(0, 9), st.text('"\\ \t=[]-,sé', max_size=3))


@pytest.mark.parametrize(
    ("spec", "usual"),
    [
        (ACCESS + "by client, user, time, path, bytes, agent", USUAL.replace("/a", "/a" * 50)),
        (
            f"parse as logfmt; success status < 500; by s, é, {'n' * 70}",
            f's="a \\" status=1" statue=2 status=200 {"n" * 70}={"v" * 70} é',
        ),
    ],
    ids=["combined", "logfmt"],
)
@settings(max_examples=20)
@given(damages=st.lists(DAMAGES, max_size=4), end=st.sampled_from(["", "\r"]))
def test_a_line_in_a_file_reads_as_it_does_alone_in_a_message(spec, usual, damages, end):
    damaged = [usual[:place] + added + usual[place + lost :] for place, lost, added in damages]
    texts = [usual, *damaged, *[""] * (len(damages) % 2), usual]
    reader = reader_for(spec)
    records = reader.decoder.of_lines(Lines.join((text + end).encode() for text in texts))
    together = Tally().add(reader.read(records, lambda rows: [Origin("", "", 0, b"")] * len(rows)))
    alone = Tally()
    for text in texts:
        alone.add(reader.read_objects([text]))
    assert (together.accepted, together.reasons) == (alone.accepted, alone.reasons)
    assert len(together.accepted) >= 2
