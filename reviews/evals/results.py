"""An eval's counts and rates."""

from collections import Counter
from dataclasses import dataclass

from django.db.models import Count, QuerySet, Sum

from reviews.models.evals import Eval, EvalCase, EvalTrial, Outcome
from runs.protocol.intervals import interval
from runs.protocol.strict_json import Json

MEANINGS = {  # In the order in which they are listed.
    Outcome.REPEATED: "made a call that people denied, edited or labelled bad",
    Outcome.FIXED: "made exactly the call that they wanted instead",
    Outcome.KEPT: "made the call that they approved",
    Outcome.CHANGED: "did something else, which nobody has judged",
    Outcome.FAILED: "gave no usable reply",
}


@dataclass(frozen=True)
class Rate:
    outcome: str
    meaning: str
    cases: int  # Those whose worst trial had this outcome.
    rate: float  # The share of trials.
    low: float
    high: float


@dataclass(frozen=True)
class Results:
    rates: list[Rate]
    pending: int

    @property
    def counts(self) -> dict[str, int]:
        return {each.outcome: each.cases for each in self.rates}

    @property
    def finished(self) -> int:
        return sum(self.counts.values())

    @property
    def total(self) -> int:
        return self.finished + self.pending


def results_of(evaluation: Eval, cases: QuerySet[EvalCase] | None = None) -> Results:
    cases = evaluation.cases.all() if cases is None else cases
    counts = _count_outcomes(cases)
    trials = _count_outcomes(EvalTrial.objects.filter(case__in=cases.exclude(outcome="")))
    pending = counts.pop("", 0)
    finished, rates = counts.total(), []
    for outcome, meaning in MEANINGS.items():
        rate = trials[outcome] / max(1, trials.total())
        # The sample's size is the number of cases: trials of one case are not independent.
        rates.append(
            Rate(outcome.value, meaning, counts[outcome], rate, *interval(rate * finished, finished))
        )
    return Results(rates, pending)


def _count_outcomes(rows: QuerySet[EvalCase] | QuerySet[EvalTrial]) -> Counter[str]:
    return Counter(dict(rows.order_by().values_list("outcome").annotate(Count("pk"))))


def usage_of(evaluation: Eval) -> Json:
    """Tokens are 0, and the cost is None, if the server did not report them."""
    return EvalTrial.objects.filter(case__evaluation=evaluation).aggregate(
        model_calls=Count("pk"),
        input_tokens=Sum("input_tokens", default=0),
        output_tokens=Sum("output_tokens", default=0),
        cost=Sum("cost"),
    )
