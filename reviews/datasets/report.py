"""What an export held, and what it left out."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate

from runs.protocol.strict_json import Json

TRL_MAX_LENGTH = 1024
CHARACTERS_PER_TOKEN = 3  # On the low side, as suits JSON.


class Unusable(Exception):
    """An example that this format cannot hold. Its text is the report's reason."""


@dataclass
class Report:
    format: str
    advice: str  # What would fill the export, if it turns out empty.
    runs: int = 0
    rows: int = 0
    long_rows: int = 0
    shortest: int = 0
    longest: int = 0
    is_partial: bool = False
    left_out: Counter[str] = field(default_factory=Counter)
    sources: Counter[str] = field(default_factory=Counter)
    agents: Counter[str] = field(default_factory=Counter)
    # To three digits, so that it stays small however many rows there are.
    _lengths: Counter[int] = field(default_factory=Counter)

    def add(self, length: int, source: str, agent: str) -> None:
        self.shortest = min(length, self.shortest or length)
        self.longest = max(length, self.longest)
        self.rows += 1
        self.long_rows += length > TRL_MAX_LENGTH * CHARACTERS_PER_TOKEN
        self.sources[source] += 1
        self.agents[agent] += 1
        self._lengths[round(length, 3 - len(str(length)))] += 1

    def _percentile(self, share: float) -> int:
        lengths = sorted(self._lengths)
        reached = zip(lengths, accumulate(self._lengths[each] for each in lengths), strict=True)
        found = next((length for length, count in reached if count >= share * self.rows), 0)
        return min(max(found, self.shortest), self.longest)

    def as_json(self) -> Json:
        return {
            "format": self.format,
            "rows": self.rows,
            "runs": self.runs,
            "sources": dict(self.sources.most_common()),
            "agents": dict(self.agents.most_common()),
            "left_out": dict((+self.left_out).most_common()),
            "characters": {
                "min": self.shortest,
                "median": self._percentile(0.5),
                "p95": self._percentile(0.95),
                "max": self.longest,
            },
            "long_rows": self.long_rows,
            "advice": None if self.rows else self.advice,
        }


def describe(report: Json) -> list[str]:
    """`Report.as_json` in lines, for a terminal or a dataset card."""
    rows, runs = counted(report["rows"], "row"), counted(report["runs"], "run")
    lines = [f"{report['format']}: {rows} from {runs} read."]
    if report["advice"]:
        lines.append(f"The export is empty. {report['advice']}")
    else:
        lengths = ", ".join(f"{name} {length:,}" for name, length in report["characters"].items())
        lines.append(f"Row lengths in characters: {lengths}.")
    if report["long_rows"] and report["format"] in ("sft", "dpo", "kto", "reward", "steps"):
        lines.append(
            f"{counted(report['long_rows'], 'row')} may pass {TRL_MAX_LENGTH:,} tokens, "
            "where TRL cuts or drops rows by default: set max_length."
        )
    for title, counts in (("Rows by source", report["sources"]), ("Left out", report["left_out"])):
        if counts:
            lines += [f"{title}:", *(f"- {name}: {count:,}" for name, count in counts.items())]
    return lines if report["left_out"] else [*lines, "Left out: nothing."]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
