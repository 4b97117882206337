"""The position is saved with the counts, and the `state` commands keep it right."""

import orjson
import pytest

from bbstream import parse
from bbstream.connectors.prometheus import ranges
from bbstream.runtime.io.endpoints import address_of
from bbstream.runtime.options import Options
from bbstream.runtime.state import SavedState, export_lines, parse_export, show_lines
from tests.connectors.prometheus.history import SINCE, TRUE

HOUR = 3600 * 10**6


def spec_on(server, *selectors, rest="success code < 500; by service"):
    quoted = " ".join(f'"{each}"' for each in selectors)
    return f'from prometheus "{server.url}" {quoted}; {rest}; prior uniform; report mean'


def true_counts(service, first_minute=0):
    own = [
        (ok, n)
        for (name, minute, ok), n in TRUE.items()
        if name == service and minute >= first_minute
    ]
    return sum(n for ok, n in own if ok), sum(n for _, n in own)


def saved_state(runner, spec, folder=".state", **options):
    options = Options(to=address_of(["-"]), state=runner.folder / folder, **options)
    return SavedState(parse(spec), options)


def read_one_page(runner, spec):
    """Commit after one range, and then stop as a crash would."""
    pipeline = runner.pipeline(spec, saved=True, since=SINCE, until_end=True)
    pipeline.start()
    began = pipeline.session.source.position()
    while pipeline.session.source.position() == began and pipeline.step():
        pass
    pipeline.session.commit()
    pipeline.close()
    return pipeline.session.checkpoint.position["time"] * 1000


@pytest.mark.parametrize(
    ("selectors", "outcome"),
    [
        (["ha_total"], "success code < 500"),
        (["failed_total", "asked_total"], "counts failed_total failures of asked_total"),
    ],
)
def test_a_restart_after_any_page_changes_no_report(
    runner, prometheus, monkeypatch, selectors, outcome
):
    spec = spec_on(prometheus, *selectors, rest=f"{outcome}; by service; window 10m")
    whole = runner.run(spec, since=SINCE, until_end=True).reports
    (runner.folder / ".reports").unlink()
    monkeypatch.setattr(ranges, "_LONGEST_RANGE", 1_370_000)
    for _ in range(4):
        read_one_page(runner, spec)
    reports = runner.run(spec, saved=True, until_end=True).reports
    assert len(reports) >= len(whole) - 2  # the last windows are still open
    assert reports == whole[: len(reports)]


def test_a_wider_selector_counts_its_new_series_only_from_then_on(runner, prometheus, monkeypatch):
    monkeypatch.setattr(ranges, "_LONGEST_RANGE", 4_200_000)
    narrow, wide = (spec_on(prometheus, f"shop_total{each}") for each in ("{code='500'}", ""))
    assert SINCE + HOUR - 15 * 10**6 < read_one_page(runner, narrow) <= SINCE + HOUR
    assert runner.run(wide, saved=True, until_end=True).status == 2
    saved_state(runner, wide).migrate()
    successes, n = runner.run(wide, saved=True, until_end=True).counts["mail"]
    assert successes == true_counts("mail", 60)[0]
    assert n - successes == true_counts("mail")[1] - true_counts("mail")[0]


def test_an_import_goes_on_where_its_export_stood(runner, prometheus, monkeypatch):
    monkeypatch.setattr(ranges, "_LONGEST_RANGE", 4_200_000)
    read_one_page(runner, spec := spec_on(prometheus, "shop_total"))
    state = saved_state(runner, spec)
    about = orjson.loads(next(show_lines(entries := state.read())))
    assert about["position"].keys() == {"kind", "version", "since", "time", "checksum"}
    state.reset()
    state.seed(parse_export(export_lines(entries)))
    counts = runner.run(spec, saved=True, until_end=True).counts
    assert counts == {service: true_counts(service) for service in ("pay", "mail")}


def test_an_import_with_since_goes_on_from_there(runner, prometheus):
    spec = spec_on(prometheus, "shop_total")
    runner.run(spec, saved=True, since=SINCE, until_end=True)
    state = saved_state(runner, spec, since=SINCE + HOUR)
    entries = state.read()
    state.reset()
    state.seed(entries)
    n = runner.run(spec, saved=True, until_end=True).counts["mail"][1]
    assert n == true_counts("mail")[1] + true_counts("mail", 60)[1]
