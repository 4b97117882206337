"""How often blame is right on drawn traffic, whose cause is known.

python -m benchmarks.blame_errors [--runs N] [--seed N] [--change NAME]
"""

import argparse
import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit, logit

import bbstream

SPEC = "counts bad failures of total; time ts"
LIGHT = "steady", "wandering cells", "wandering slices", "bursts", "all three"
HEAVY = "heavy-tailed cells", "heavy-tailed slices", "lasting heavy tails"
NOISES = LIGHT + HEAVY
HARMLESS = "nothing", "all alike", "a bad slice grows"
CAUSES = "one field", "two fields", "two slices"

_START = 1_767_225_600
_SHAPES = (3, 3), (6, 2), (4, 3, 5), (3, 2, 4, 6)


class Drawn(NamedTuple):
    table: pl.DataFrame
    at: str
    causes: set[str]


def draw(seed: int, noise: str, change: str) -> Drawn:
    """Each run has its own fields, traffic, rates and lengths. Slices differ even when healthy."""
    random = np.random.default_rng([seed, NOISES.index(noise), (HARMLESS + CAUSES).index(change)])
    shape = _SHAPES[random.integers(len(_SHAPES))]
    codes = np.array(list(itertools.product(*map(range, shape)))).T
    past, present = random.choice([15, 60, 180]), random.choice([2, 5, 15])
    is_present = (np.arange(past + present) >= past)[:, None]
    weights = np.prod([random.dirichlet([4] * k)[c] for k, c in zip(shape, codes, strict=True)], 0)
    weights = weights * np.ones_like(is_present) * random.choice([1e3, 1e4, 1e6])
    odds = logit(random.choice([0.002, 0.01, 0.05])) + np.zeros(weights.shape)
    odds += sum(random.normal(0, 0.4, k)[c] for k, c in zip(shape, codes, strict=True))
    odds += _wander(random, noise, len(odds), codes)
    slices = {
        "all alike": [{}],
        "one field": [{0: 0}],
        "two fields": [{0: 0, 1: 1}],
        "two slices": [{0: 0}, {0: 1}],
    }.get(change, [])
    if change == "a bad slice grows":
        odds += 3 * (codes[0] == 0)
        weights = weights * np.where(codes[0] == 0, np.where(is_present, 1, 0.1), 1)
    rate, is_added, size = expit(odds), random.random() < 0.5, random.choice([5, 20])
    for each in slices:
        is_hit = is_present & np.all([codes[f] == value for f, value in each.items()], axis=0)
        raised = rate + size / 100 * (1 - rate) if is_added else expit(odds + np.log(size))
        rate = np.where(is_hit, raised, rate)
    total = random.poisson(weights)
    if noise in ("bursts", "all three"):  # failures come ten at a time, on average
        bursts = random.binomial(total, rate / 10)
        bad = bursts + (bursts > 0) * random.negative_binomial(np.maximum(bursts, 1), 0.1)
        total = np.maximum(total, bad)
    else:
        bad = random.binomial(total, rate)
    table = pl.DataFrame(
        {
            "ts": np.repeat(_START + 60 * np.arange(len(odds)), codes.shape[1]),
            **{f"f{field}": np.tile(row, len(odds)) for field, row in enumerate(codes)},
            "bad": bad.ravel(),
            "total": total.ravel(),
        }
    )
    causes = {" and ".join(f"f{f} = {value}" for f, value in each.items()) for each in slices}
    return Drawn(table, str(np.datetime64(_START + 60 * int(past), "s")), causes - {""})


def _wander(random: np.random.Generator, noise: str, minutes: int, codes: np.ndarray) -> np.ndarray:
    """What the noise adds to the log odds, by minute and cell."""
    odds = np.zeros((minutes, codes.shape[1]))
    if noise in ("wandering cells", "all three"):
        odds += random.normal(0, 0.5, odds.shape)
    if noise in ("wandering slices", "all three"):
        for values in (*codes, 0 * codes[0]):
            odds += _lasting(random.normal(0, 0.25, (minutes, values.max() + 1)))[:, values]
    if noise in HEAVY:
        values = np.arange(codes.shape[1]) if noise == "heavy-tailed cells" else codes[0]
        freedom, scale = random.choice([2, 3, 4]), random.choice([0.15, 0.3, 0.5])
        shocks = scale * random.standard_t(freedom, (minutes, values.max() + 1))
        odds += (_lasting(shocks) if noise == "lasting heavy tails" else shocks)[:, values]
    return odds


def _lasting(values: np.ndarray) -> np.ndarray:
    """Makes noise take about five minutes to forget where it was, and keeps its variance."""
    for minute in range(1, len(values)):
        values[minute] = 0.8 * values[minute - 1] + 0.6 * values[minute]
    return values


def judge(drawn: Drawn, *, knows_onset: bool) -> str:
    """`right` if it names just the causes, `wrong` if it names any other slice, or else `short`."""
    by = [name for name in drawn.table.columns if name.startswith("f")]
    found = bbstream.blame(SPEC, drawn.table, at=drawn.at if knows_onset else None, by=by)
    named = set(found["slice"])
    return "right" if named == drawn.causes else "wrong" if named - drawn.causes else "short"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=40, help="for each noise and change")
    parser.add_argument("--seed", type=int, default=2000)
    parser.add_argument("--change", choices=HARMLESS + CAUSES, action="append", help="only these")
    options = parser.parse_args()
    print("Each cell has the runs that were right/wrong, with --at and then without.\n")
    print(f"| change | {' | '.join(NOISES)} |\n{'|---' * (len(NOISES) + 1)}|")
    for change in options.change or HARMLESS + CAUSES:
        cells = []
        for noise in NOISES:
            runs = [draw(options.seed + run, noise, change) for run in range(options.runs)]
            modes = (
                Counter(judge(each, knows_onset=is_known) for each in runs)
                for is_known in (True, False)
            )
            cells.append(", ".join(f"{each['right']}/{each['wrong']}" for each in modes))
        print(f"| {change} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
