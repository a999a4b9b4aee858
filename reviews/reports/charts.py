"""Charts, measured in percent of the plot, so that an SVG fits any width and its text keeps its size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Bar:
    """The sizes are strings, since a template would format numbers in the reader's locale."""

    series: str
    title: str
    x: str
    y: str
    width: str
    height: str


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    ticks: list[tuple[str, int]]
    labels: list[tuple[str, str]]
    series: list[str]
    table: list[tuple[str, list[int]]]


def columns(names: Sequence[str], series: Mapping[str, Sequence[int]], labels: Mapping[float, str]) -> Chart:
    """Stacked columns. `labels` are placed along the axis, from 0 to 1."""
    table = [(name, [values[position] for values in series.values()]) for position, name in enumerate(names)]
    top, slot = _round_up(max(sum(counts) for _, counts in table)), 1 / len(names)
    bars = []
    for position, (name, counts) in enumerate(table):
        reached = 0
        for key, count in zip(series, counts, strict=True):
            reached += count
            if count:
                shape = ((position + 0.12) * slot, 1 - reached / top, 0.76 * slot, count / top)
                bars.append(Bar(key, f"{name}: {count:,} {key}", *map(_percent, shape)))
    ticks = [(_percent(1 - value / top), value) for value in (0, top // 2, top)]
    return Chart(bars, ticks, [(_percent(at), text) for at, text in labels.items()], list(series), table)


def shares(counts: Mapping[str, int]) -> list[Bar]:
    """One horizontal bar, split by share."""
    total, reached, bars = sum(counts.values()), 0, []
    for key, count in counts.items():
        if count:
            x, width = _percent(reached / total), _percent(count / total)
            bars.append(Bar(key, f"{count:,} {key}", x, "0", width, "100%"))
            reached += count
    return bars


def _round_up(highest: int) -> int:
    """An even, round number, so that the middle tick is whole too."""
    step = max(2, 2 * 10 ** (len(str(highest)) - 1) // (1 if str(highest)[0] > "3" else 5))
    return max(1, math.ceil(highest / step)) * step


def _percent(share: float) -> str:
    return f"{share * 100:.2f}%"
