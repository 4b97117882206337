"""A file that is read in splits gives what it gives whole."""

import polars as pl
import pytest

from bbstream.connectors.files.blocks import RowWasCut
from bbstream.connectors.files.formats import file_format
from tests.events.support import read_files, reader_for

ROWS = [(f"k{n % 7}", "x" if n % 11 == 5 else n % 2) for n in range(60)]
CSV = "".join(f"{k},{value}\r\n" for k, value in ROWS)


def in_splits(path, size):
    reader, accepted, places, before = reader_for("by k"), [], [], 0
    with path.open("rb") as file:
        splits = file_format(file).split(file, path.name, reader, size)
    for split in splits:
        with path.open("rb") as file:
            blocks = list(split.read(file, path.name, reader))
        for events in (block.decode() for block in blocks):
            accepted += events.accepted.drop("row").rows()
            places += [f"{at.unit}{before + at.number}" for at, _ in events.rejects()]
        before += blocks[-1].end.lines if blocks else 0
    return len(splits), accepted, places


@pytest.mark.parametrize("size", [1, 50, 200])
@pytest.mark.parametrize(
    "content",
    [
        f"\ufeffA title\r\n\r\nk,value\r\n{CSV}\r\n\r\nk0,1",
        "# note\n" + "".join(f'{{"k":"{k}","value":"{value}"}}\n\n' for k, value in ROWS),
        None,
    ],
    ids=["csv", "json", "parquet"],
)
def test_counts_and_the_places_of_rejects_are_the_same(content, size, tmp_path):
    path = tmp_path / "events"
    if content:
        path.write_bytes(content.encode())
    else:
        pl.DataFrame(ROWS, {"k": str, "value": str}, orient="row").write_parquet(path)
    count, accepted, places = in_splits(path, size)
    whole = read_files("by k", path)
    assert count > 1
    assert (accepted, places) == (whole.accepted, whole.places)


def test_a_cut_inside_a_quoted_cell_is_noticed(tmp_path):
    (path := tmp_path / "events").write_text('k,value\n"a\nb,1\nc",1\n')
    with pytest.raises(RowWasCut):
        in_splits(path, 1)
