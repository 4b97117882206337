"""Log likelihoods of one pair of counts, for rules that look at one key at a time.

These use plain floats, because NumPy takes far longer to set up an array than to fill one cell.
"""

import math

_STIRLING = 1_000  # for arguments this large, one term of Stirling's series gives 11 decimals


def log_predictive(alpha: float, beta: float, successes: float, failures: float) -> float:
    """The log chance of a given sequence with these counts, if its rate is Beta(alpha, beta)."""
    apart = _log_rising(alpha, successes) + _log_rising(beta, failures)
    return apart - _log_rising(alpha + beta, successes + failures)


def log_likelihood_ratio(count: float, trials: float, rate: float) -> float:
    """The log of how much likelier the count is at the rate count / trials than at `rate`."""
    sides = (count, rate), (trials - count, 1 - rate)
    return sum(own * math.log(own / (trials * share)) for own, share in sides if own > 0)


def _log_rising(base: float, count: float) -> float:
    """log Γ(base + count) - log Γ(base). Subtracting them would cancel when the base is large."""
    if base < _STIRLING:
        return math.lgamma(base + count) - math.lgamma(base)
    top = base + count
    leading = (base - 0.5) * math.log1p(count / base) + count * (math.log(top) - 1)
    return leading - count / (12 * base * top)
