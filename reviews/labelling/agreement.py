"""How far raters agree beyond chance. Both measures are None where they are undefined."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any, Literal

Level = Literal["nominal", "ordinal", "interval", "ratio"]


def alpha(units: Iterable[Sequence[Any]], level: Level) -> float | None:
    """Krippendorff's alpha. Each unit lists the values that its raters gave."""
    pairable = [Counter(unit) for unit in units if len(unit) > 1]
    totals = Counter(value for unit in pairable for value in unit.elements())
    if len(totals) < 2:
        return None
    distance = _distance(level, totals)

    def disagreement(counts: Counter[Any]) -> float:
        pairs = sum(m * n * distance(c, k) for c, m in counts.items() for k, n in counts.items() if c != k)
        return pairs / (counts.total() - 1)

    expected = disagreement(totals)
    return 1 - sum(map(disagreement, pairable)) / expected if expected else None


def _distance(level: Level, totals: Counter[Any]) -> Callable[[Any, Any], float]:
    if level == "nominal":
        return lambda c, k: 1
    if level == "interval":
        return lambda c, k: (c - k) ** 2
    if level == "ratio":
        return lambda c, k: ((c - k) / (c + k)) ** 2
    values = sorted(totals)
    reached = accumulate(totals[value] for value in values)
    midrank = {value: count - totals[value] / 2 for value, count in zip(values, reached, strict=True)}
    return lambda c, k: (midrank[c] - midrank[k]) ** 2


def kappa(pairs: Sequence[tuple[Any, Any]]) -> float | None:
    """Cohen's kappa, unweighted. Each pair holds two raters' values for one unit."""
    first, second = Counter(one for one, _ in pairs), Counter(other for _, other in pairs)
    if len(first | second) < 2:
        return None
    observed = sum(one == other for one, other in pairs) / len(pairs)
    chance = sum(count * second[value] for value, count in first.items()) / len(pairs) ** 2
    return (observed - chance) / (1 - chance)


def majority(values: Iterable[Any]) -> Any:
    """The commonest value, or None in a tie."""
    top = Counter(values).most_common(2)
    return top[0][0] if len(top) == 1 or (top and top[0][1] > top[1][1]) else None
