"""What all panels share: their look, their labels, and the way they compute a measure."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike

from bbstream.bayes import Posterior, PosteriorSet, evaluate
from bbstream.bayes.arrays import Floats
from bbstream.engine import Key, KeyCounts
from bbstream.spec.measures import Argument, Measure
from bbstream.spec.model import Spec
from bbstream.text import printable

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31")
GREY = "#777777"
OBJECTIVE: dict[str, Any] = {"color": "#333333", "linestyle": "-.", "linewidth": 1}

STYLE: dict[str, Any] = {
    "axes.edgecolor": GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "date.converter": "concise",
    "figure.constrained_layout.h_pad": 0.1,
    "figure.constrained_layout.w_pad": 0.12,
    "figure.titlesize": 12,
    "font.size": 9,
    "legend.frameon": False,
    "savefig.dpi": 110,
    "svg.fonttype": "none",
    "svg.hashsalt": "bbstream",  # With a fixed salt, the same input gives the same file.
    "text.parse_math": False,  # Otherwise a key such as "$5 or $10" is read as a formula.
}

_LONGEST_LABEL = 40


def colour(key: Key, among: Sequence[KeyCounts]) -> str:
    return COLOURS[[report.key for report in among].index(key)]


def label(key: Key) -> str:
    return shortened(" / ".join("null" if part is None else part for part in key))


def shortened(text: str) -> str:
    """Cuts a long label in the middle, because paths and IDs tend to differ at their ends."""
    text, half = printable(text).replace("\t", " "), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"


def describe_counts(successes: float, failures: float) -> str:
    digits = 0 if isinstance(successes, int) else 1
    return f"{successes:,.{digits}f} of {successes + failures:,.{digits}f}"


def percent(rate: float) -> str:
    return f"{100 * rate:.14g}%"


def show_rates(axis: Axis, ticks: int = 6) -> None:
    axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda rate, _: percent(round(rate, 15))))


def name_rows(axes: Axes, names: Sequence[str], rows: ArrayLike | None = None) -> None:
    """Replaces the y axis by a name beside each row. The rows are at 0, 1, 2 unless given."""
    axes.set_yticks(range(len(names)) if rows is None else rows, names)
    axes.tick_params(axis="y", length=0)
    axes.spines.left.set_visible(False)


def compute(name: str, posterior: Posterior | PosteriorSet, **arguments: Argument) -> Floats:
    return evaluate(Measure(name, tuple(arguments.items())), posterior)


def level_of(spec: Spec, measures: tuple[str, ...] = ("interval", "hdi")) -> float:
    """The level at which the spec reports one of these measures, or else 95%."""
    return float(argument_of(spec, measures, "level", default=0.95))


def argument_of(spec: Spec, measures: tuple[str, ...], parameter: str, default: float) -> Any:
    """The value of a parameter in the first of these measures that the spec reports."""
    reported = (item.measure for item in spec.report if item.measure.name in measures)
    return next((dict(measure.arguments)[parameter] for measure in reported), default)
