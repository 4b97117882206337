"""Comparisons of arms that stay valid however often one looks, by Ville's inequality.

`anytime_difference` projects the two arms' joint confidence sequence (see `regions`) onto their
difference. `srm` is the test of Lindon and Malek, "Anytime-Valid Inference for Multinomial Count
Data" (NeurIPS 2022).
"""

import numpy as np

from bbstream.bayes.arrays import Floats, Ints, group_totals, total
from bbstream.bayes.evidence import regret
from bbstream.bayes.posterior import Posterior, PosteriorSet
from bbstream.bayes.roots import solve
from bbstream.bayes.saddle import binomial_deviance, cross_difference, deviance, log_gamma_rest

_SPLIT_STRENGTH = 100.0  # how many events the Dirichlet prior on the arms' traffic shares is worth
_LOG_SLOPES = (-300.0, 300.0)  # search limits: beyond them slope² overflows and rates are constant


def anytime_difference(posterior: Posterior | PosteriorSet, level: float) -> Floats:
    ends = np.full((len(posterior), 2), np.nan)
    if posterior.arms:
        rows, baselines = posterior.arms.challengers()
        (successes, failures), regrets = posterior.counts, posterior.each(regret)
        drop = regrets[rows] + regrets[baselines] - np.log1p(-level)
        # The difference is the arm's success rate + the baseline's failure rate - 1.
        wins = np.array([successes[rows], failures[baselines]])
        losses = np.array([failures[rows], successes[baselines]])
        ends[rows, 0] = -_highest_sum(losses, wins, drop)
        ends[rows, 1] = _highest_sum(wins, losses, drop)
    return ends


def _highest_sum(wins: Floats, losses: Floats, drop: Floats) -> Floats:
    """The highest sum of two rates, less 1, whose log likelihood is within `drop` of the best.

    At that point both log likelihoods have the same slope, or else moving one rate up and the other
    down would raise the sum. So the search is over that one slope, and not over two rates.
    """
    wins = np.where(wins + losses > 0, wins, 1)  # with no trials, take the highest rate, which is 1
    trials = wins + losses

    def residual(log_slope: Floats, rows: Ints) -> tuple[Floats, Floats]:
        _, fall, growth = _raised(wins[:, rows], losses[:, rows], np.exp(log_slope))
        return np.log(fall / drop[rows]), growth / fall

    variance = total((wins + 0.5) * (losses + 0.5) / (trials + 1) ** 3)
    tolerance = 1e-7 / np.sqrt(1 + total(trials))
    slope = np.exp(solve(residual, _LOG_SLOPES, np.log(2 * drop / variance) / 2, tolerance))
    rise, fall, _ = _raised(wins, losses, slope)
    observed = cross_difference(wins[0], wins[1], losses[0], losses[1]) / (trials[0] * trials[1])
    # The search leaves the slope slightly off. The last term corrects for that, by converting what
    # is left of `drop` into a rise at this slope.
    highest: Floats = observed + rise + (drop - fall) / slope
    return np.minimum(highest, 1)


def _raised(wins: Floats, losses: Floats, slope: Floats) -> tuple[Floats, Floats, Floats]:
    """Raise both rates until their log likelihoods fall at this slope.

    Returns the rates' total rise, the log likelihoods' total fall, and that fall's derivative by
    the log of the slope. Each rate solves slope · rate · (1 - rate) = trials · rate - wins.
    """
    trials = wins + losses
    root = np.sqrt((trials - slope) ** 2 + 4 * slope * wins)
    far = root + abs(trials - slope)
    rate = np.where(slope < trials, 2 * wins / far, far / (2 * slope))
    rest = 2 * losses / (trials + slope + root)
    excess = slope * rate * rest
    fall = binomial_deviance(wins, losses, rate, rest, -excess)
    return total(excess / trials), total(fall), total(slope * excess / root)


def srm(posterior: Posterior | PosteriorSet) -> Floats:
    """The sample ratio mismatch test, which is small if traffic isn't split as planned.

    It puts a Dirichlet prior on the arms' shares. The result is the density at the planned shares
    after the counts, divided by that before them.
    """
    if posterior.arms is None:
        return np.full(len(posterior), np.nan)
    group, shares, unseen = posterior.arms.planned()
    trials = total(np.array(posterior.counts))
    everyone = group_totals(group, trials)
    before, whole = _SPLIT_STRENGTH * shares, _SPLIT_STRENGTH + everyone
    own = log_gamma_rest(before + trials) - log_gamma_rest(before)
    own += deviance(before + trials, whole * shares, trials - everyone * shares)
    misfit = group_totals(group, np.where(shares > 0, own, 0))
    strength = np.full(len(group), _SPLIT_STRENGTH)
    misfit += unseen * deviance(strength, whole, -everyone)
    return np.exp(np.minimum(log_gamma_rest(whole) - log_gamma_rest(strength) - misfit, 0))
