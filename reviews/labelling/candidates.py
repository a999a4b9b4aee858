"""The runs, or pairs of runs, that a new batch would hold."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.template.defaultfilters import pluralize

from reviews.labelling.pairs import Side, export_limitation, sides_of
from reviews.labelling.transcripts import load_transcripts
from reviews.models.batches import PAIR_UNITS, Kind
from runs.models import HitlRequest, Invocation, Message, Status, Via
from runs.models.invocations import EVAL_CANDIDATE
from runs.protocol.answers import NOT_ALLOWED_HERE, Decision, RequestType
from runs.protocol.errors import Invalid

MAX_ITEMS = 10_000
MAX_PAIRS = 1_000  # Each pair is read, to see that its runs differ.
COUNTED_RUNS = 10_000
COUNTED_PAIRS = 100

Candidate = tuple[UUID, UUID | None]


def refusals() -> QuerySet[HitlRequest]:
    """Calls that a person denied or replied to, so that a correction would make each a pair."""
    denied_together = Q(decision=Decision.DENY, metadata__contains="covers_calls")
    about_calls = Q(hitl_type=RequestType.PERMISSION) | denied_together
    refused = HitlRequest.objects.filter(about_calls, status=Status.ANSWERED, via=Via.PERSON)
    return refused.exclude(decision=Decision.APPROVE).exclude(reason__istartswith=NOT_ALLOWED_HERE)


def eligible(runs: QuerySet[Invocation], kind: str) -> QuerySet[Invocation]:
    steps = Message.objects.filter(invocation=OuterRef("pk"), role="assistant", is_context=False)
    runs = runs.filter(Exists(steps)).exclude(source_digest__startswith=EVAL_CANDIDATE)
    if kind == Kind.CORRECTIONS:
        return runs.filter(pk__in=refusals().values("invocation"))
    if kind in PAIR_UNITS:
        is_forked = Exists(Invocation.objects.filter(forked_from=OuterRef("pk")))
        return runs.filter(Q(forked_from__isnull=False) | ~Q(task_key="") | Q(is_forked))
    return runs


def candidates(runs: QuerySet[Invocation], kind: str, sample: int | None) -> list[Candidate]:
    """Oldest first, or a random `sample` of them."""
    runs = eligible(runs, kind).order_by("created_at", "id")
    found: list[Candidate] = _related(runs) if kind in PAIR_UNITS else _single(runs)
    most = MAX_PAIRS if kind in PAIR_UNITS else MAX_ITEMS
    if min(len(found), sample or len(found)) > most:
        raise Invalid(f"{len(found):,} items match; take a sample of at most {most:,}", field="sample")
    if sample:
        random.shuffle(found)
    if kind in PAIR_UNITS:
        return [pair for pair, _ in islice(_that_differ(found, PAIR_UNITS[kind]), sample)]
    return found[:sample]


@dataclass(frozen=True)
class Forecast:
    """What a batch of one kind would hold."""

    size: str
    pairs_read: int = 0
    limits: dict[str, int] = field(default_factory=dict)  # Of the pairs read, by `export_limitation`.


def forecast(runs: QuerySet[Invocation], kind: str) -> Forecast:
    runs = eligible(runs, kind)
    if kind not in PAIR_UNITS:
        count = runs[: COUNTED_RUNS + 1].count()
        size = f"More than {COUNTED_RUNS:,}" if count > COUNTED_RUNS else f"{count:,}"
        which = "with a turn to correct" if kind == Kind.CORRECTIONS else "with steps"
        return Forecast(f"{size} run{pluralize(count)} {which}")
    related = _related(runs.order_by("created_at", "id"))
    differing = _that_differ(related[:COUNTED_PAIRS], PAIR_UNITS[kind])
    limits = [export_limitation(*sides) for _, sides in differing]
    unread = len(related[COUNTED_PAIRS:])
    size = f"Between {len(limits):,} and {len(limits) + unread:,}" if unread else f"{len(limits):,}"
    counts = dict(Counter(filter(None, limits)))
    return Forecast(f"{size} pair{pluralize(len(limits) + unread)}", len(limits), counts)


def _related(runs: QuerySet[Invocation]) -> list[Candidate]:
    """Each fork with its origin, and each trial of a task with the next."""
    pairs: list[Candidate] = []
    trials: dict[str, list[UUID]] = {}
    for run_id, origin_id, task_key in runs.values_list("id", "forked_from_id", "task_key"):
        if origin_id:
            pairs.append((origin_id, run_id))
        elif task_key:
            trials.setdefault(task_key, []).append(run_id)
    return pairs + [pair for ids in trials.values() for pair in pairwise(ids)]


def _that_differ(pairs: list[Candidate], unit: str) -> Iterator[tuple[Candidate, tuple[Side, Side]]]:
    for pair in pairs:
        a, b = load_transcripts(list(Invocation.objects.filter(id__in=[each for each in pair if each])))
        try:
            sides = sides_of(a, b, unit)
        except Invalid:
            continue
        yield pair, sides


def _single(runs: QuerySet[Invocation]) -> list[Candidate]:
    return [(pk, None) for pk in runs.values_list("id", flat=True)]
