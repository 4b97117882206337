"""Inputs with more than one episode of trouble, when blame has to find the onset."""

import numpy as np
import polars as pl

from tests.causes.support import COUNTS, EU, IOS, MINUTE, NEW, NOW, counts, invoke, named, verdict


def with_dips(table, seed):
    """Adds failures of Pareto size to every row, so that the worst row fails almost wholly."""
    extra = 3 * np.random.default_rng(seed).pareto(1.5, table.height)
    return table.with_columns(bad=pl.min_horizontal(pl.col("bad") + extra.astype(int), "total"))


def test_the_worst_of_many_brief_dips_takes_no_blame():
    found = [verdict(with_dips(counts(minutes=90), seed)) for seed in range(5)]
    assert "slices" not in [each["verdict"] for each in found]
    assert any("may dip that far by themselves" in each["text"] for each in found)


def test_brief_dips_hide_no_lasting_fall():
    table = counts((MINUTE.is_between(50, 70) & EU, 0.2), minutes=90)
    assert named(with_dips(table, 1)) == ["region = eu"]


def test_a_slice_that_dips_when_no_other_does_is_named():
    for when in (MINUTE == 40, MINUTE % 22 == 10):
        table = counts((when & EU & IOS, 0.6), minutes=90)
        assert named(table) == ["region = eu and device = ios"]


def test_a_slice_that_keeps_dipping_is_mentioned():
    for when in (MINUTE % 15 == 10, (MINUTE % 15).is_between(9, 12)):
        found = verdict(counts((when & EU & IOS, 0.6), minutes=90))
        assert found["verdict"] == "unclear"
        assert "region = eu and device = ios does worst" in found["text"]


def test_a_larger_incident_that_is_over_points_to_the_one_that_goes_on():
    text = counts((MINUTE.is_between(10, 14) & EU, 0.5), (NOW & NEW, 0.1)).write_csv()
    first = invoke("-e", COUNTS, "-", "--format", "table", input=text).stdout
    hint = "still going on. To see it, add --at '2026-01-01 00:30'."
    assert "region = eu" in first
    assert hint in first
    assert hint in invoke("-e", COUNTS, "-", input=text).stderr
    assert (
        '{"version":"2.0"}' in invoke("-e", COUNTS, "--at", "2026-01-01 00:30", input=text).stdout
    )


def test_an_input_that_begins_in_trouble_is_not_said_to_be_unchanged():
    found = verdict(counts((~NOW & EU, 0.3)))
    assert found["verdict"] == "unchanged"
    assert "began low and then rose" in found["text"]
