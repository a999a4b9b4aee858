"""How far a rate that was measured on a few cases may be from the true one, at 95% confidence."""

import math
from statistics import NormalDist

CONFIDENCE = 0.95


def interval(count: float, total: int) -> tuple[float, float]:
    """Wilson's interval for `count` of `total` independent cases.

    If a case was tried several times, add the share of its trials to `count`, and 1 to `total`. Trials of one
    case are not independent, so counting each of them would make the interval too narrow.
    """
    if not total:
        return 0.0, 1.0
    z, rate = NormalDist().inv_cdf((1 + CONFIDENCE) / 2), min(1.0, count / total)
    centre = rate + z**2 / (2 * total)
    margin = z * math.sqrt(rate * (1 - rate) / total + (z / (2 * total)) ** 2)
    low, high = ((centre + sign * margin) / (1 + z**2 / total) for sign in (-1, 1))
    return (max(0.0, low) if rate > 0 else 0.0), (min(1.0, high) if rate < 1 else 1.0)


def upper_bound(count: int, total: int) -> float:
    """The exact one-sided bound (Clopper-Pearson). With no case at all, the rate may be anything: 1."""
    if count >= total:
        return 1.0
    low, high = count / total, 1.0
    for _ in range(40):
        middle = (low + high) / 2
        if _chance_of_at_most(count, total, middle) > 1 - CONFIDENCE:
            low = middle
        else:
            high = middle
    return high


def _chance_of_at_most(count: int, total: int, rate: float) -> float:
    def log_chance(hits: int) -> float:
        ways = math.lgamma(total + 1) - math.lgamma(hits + 1) - math.lgamma(total - hits + 1)
        return ways + hits * math.log(rate) + (total - hits) * math.log1p(-rate)

    return sum(math.exp(log_chance(hits)) for hits in range(count + 1))
