"""The textbook formulas in 70-digit mpmath. Nothing here shares code with bbstream.bayes."""

from itertools import pairwise

from mpmath import MPContext

mp = MPContext()
mp.dps = 70
rough = MPContext()
rough.dps = 18


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


class Exact:
    """The posterior of a prior, given as [(weight, alpha, beta), …], after some counts."""

    def __init__(self, prior, successes=0, failures=0):
        self.successes, self.failures = n1, n0 = mp.mpf(successes), mp.mpf(failures)
        self.prior = [tuple(map(mp.mpf, component)) for component in prior]
        whole = mp.fsum(w for w, _, _ in self.prior)
        joints = [
            w / whole * mp.exp(log_beta(a + n1, b + n0) - log_beta(a, b)) for w, a, b in self.prior
        ]
        self.log_sequence = mp.log(mp.fsum(joints))
        self.log_choose = -log_beta(n1 + 1, n0 + 1) - mp.log(n1 + n0 + 1)
        self.log_evidence = self.log_sequence + self.log_choose
        self.parts = [
            (joint / mp.fsum(joints), a + n1, b + n0)
            for joint, (_, a, b) in zip(joints, self.prior, strict=True)
        ]
        self._log_betas = [log_beta(a, b) for _, a, b in self.parts]

    def average(self, function):
        return mp.fsum(w * function(a, b) for w, a, b in self.parts)

    @property
    def mean(self):
        return self.average(lambda a, b: a / (a + b))

    @property
    def variance(self):
        return self.average(lambda a, b: a * (a + 1) / (a + b) / (a + b + 1)) - self.mean**2

    def predictive(self, trials, y):
        return mp.binomial(trials, y) * self.average(
            lambda a, b: mp.exp(log_beta(a + y, b + trials - y) - log_beta(a, b))
        )

    def log_likelihood(self, rate):
        return self.log_choose + self.successes * mp.log(rate) + self.failures * mp.log1p(-rate)

    def _densities(self, x):
        return [
            w * mp.exp((a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - norm)
            for (w, a, b), norm in zip(self.parts, self._log_betas, strict=True)
        ]

    def density(self, x):
        return mp.fsum(self._densities(x))

    def slope(self, x):
        x = mp.mpf(x)
        return mp.fsum(
            density * ((a - 1) / x - (b - 1) / (1 - x))
            for density, (_, a, b) in zip(self._densities(x), self.parts, strict=True)
        )

    def below(self, x):
        return self.average(lambda a, b: beta_below(a, b, mp.mpf(x)))

    def above(self, x):
        return self.average(lambda a, b: beta_below(b, a, 1 - mp.mpf(x)))

    def landmarks(self, spreads=(-40, -10, -3, 0, 3, 10, 40)):
        """Rates that cut [0, 1] into pieces on which the density is tame."""
        return [
            1 / (1 + (b + 1) / (a + 1) * mp.exp(-z * mp.sqrt(1 / (a + 1) + 1 / (b + 1))))
            for _, a, b in self.parts
            for z in spreads
        ]


def beta_below(a, b, x):
    if x <= 0 or x >= 1:
        return mp.mpf(x > 0)
    mean, sd = a / (a + b), mp.sqrt(a * b / (a + b) ** 3)
    if min(a, b) > 1e4 and abs(x - mean) < 2 * sd:  # the continued fraction crawls here
        start, norm = mean - 2 * sd, log_beta(a, b)

        def density(z):
            rate = start + mp.mpf(z) * sd
            return sd * mp.exp((a - 1) * mp.log(rate) + (b - 1) * mp.log1p(-rate) - norm)

        rest = rough.quad(density, [0, (x - start) / sd], method="gauss-legendre")
        return _continued_fraction(a, b, start) + rest
    if x > (a + 1) / (a + b + 2):
        return 1 - _continued_fraction(b, a, 1 - x)
    return _continued_fraction(a, b, x)


def _continued_fraction(a, b, x):
    """The regularised incomplete beta function, by Lentz's method."""
    c, d = mp.one, 1 / (1 - (a + b) * x / (a + 1))
    value, m = d, 0
    while not m or abs(c * d - 1) > 1e-24:
        m += 1
        even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        for term in (even, odd):
            c, d = 1 + term / c, 1 / (1 + term * d)
            value *= c * d
    return value * mp.exp(a * mp.log(x) + b * mp.log1p(-x) - log_beta(a, b)) / a


def expectation(exact, function, kink):
    """The posterior mean of a function of the rate, to about 1e-12."""
    cuts = sorted(
        {mp.zero, mp.one, *(x for x in (*exact.landmarks((-8, 0, 8)), kink) if 0 < x < 1)}
    )
    total = mp.zero
    for low, high in pairwise(cuts):

        def piece(u, low=low, high=high):
            x = low + (high - low) * mp.mpf(u)
            weight = (high - low) * exact.density(x) if 0 < x < 1 else 0
            return weight * function(x) if weight > 1e-14 else 0

        if exact.below(high) - exact.below(low) > 1e-14:
            total += rough.quad(piece, [0, 1], maxdegree=4)
    return total


def p_greater(first, second):
    """P(first > second) as a finite sum. The first's alphas must be whole."""
    return first.average(
        lambda a1, b1: second.average(
            lambda a2, b2: mp.fsum(
                mp.exp(log_beta(a2 + i, b1 + b2) - log_beta(1 + i, b1) - log_beta(a2, b2))
                / (b1 + i)
                for i in range(int(a1))
            )
        )
    )
