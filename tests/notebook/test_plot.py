import numpy as np
import polars as pl
import pytest
from matplotlib.dates import date2num

import bbstream

START = 1767225600


def panel(figure, title):
    [axes] = [axes for axes in figure.axes if axes.get_title("left").startswith(title)]
    return axes


def test_rare_events_fill_the_time_panel_and_densities_have_a_scale():
    figure = bbstream.plot("prior uniform; objective 2%", np.arange(10_000) % 200 == 199)
    update = panel(figure, "Prior, likelihood")
    assert "objective 2% →" in [text.get_text() for text in update.texts]
    assert len(update.get_yticklabels()) > 2
    assert update.get_ylim()[1] > bbstream.Posterior("uniform", 50, 9_950).pdf(0.005)
    low, high = panel(figure, "Mean and").get_ylim()
    assert low < 0.005 < 0.02 < high < 0.025


def test_a_thin_window_sets_the_scale_only_if_it_stands_out():
    def top(last):
        rows = {"t": START + 60 * np.arange(5), "k": [5, 4, 6, 5, last], "m": [1000] * 4 + [3]}
        figure = bbstream.plot(
            "counts k of m; time t; window 1m; prior jeffreys", pl.DataFrame(rows)
        )
        return panel(figure, "Mean and").get_ylim()[1]

    assert top(0) < 0.02 < 0.8 < top(3)


def test_firing_periods_are_those_of_a_run():
    failed = [0, 9, 9, 0, 0, 9, 0, 0, 9, 9]
    table = pl.DataFrame({"t": START + 60 * np.arange(10), "k": failed, "m": 10, "s": r"$\x$"})
    spec = """counts k of m; by s; time t; window 1m; prior uniform; report mean
    alert high when mean > 50%; alert never when n > 10"""
    figure = bbstream.plot(spec, table)
    lanes = panel(figure, "Alerts firing")
    assert [label.get_text() for label in lanes.get_yticklabels()] == [r"$\x$: high"]
    bars = np.array(lanes.collections[0].get_segments())[..., 0]
    ends = date2num(bbstream.run(spec, table)["window.end"].to_numpy())
    assert bars == pytest.approx(ends[[[1, 3], [5, 6], [8, 9]]], abs=1e-8)
    # Outside our style, the key is still not read as a formula.
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_without_a_window_periods_are_in_events():
    spec = "prior uniform; emit every 2 events; alert low when mean < 50%"
    figure = bbstream.plot(spec, [1, 1, 0, 0, 0, 0, 1, 1, 1, 1])
    [bar] = panel(figure, "Alerts firing").collections[0].get_segments()
    assert bar[:, 0].tolist() == [6, 8]


def test_the_difference_between_arms_is_the_reported_one():
    spec = 'counts k of m; compare arm baseline "B"; prior uniform; report difference level=80%'
    table = pl.DataFrame({"arm": ["A", "B"], "k": [40, 50], "m": 1000})
    axes = panel(bbstream.plot(spec, table), "Difference from B: median, 80% interval")
    [bar] = axes.collections[0].get_segments()
    reported = bbstream.run(spec, table).select("difference.low", "difference.high").row(0)
    assert bar[:, 0] == pytest.approx(reported)


def test_with_no_table_the_priors_are_overlaid():
    spec = 'by k; prior Beta(2, 2); prior Beta(2, 8) for k == "a"'
    [axes] = bbstream.plot(spec, priors="jeffreys").axes
    names = [text.get_text() for text in axes.get_legend().get_texts()]
    assert names == ["Beta(2, 2)", "Beta(2, 8)", "jeffreys"]
    rates, heights = axes.lines[0].get_data()
    assert heights == pytest.approx(6 * rates * (1 - rates))


def usual_table(keys):
    """The last key has an incident in its last hour but one."""
    hours, key = np.divmod(np.arange(30 * keys), keys)
    bad = np.where((key == keys - 1) & (hours == 28), 400, 20 + hours % 3)
    return pl.DataFrame({"t": START + 3600 * hours, "s": key, "bad": bad, "m": 1000})


USUAL = "counts bad failures of m; by s; time t; window 1h; prior uniform; report usual over 7d"


def test_the_usual_band_is_the_one_that_a_run_reports():
    [axes] = bbstream.plot(USUAL, usual_table(1)).axes
    reports = bbstream.run(USUAL, usual_table(1))
    drawn = set(axes.collections[0].get_paths()[0].vertices[:, 1])
    assert drawn == {*reports["usual_7d.low"], *reports["usual_7d.high"]} - {None}
    assert list(axes.lines[0].get_ydata()) == list(reports["successes"] / 1000)


def test_too_short_an_input_for_a_usual_band_says_how_much_is_needed(caplog):
    bbstream.plot(USUAL, usual_table(1))
    assert "usual range" not in caplog.text
    bbstream.plot(USUAL, usual_table(1).head(3))
    assert "No key has a usual range to draw. A key needs " in caplog.text


@pytest.mark.parametrize("most_windows", [10**6, 100])
def test_of_many_keys_the_most_unusual_are_drawn_first(monkeypatch, most_windows):
    monkeypatch.setattr("bbstream.charts.bands._MOST_WINDOWS", most_windows)
    first, *others = bbstream.plot(f"{USUAL}; alert dip when below usual", usual_table(20)).axes
    assert (first.get_title("left"), len(first.patches), len(others)) == ("19", 1, 7)
