"""What blame says of traffic whose cause is known."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import bbstream
from benchmarks.blame_errors import HARMLESS, HEAVY, LIGHT, draw, judge
from tests.causes.support import (
    AP,
    COUNTS,
    EU,
    EVENTS,
    FIELDS,
    IOS,
    MINUTE,
    NEW,
    NOW,
    US,
    at,
    counts,
    events,
    named,
    verdict,
)

either_way = pytest.mark.parametrize("onset", [at(30), None], ids=["given", "found"])


@either_way
@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        ([(EU, 0.03)], ["region = eu"]),
        ([(EU, 1.0)], ["region = eu"]),
        ([(EU & NEW, 0.1)], ["region = eu and version = 2.0"]),
        ([(EU & NEW & IOS, 0.1)], ["region = eu and version = 2.0 and device = ios"]),
        ([(IOS, 0.05)], ["device = ios"]),
        ([(EU, 0.1), (US, 0.2)], ["region = us", "region = eu"]),
        ([(EU, 0.2), (NEW, 0.1)], ["region = eu", "version = 2.0"]),
        (
            [(EU & NEW, 0.5), (US & IOS, 0.1)],
            ["region = eu and version = 2.0", "region = us and device = ios"],
        ),
        ([(EU, 0.3), (True, 0.03)], ["region = eu"]),
    ],
)
def test_it_names_the_slices_that_got_worse(cases, expected, onset):
    table = counts(*((NOW & condition, rate) for condition, rate in cases))
    assert named(table, at=onset) == expected


@either_way
@pytest.mark.parametrize("values", [["eu", "us"], ["eu", "us", "ap"]])
@pytest.mark.parametrize("rate", [0.03, 0.5])
def test_one_field_with_few_values_is_enough(values, rate, onset):
    table = counts((NOW & EU, rate), total=2000, fields={"region": values})
    assert named(table, at=onset) == ["region = eu"]


def test_it_names_at_most_three_and_the_largest_first():
    cases = [(NOW & (pl.col("shop") == shop), 0.5 - 0.08 * shop) for shop in range(4)]
    table = counts(*cases, fields={"shop": range(20), "device": FIELDS["device"]})
    assert named(table, at=at(30)) == ["shop = 0", "shop = 1", "shop = 2"]


def test_the_figures_are_plain_counts():
    table = counts((NOW & EU, 0.2))
    found = bbstream.blame(COUNTS, table, at=at(30)).row(0, named=True)
    now, before = (
        table.filter(EU, when).select("total", "bad").sum().row(0) for when in (NOW, ~NOW)
    )
    assert (found["n"], found["failures"]) == now
    assert found["rate"] == pytest.approx(1 - now[1] / now[0])
    assert found["before"] == pytest.approx(1 - before[1] / before[0])
    assert 0.95 < found["share"] <= 1
    assert (found["slice.region"], found["slice.version"]) == ("eu", None)


def test_of_two_slices_with_the_same_events_it_names_the_simpler():
    table = counts((NOW & NEW, 0.2)).filter(EU | ~NEW)
    assert named(table, at=at(30)) == ["version = 2.0"]


@either_way
def test_a_new_slice_has_no_rate_before(onset):
    table = counts((NEW, 0.2)).filter(NOW | ~NEW)
    found = bbstream.blame(COUNTS, table, at=onset)
    assert found.select("slice", "before").rows() == [("version = 2.0", None)]


@either_way
def test_a_slice_that_was_always_bad_is_no_news(onset):
    assert named(counts((AP, 0.3)), at=onset) == []
    assert named(counts((AP, 0.3), (NOW & US, 0.05)), at=onset) == ["region = us"]


@either_way
def test_it_says_when_only_a_bad_slice_grew(onset):
    table = counts((AP, 0.3), total=pl.when(NOW & AP).then(3000).otherwise(500))
    found = verdict(table, at=onset)
    assert found["verdict"] == "mix"
    assert "region = ap was always bad" in found["text"]
    assert "grew from 33.3% to 75%" in found["text"]


@either_way
@pytest.mark.parametrize("rate", [0.02, 0.2, 1.0])
def test_it_says_when_everything_changed_alike(rate, onset):
    assert verdict(counts((NOW, rate)), at=onset)["verdict"] == "alike"


@either_way
@pytest.mark.parametrize(
    "cases", [[], [(NOW, 0.001)], [(NOW & EU, 0.0)], [(True, 0.0)], [(True, 1.0)]]
)
def test_it_says_when_nothing_got_worse(cases, onset):
    assert verdict(counts(*cases), at=onset)["verdict"] == "unchanged"


def test_an_earlier_incident_hides_nothing():
    table = counts((MINUTE.is_between(10, 14) & EU, 0.9), (NOW & EU, 0.1))
    assert named(table, at=at(30)) == ["region = eu"]


def test_it_finds_the_start_and_the_end_of_a_short_incident():
    table = counts((MINUTE.is_between(700, 702) & EU & NEW, 0.3), minutes=1440, total=100)
    found = bbstream.blame(COUNTS, table).row(0, named=True)
    assert found["slice"] == "region = eu and version = 2.0"
    assert (found["onset"], found["end"]) == tuple(map(datetime.fromisoformat, (at(700), at(703))))


def test_input_that_starts_in_trouble_hides_no_later_fall():
    table = counts(((MINUTE < 8) & US, 0.9), (NOW & EU, 0.05))
    assert named(table) == ["region = eu"]


@either_way
def test_length_cuts_the_period_short(onset):
    found = bbstream.blame(COUNTS, counts((NOW & EU, 0.2)), at=onset, length=timedelta(minutes=2))
    assert found["n"].to_list() == [2 * 6 * 500]


def test_with_no_times_it_compares_slices_with_each_other():
    with pytest.warns(UserWarning, match="no past"):
        assert named(counts((AP, 0.1)).drop("ts"), "counts bad failures of total") == [
            "region = ap"
        ]


def test_the_order_of_rows_makes_no_difference():
    table = events((NOW & EU & NEW, 0.3))
    shuffled = table.sample(fraction=1, shuffle=True, seed=1)
    assert bbstream.blame(EVENTS, table).equals(bbstream.blame(EVENTS, shuffled))


def test_huge_counts_need_no_more_than_small_ones():
    assert named(counts((NOW & EU, 0.03), total=10**13), at=at(30)) == ["region = eu"]
    assert verdict(counts((NOW, 0.03), total=10**13), at=at(30))["verdict"] == "alike"


@either_way
def test_many_fields_give_each_event_its_own_cell(onset):
    fields = {f"f{place}": range(6) for place in range(14)}
    is_hit = (pl.col("f2") == 1) & (pl.col("f9") == 4)
    table = events((NOW & is_hit, 0.6), size=40_000, fields=fields)
    assert named(table, EVENTS, at=onset) == ["f2 = 1 and f9 = 4"]


@either_way
def test_a_field_with_thousands_of_values_can_be_named(onset):
    fields = {"user": np.r_[np.arange(30_000), [7] * 300], "region": FIELDS["region"]}
    table = events((NOW & (pl.col("user") == 7), 1.0), size=40_000, fields=fields)
    assert named(table, EVENTS, at=onset, by="user,region") == ["user = 7"]
    assert named(events((NOW, 0.1), fields=fields), EVENTS, at=onset, by="user,region") == []


@pytest.mark.parametrize("knows_onset", [True, False])
def test_it_seldom_names_a_slice_when_none_is_to_blame(knows_onset):
    runs = [
        draw(seed, noise, change) for seed in range(3) for noise in LIGHT for change in HARMLESS
    ]
    assert sum(judge(each, knows_onset=knows_onset) == "wrong" for each in runs) <= 1


@pytest.mark.parametrize("knows_onset", [True, False])
def test_heavy_tails_seldom_pass_for_a_cause(knows_onset):
    runs = [draw(seed, noise, "nothing") for seed in range(4) for noise in HEAVY]
    assert sum(judge(each, knows_onset=knows_onset) == "wrong" for each in runs) <= 1


@either_way
def test_among_spikes_a_rise_must_last_to_be_blamed(onset):
    spikes = [(MINUTE.is_in([3, 7, 16, 21, 27]) & US, 0.1), (MINUTE.is_in([9, 12, 24]) & AP, 0.2)]
    assert named(counts(*spikes, (NOW & EU, 0.1), minutes=31), at=onset) == []
    assert named(counts(*spikes, (NOW & EU, 0.1)), at=onset) == ["region = eu"]
    assert named(counts((NOW & EU, 0.1), minutes=31), at=onset) == ["region = eu"]


@either_way
def test_a_bad_release_that_began_on_a_few_hosts_is_new_and_not_always_bad(onset):
    ramp = pl.when(NEW).then((MINUTE - 24).clip(0) ** 2 * 4).otherwise(500)
    assert named(counts((NEW, 0.1), total=ramp), at=onset) == ["version = 2.0"]


@either_way
@pytest.mark.parametrize(("usual", "worse"), [(0.5, 0.62), (0.97, 0.985)])
def test_rates_far_from_perfect_are_blamed_too(usual, worse, onset):
    assert named(counts((NOW & EU, worse), otherwise=usual), at=onset) == ["region = eu"]


def test_a_bad_slice_that_grew_is_seen_among_many_fields():
    fields = {f"f{place}": range(5) for place in range(40)}
    is_bad = pl.col("f31") == 2
    table = events((is_bad, 0.4), fields=fields).filter(NOW | ~is_bad | (pl.col("ts") % 5 == 0))
    assert "f31 = 2 was always bad" in verdict(table, EVENTS, at=at(30))["text"]


def test_a_low_rate_that_halves_everywhere_has_changed_alike():
    assert verdict(counts((NOW, 0.985), otherwise=0.97))["verdict"] == "alike"


@pytest.mark.parametrize("value", ["", " eu", "eu and version = 1.0"])
def test_a_value_that_could_be_misread_is_quoted(value):
    table = counts((NOW & EU, 0.3)).with_columns(pl.col("region").replace("eu", value))
    assert named(table) == [f'region = "{value}"']
