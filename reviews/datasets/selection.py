"""Selecting an export's runs, and loading them in chunks with their labels and votes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet

from reviews.datasets.options import Options
from reviews.labelling.transcripts import Transcript, load_transcripts
from reviews.models.annotations import Annotation, Comparison
from reviews.models.batches import BatchItem
from reviews.models.groups import Vote
from runs.masking.sessions import SecretFinder
from runs.models import Driver, HitlRequest, Invocation, ModelCall, Project
from runs.protocol.masker import Masker

RUNS_AT_A_TIME = 25


@dataclass
class JudgedRun:
    transcript: Transcript
    annotations: list[Annotation]
    comparisons: list[Comparison]  # Those in which it is the newer run, so that each is read once.
    votes: dict[UUID, list[Vote]]  # By request.
    masker: Callable[[], Masker]  # For its session and those that it was forked from.

    @property
    def run(self) -> Invocation:
        return self.transcript.run


def _has(rows: QuerySet[Any], column: str = "invocation") -> Q:
    return Q(Exists(rows.filter(**{column: OuterRef("pk")})))


def matching_runs(project: Project, options: Options) -> QuerySet[Invocation]:
    """The runs that pass every filter that can be checked without reading messages."""
    columns = {"created_at__gte": options.since, "created_at__lte": options.until, "agent": options.agent}
    runs = project.invocations.filter(**{name: value for name, value in columns.items() if value})
    if options.model:
        runs = runs.filter(Q(model=options.model) | _has(ModelCall.objects.filter(model=options.model)))
    if options.batch:
        items = BatchItem.objects.filter(batch_id=options.batch)
        runs = runs.filter(Q(pk__in=items.values("invocation")) | Q(pk__in=items.values("other")))
    if name := options.reviewer:
        runs = runs.filter(
            _has(Annotation.objects.filter(author=name))
            | _has(Comparison.objects.filter(author=name), "b")
            | _has(HitlRequest.objects.filter(Q(resolved_by_name=name) | Q(votes__name=name)))
        )
    return runs


def judged_runs(project: Project, options: Options) -> QuerySet[Invocation]:
    labelled = _has(Annotation.objects.all()) | _has(Comparison.objects.all(), "b")
    judged = labelled | _has(HitlRequest.objects.all())
    if "rewards" in options.include:
        judged |= Q(driver=Driver.IMPORTED)
    return matching_runs(project, options).filter(judged)


def in_chunks(runs: QuerySet[Invocation]) -> Iterator[list[Invocation]]:
    """Oldest first. By key, so that no cursor stays open while a slow reader downloads."""
    runs = runs.order_by("created_at", "id")
    chunk = list(runs[:RUNS_AT_A_TIME])
    while chunk:
        yield chunk
        last = chunk[-1]
        later = runs.filter(created_at__gte=last.created_at)
        later = later.exclude(created_at=last.created_at, id__lte=last.id)
        chunk = list(later[:RUNS_AT_A_TIME])


def grouped(rows: Any, column: str) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[getattr(row, column)].append(row)
    return groups


def load_judged(runs: Sequence[Invocation]) -> list[JudgedRun]:
    annotations = grouped(Annotation.objects.filter(invocation__in=runs).order_by("id"), "invocation_id")
    comparisons = grouped(Comparison.objects.filter(b__in=runs).order_by("id"), "b_id")
    votes = grouped(Vote.objects.filter(request__invocation__in=runs), "request_id")
    lineages = {run.id: [each.id for each in fork_chain(run)] for run in runs}
    secrets = SecretFinder()

    def masker_of(run_id: UUID) -> Masker:
        """Read the secrets only on first use, since most pages that show labels need none."""
        secrets.read({each for ids in lineages.values() for each in ids})
        return Masker.joining(secrets.masker_of(each) or secrets.plain for each in lineages[run_id])

    return [
        JudgedRun(transcript, annotations[run.id], comparisons[run.id], votes, partial(masker_of, run.id))
        for run, transcript in zip(runs, load_transcripts(runs), strict=True)
    ]


def fork_chain(run: Invocation) -> list[Invocation]:
    """The run, and those that it was forked from, nearest first."""
    line = [run]
    while (origin := line[-1].forked_from) and origin not in line:
        line.append(origin)
    return line
