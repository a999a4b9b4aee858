"""Where a run's time went: to the model, to tools, or to waiting for people."""

from collections import Counter
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from runs.protocol.strict_json import Json

# Overlapping time counts for the first of these kinds: a call's block is also open while it awaits approval.
PRIORITY = ("model", "people", "tools")
LANES = ("model", "tools", "people")
WIDTH, ROW, MAX_ROWS = 250, 12, 14


class Span(NamedTuple):
    kind: str
    start: datetime
    end: datetime


def segments(spans: list[Span]) -> list[tuple[str, float]]:
    """The busy time in order, as `(kind, seconds)`, without overlaps."""
    lasting = [span for span in spans if span.end > span.start]
    edges = sorted(edge for kind, start, end in lasting for edge in ((start, 1, kind), (end, -1, kind)))
    found: list[tuple[str, float]] = []
    open_spans: Counter[str] = Counter()
    for (moment, change, kind), (following, _, _) in pairwise(edges):
        open_spans[kind] += change
        current = next((each for each in PRIORITY if open_spans[each]), None)
        if current and following > moment:
            earlier = found.pop()[1] if found and found[-1][0] == current else 0
            found.append((current, earlier + (following - moment).total_seconds()))
    return found


def chart(spent: list[tuple[str, float]]) -> Json | None:
    """A row for each segment, or a lane for each kind if there are many. Long waits are shortened."""
    if not spent:
        return None
    work = sum(seconds for kind, seconds in spent if kind != "people")
    waits = [seconds for kind, seconds in spent if kind == "people"]
    longest = work / len(waits) if work and sum(waits) > work else float("inf")
    lengths = [min(seconds, longest) if kind == "people" else seconds for kind, seconds in spent]
    scale, in_lanes = (WIDTH - 3) / sum(lengths), len(spent) > MAX_ROWS
    bars: list[Json] = []
    last: dict[str, Json] = {}
    x = 0.0
    for row, ((kind, seconds), length) in enumerate(zip(spent, lengths, strict=True)):
        bar = last.get(kind)
        if in_lanes and bar and x - bar["x"] - bar["width"] < 1:
            bar["width"] = max(bar["width"], x + length * scale - bar["x"])
            bar["seconds"] += seconds
        else:
            y = ROW * (LANES.index(kind) if in_lanes else row)
            width = max(1 if in_lanes else 3, length * scale)
            last[kind] = {"kind": kind, "x": x, "y": y, "width": width, "seconds": seconds}
            bars.append(last[kind])
        x += length * scale
    height = ROW * (len(LANES) if in_lanes else len(spent))
    return {"bars": bars, "width": WIDTH, "height": height, "is_shortened": max(waits, default=0) > longest}
