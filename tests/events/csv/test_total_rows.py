import pytest

from bbstream.connectors.files import open_files
from tests.events.support import reader_for

ROWS = "arm,note,ok,n\nA,x,1,2\nA,y,3,4\n"


def read(tmp_path, text):
    (tmp_path / "in.csv").write_text(text)
    source = open_files([str(tmp_path / "in.csv")], reader_for("counts ok of n; by arm"))
    events = source.poll(10, 1000)
    source.close()
    return events


@pytest.mark.parametrize(("row", "key"), [("B,,4,6", "B"), (",,4,6", None)])
def test_an_unlabelled_sum_is_a_reject_with_its_key(tmp_path, row, key):
    events = read(tmp_path, f"{ROWS}{row}\n")
    assert events.accepted["successes"].to_list() == [1, 3]
    assert events.rejected.select("is_harmless", "key_0").rows() == [(False, key)]
    assert "label it Total" in events.rejected["reason"][0]


@pytest.mark.parametrize("row", ["Total,,4,6", "A,Subtotal,4,6", "arm,note,ok,n"])
def test_labelled_totals_and_a_repeated_header_are_harmless(tmp_path, row):
    events = read(tmp_path, f"{ROWS}{row}\n")
    assert events.accepted["successes"].to_list() == [1, 3]
    assert events.rejected["is_harmless"].to_list() == [True]


def test_the_total_of_a_long_table_is_found(tmp_path):
    events = read(tmp_path, ROWS + "A,x,1,2\n" * 2500 + "Total,,2504,5006\nB,x,5,7\n")
    assert events.accepted["successes"].to_list() == [1, 3, *[1] * 2500, 5]
    assert events.rejected["is_harmless"].to_list() == [True]
