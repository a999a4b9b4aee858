"""Agreement between raters, their accuracy on gold items, and what an admin has left to settle."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple
from uuid import UUID

from reviews.labelling.agreement import Level, alpha, kappa, majority
from reviews.labelling.blindness import visible_to
from reviews.labelling.rubric import questions_in
from reviews.models.annotations import SETTLED, Annotation, Comparison, Label
from reviews.models.batches import Batch, BatchTask, Progress
from runs.models import Caller
from runs.protocol.strict_json import Json

RECENT_ANNOTATIONS = 20_000
# Ratings are continuous: two that are closer than this are not worth an admin's time.
RATING_TOLERANCE = 0.25

STEP_LABEL, RUN_LABEL, FIRST_MISTAKE, RATING, PREFERENCE = (
    "Step label",
    "Run label",
    "First mistake",
    "Run rating",
    "Preference",
)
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
            return f"/annotate/compare/{self.run}/{self.other}/?unit={self.unit}&settle=1"
        return f"/annotate/runs/{self.run}/?settle=1"


@dataclass
class Question:
    name: str
    level: Level
    # What each rater, and perhaps `SETTLED`, said of each subject or of one of its steps.
    answers: dict[tuple[Subject, int | None], dict[str, Any]] = field(
        default_factory=lambda: defaultdict(dict)
    )

    def by_raters(self) -> Iterator[tuple[Subject, dict[str, Any], Any]]:
        for (subject, _), said in self.answers.items():
            yield subject, {name: value for name, value in said.items() if name != SETTLED}, said.get(SETTLED)

    def agree(self, one: Any, other: Any) -> bool:
        return abs(one - other) < RATING_TOLERANCE if self.name == RATING else bool(one == other)


class Quality:
    """Of one batch or, with none, of the project's latest labels."""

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
        for run, other, rater, state in tasks.values_list(
            "item__invocation", "item__other", "rater", "state"
        ):
            raters = self.submitted if state == Progress.DONE else self.skipped
            raters.add((Subject(run, other, batch.unit or ""), rater))
        if batch.unit:
            near = comparisons.filter(a__in=batch.items.values("invocation"))
            self._read_comparisons(each for each in near if (each.a_id, each.b_id, each.unit) in subjects)
        else:
            self._read_annotations(annotations.filter(invocation__in=batch.items.values("invocation")), batch)

    def _note(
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
            self._note(RUN_LABEL if step is None else STEP_LABEL, "ordinal", subject, step, rater, rank)
            if each.label and step is not None:
                labelled[subject][rater].append(each)
            self._note(RATING, "interval", subject, step, rater, each.rating)
            answers = each.answers_to(batch) if batch else {}
            for question in questions:
                if not question.problem(value := answers.get(question.name)):
                    level = question.level if question.type == "scale" else "nominal"
                    self._note(question.name, level, subject, step, rater, value)
        self._read_first_mistakes(labelled)

    def _read_first_mistakes(self, labelled: dict[Subject, dict[str, list[Annotation]]]) -> None:
        """Once anyone marks one, all who label steps answer: their mark, their first bad step, or none."""
        marked = {
            subject: {each.message_index for own in raters.values() for each in own if each.first_mistake}
            for subject, raters in labelled.items()
        }
        for subject, raters in labelled.items() if any(marked.values()) else ():
            for rater, own in raters.items():
                marks = [each for each in own if each.first_mistake]
                # A ruling on other steps settles nothing about those that the raters marked.
                if rater != SETTLED or marks or marked[subject] <= {each.message_index for each in own}:
                    wrong = marks or [each for each in own if each.label == Label.BAD]
                    first = min((each.message_index or 0 for each in wrong), default=NO_MISTAKE)
                    self._note(FIRST_MISTAKE, "nominal", subject, None, rater, first)

    def _read_comparisons(self, comparisons: Iterable[Comparison]) -> None:
        for each in comparisons:
            self._note(
                PREFERENCE, "nominal", Subject(each.a_id, each.b_id, each.unit), None, each.rater, each.choice
            )

    def alphas(self) -> list[Json]:
        found = []
        for question in self.questions.values():
            units = [list(said.values()) for _, said, _ in question.by_raters() if len(said) > 1]
            value = alpha(units, question.level)
            why = (
                None if value is not None else "all ratings are equal" if units else "no item has two raters"
            )
            found.append(
                {
                    "question": question.name,
                    "level": question.level,
                    "items": len(units),
                    "alpha": value,
                    "undefined_because": why,
                }
            )
        return found

    def kappas(self) -> list[Json]:
        found = []
        for question in self.questions.values():
            shared = defaultdict(list)
            for _, said, _ in question.by_raters():
                for one, other in combinations(sorted(said), 2):
                    shared[one, other].append((said[one], said[other]))
            found += [
                {
                    "question": question.name,
                    "raters": list(raters),
                    "items": len(pairs),
                    "kappa": kappa(pairs),
                }
                for raters, pairs in sorted(shared.items())
            ]
        return found

    def accuracies(self) -> list[Json]:
        """Of all that is settled on the gold items that a rater took up. What they left blank is wrong."""
        on_gold = [
            (question, subject, said, truth)
            for question in self.questions.values()
            for subject, said, truth in question.by_raters()
            if subject in self.gold
        ]
        took_up = self.submitted | {(subject, rater) for _, subject, said, _ in on_gold for rater in said}
        raters = defaultdict(list)
        for subject, rater in took_up - self.skipped:
            raters[subject].append(rater)
        marks = defaultdict(list)
        for question, subject, said, truth in on_gold:
            for rater in raters[subject] if truth is not None else ():
                marks[rater].append(rater in said and question.agree(said[rater], truth))
        return [
            {"rater": rater, "answers": len(own), "correct": sum(own), "accuracy": sum(own) / len(own)}
            for rater, own in sorted(marks.items())
        ]

    def disagreements(self) -> list[Json]:
        """Those with ties first: exports leave them out until they are settled."""
        found: dict[Subject, Json] = {}
        for question in self.questions.values():
            for subject, said, truth in question.by_raters():
                values = list(said.values())
                if truth is None and not question.agree(min(values), max(values)):
                    entry = found.setdefault(subject, _disagreement(subject))
                    entry["questions"][question.name] = entry["questions"].get(question.name, 0) + 1
                    entry["ties"] += question.name in (STEP_LABEL, PREFERENCE) and majority(values) is None
        return sorted(found.values(), key=lambda entry: -entry["ties"])

    def as_json(self) -> Json:
        return {
            "alpha": self.alphas(),
            "kappa": self.kappas(),
            "gold": self.accuracies(),
            "disagreements": self.disagreements(),
        }


def _disagreement(subject: Subject) -> Json:
    return {
        "invocation_id": subject.run,
        "other_id": subject.other,
        "questions": {},
        "ties": 0,
        "url": subject.settle_url,
    }
