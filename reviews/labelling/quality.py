"""Agreement between raters, their accuracy on gold items, and what an admin has left to settle."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple
from uuid import UUID

from django.urls import reverse

from reviews.labelling.agreement import Level, alpha, kappa, majority
from reviews.labelling.rubric import questions_in
from reviews.labelling.visibility import visible_to
from reviews.models.annotations import SETTLED, Annotation, Comparison, Label
from reviews.models.batches import Batch, BatchTask, Progress
from runs.models import Caller
from runs.protocol.strict_json import Json

RECENT_ANNOTATIONS = 20_000
# Ratings are continuous: two that are closer than this are not worth an admin's time.
RATING_TOLERANCE = 0.25

STEP_LABEL = "Step label"
RUN_LABEL = "Run label"
FIRST_MISTAKE = "First mistake"
RATING = "Run rating"
PREFERENCE = "Preference"
NO_MISTAKE = -1  # In place of a message index.
_RANKS = {Label.BAD: 0, Label.NEUTRAL: 1, Label.GOOD: 2}


class Subject(NamedTuple):
    """A run, or a pair of runs and how much of them is compared."""

    run: UUID
    other: UUID | None = None
    unit: str = ""

    @property
    def settle_url(self) -> str:
        if self.other:
            return f"{reverse('annotate_pair', args=[self.run, self.other])}?unit={self.unit}&settle=1"
        return f"{reverse('annotate_run', args=[self.run])}?settle=1"


@dataclass
class Question:
    name: str
    level: Level
    # Each rater's answer, and the settled one, for each subject or step.
    answers: dict[tuple[Subject, int | None], dict[str, Any]] = field(
        default_factory=lambda: defaultdict(dict)
    )

    def by_raters(self) -> Iterator[tuple[Subject, dict[str, Any], Any]]:
        for (subject, _), values in self.answers.items():
            of_raters = {name: value for name, value in values.items() if name != SETTLED}
            yield subject, of_raters, values.get(SETTLED)

    def agree(self, one: Any, other: Any) -> bool:
        return abs(one - other) < RATING_TOLERANCE if self.name == RATING else bool(one == other)

    def alpha(self) -> Json:
        units = [list(values.values()) for _, values, _ in self.by_raters() if len(values) > 1]
        value = alpha(units, self.level)
        cause = "all ratings are equal" if units else "no item has two raters"
        result = {"alpha": value, "undefined_because": cause if value is None else None}
        return {"question": self.name, "level": self.level, "items": len(units), **result}

    def kappas(self) -> Iterator[Json]:
        shared = defaultdict(list)
        for _, values, _ in self.by_raters():
            for one, other in combinations(sorted(values), 2):
                shared[one, other].append((values[one], values[other]))
        for raters, pairs in sorted(shared.items()):
            yield {"question": self.name, "raters": list(raters), "items": len(pairs), "kappa": kappa(pairs)}


class Quality:
    """Agreement in one batch or, with none, in the project's latest labels."""

    def __init__(self, caller: Caller, batch: Batch | None) -> None:
        self.questions: dict[str, Question] = {}
        self.gold: set[Subject] = set()
        self.submitted: set[tuple[Subject, str]] = set()
        self.skipped: set[tuple[Subject, str]] = set()
        annotations = visible_to(caller, Annotation).defer("note", "correction").order_by("-id")
        comparisons = visible_to(caller, Comparison).defer("history").order_by("-id")
        if batch is None:
            self._read_annotations(annotations[:RECENT_ANNOTATIONS], None)
            self._read_comparisons(comparisons[:RECENT_ANNOTATIONS])
            return
        items = batch.items.values_list("invocation", "other", "is_gold")
        subjects = {Subject(run, other, batch.unit or ""): is_gold for run, other, is_gold in items}
        self.gold = {subject for subject, is_gold in subjects.items() if is_gold}
        tasks = BatchTask.objects.filter(item__batch=batch, item__is_gold=True).exclude(state=Progress.LEASED)
        ended = tasks.values_list("item__invocation", "item__other", "rater", "state")
        for run, other, rater, state in ended:
            raters = self.submitted if state == Progress.DONE else self.skipped
            raters.add((Subject(run, other, batch.unit or ""), rater))
        if batch.unit:
            near = comparisons.filter(a__in=batch.items.values("invocation"))
            self._read_comparisons(each for each in near if (each.a_id, each.b_id, each.unit) in subjects)
        else:
            self._read_annotations(annotations.filter(invocation__in=batch.items.values("invocation")), batch)

    def _add_answer(
        self, name: str, level: Level, subject: Subject, step: int | None, rater: str, value: Any
    ) -> None:
        if value is not None:
            key = f"{name}:{level}"
            self.questions.setdefault(key, Question(name, level)).answers[subject, step][rater] = value

    def _read_annotations(self, annotations: Iterable[Annotation], batch: Batch | None) -> None:
        questions = [each for each in questions_in(batch.rubric if batch else []) if each.type != "text"]
        labelled: dict[Subject, dict[str, list[Annotation]]] = defaultdict(lambda: defaultdict(list))
        for each in annotations:
            subject, step, rater = Subject(each.invocation_id), each.message_index, each.rater
            rank = _RANKS[Label(each.label)] if each.label else None
            self._add_answer(RUN_LABEL if step is None else STEP_LABEL, "ordinal", subject, step, rater, rank)
            if each.label and step is not None:
                labelled[subject][rater].append(each)
            self._add_answer(RATING, "interval", subject, step, rater, each.rating)
            answers = each.answers_to(batch) if batch else {}
            for question in questions:
                if not question.problem(value := answers.get(question.name)):
                    level = question.level if question.type == "scale" else "nominal"
                    self._add_answer(question.name, level, subject, step, rater, value)
        self._read_first_mistakes(labelled)

    def _read_first_mistakes(self, labelled: dict[Subject, dict[str, list[Annotation]]]) -> None:
        """If anyone marks a first mistake, each rater's answer is their mark, first bad step, or none."""
        marked = {
            subject: {each.message_index for own in raters.values() for each in own if each.first_mistake}
            for subject, raters in labelled.items()
        }
        for subject, raters in labelled.items() if any(marked.values()) else ():
            for rater, own in raters.items():
                marks = [each for each in own if each.first_mistake]
                # Settled labels on other steps do not settle the steps that the raters marked.
                if rater != SETTLED or marks or marked[subject] <= {each.message_index for each in own}:
                    wrong = marks or [each for each in own if each.label == Label.BAD]
                    first = min((each.message_index or 0 for each in wrong), default=NO_MISTAKE)
                    self._add_answer(FIRST_MISTAKE, "nominal", subject, None, rater, first)

    def _read_comparisons(self, comparisons: Iterable[Comparison]) -> None:
        for each in comparisons:
            subject = Subject(each.a_id, each.b_id, each.unit)
            self._add_answer(PREFERENCE, "nominal", subject, None, each.rater, each.choice)

    def accuracies(self) -> list[Json]:
        """Each rater's accuracy on the settled answers of the gold items they rated. A blank is wrong."""
        on_gold = [
            (question, subject, values, truth)
            for question in self.questions.values()
            for subject, values, truth in question.by_raters()
            if subject in self.gold
        ]
        answered = {(subject, rater) for _, subject, values, _ in on_gold for rater in values}
        raters = defaultdict(list)
        for subject, rater in (self.submitted | answered) - self.skipped:
            raters[subject].append(rater)
        marks = defaultdict(list)
        for question, subject, values, truth in on_gold:
            for rater in raters[subject] if truth is not None else ():
                marks[rater].append(rater in values and question.agree(values[rater], truth))
        return [
            {"rater": rater, "answers": len(own), "correct": sum(own), "accuracy": sum(own) / len(own)}
            for rater, own in sorted(marks.items())
        ]

    def disagreements(self) -> list[Json]:
        """Ties come first, since exports leave them out until they are settled."""
        found: dict[Subject, Json] = {}
        for question in self.questions.values():
            for subject, values, truth in question.by_raters():
                answers = list(values.values())
                if truth is None and not question.agree(min(answers), max(answers)):
                    entry = found.setdefault(subject, _disagreement(subject))
                    entry["questions"][question.name] = entry["questions"].get(question.name, 0) + 1
                    entry["ties"] += question.name in (STEP_LABEL, PREFERENCE) and majority(answers) is None
        return sorted(found.values(), key=lambda entry: -entry["ties"])

    def as_json(self) -> Json:
        return {
            "alpha": [question.alpha() for question in self.questions.values()],
            "kappa": [entry for question in self.questions.values() for entry in question.kappas()],
            "gold": self.accuracies(),
            "disagreements": self.disagreements(),
        }


def _disagreement(subject: Subject) -> Json:
    runs = {"invocation_id": subject.run, "other_id": subject.other}
    return {**runs, "questions": {}, "ties": 0, "url": subject.settle_url}
