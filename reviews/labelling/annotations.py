"""Saving labels, ratings, corrections and comparisons. Each has a history, so only settling is audited."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

from django.db import transaction
from django.utils import timezone
from pydantic import BaseModel, ConfigDict, Field

from reviews.labelling.corrections import check_correction
from reviews.labelling.pairs import in_order, sides_of
from reviews.labelling.row_rule import StepLabel, changed_label
from reviews.labelling.rubric import questions_in
from reviews.labelling.transcripts import load_transcript, load_transcripts
from reviews.models.annotations import SETTLED, Annotation, AnnotationChange, Comparison, Preference
from reviews.models.batches import Batch, BatchTask, Progress
from runs.actions.audit import audit
from runs.actions.locks import announce, lock
from runs.models import Caller, Driver, Invocation
from runs.models.access import ADMINS, PEOPLE
from runs.protocol import strict_json
from runs.protocol.errors import Conflict, Invalid, NotFound
from runs.protocol.strict_json import Json

SCORES_PER_ANNOTATION = 100
# Columns that the history does not show, and the field that it shows in their place.
_SHOWN_AS = {"label_before_correction": "label", "batch_scores": "scores", "rated_messages": "rating"}


class Change(BaseModel):
    """Only the fields that are sent change. Null clears one."""

    model_config = ConfigDict(extra="forbid")

    message_index: Annotated[int, Field(ge=0, le=2**31 - 1, strict=True)] | None = Field(
        default=None, description="Counts from 0 in the run's messages. Without it: the whole run."
    )
    label: Literal["good", "neutral", "bad"] | None = None
    first_mistake: bool | None = Field(
        default=None, description="Marks the first wrong step, and labels it bad."
    )
    rating: Annotated[float, Field(ge=0, le=1, strict=True, allow_inf_nan=False)] | None = None
    correction: Json | None = Field(
        default=None, description="The assistant message that should have stood there."
    )
    note: Annotated[str, Field(max_length=20_000)] | None = None
    scores: Json | None = Field(default=None, description="Answers to rubric questions, merged by name.")
    batch_id: Annotated[int, Field(ge=1, le=2**53, strict=True)] | None = Field(
        default=None, description="Whose rubric `scores` answers. Needed only if several ask it."
    )
    settled: bool = Field(default=False, description="An admin's label, which overrides the raters'.")


@transaction.atomic
def annotate(run: Invocation, change: Change, *, by: Caller, save_key: str = "") -> Annotation:
    """Save a change under the run's lock. With a `save_key`, it is applied once and can be undone."""
    rater = _rater(run, by, change.settled)
    values = _validated_values(run, change, rater)
    locked = lock(run)
    if change.message_index is not None:
        check_steps_have_not_moved(locked, run.attempt)
    key = {"invocation": run, "rater": rater, "message_index": change.message_index}
    annotation = Annotation.objects.filter(**key).first() or Annotation(project=by.project, **key)
    if changes_of_save(run, rater, save_key):
        return annotation
    if "rating" in values and change.message_index is None:
        values["rated_messages"] = None if change.rating is None else run.messages.count()
    if "scores" in values:
        values |= _merged_scores(annotation, change, by)
    label = StepLabel(
        annotation.label, annotation.first_mistake, annotation.correction, annotation.label_before_correction
    )
    values |= asdict(changed_label(label, values))
    if change.first_mistake:
        for earlier in run.annotations.filter(rater=rater, first_mistake=True).exclude(pk=annotation.pk):
            _store(earlier, {"first_mistake": False}, by, save_key)
    _store(annotation, values, by, save_key)
    return annotation


def check_steps_have_not_moved(run: Invocation, seen_attempt: int) -> None:
    """Until a traced run has a label, a late span can move its steps. That raises its `attempt`."""
    if run.driver == Driver.TRACED and run.attempt != seen_attempt:
        raise Conflict("Late spans have moved this run's steps. Reload the page.", code="steps_moved")


@transaction.atomic
def undo_save(run: Invocation, undone_key: str, *, by: Caller, settled: bool, save_key: str) -> None:
    """Restore all that one save changed, under the run's lock. A refused save has nothing to undo."""
    rater = _rater(run, by, settled)
    lock(run)
    if not changes_of_save(run, rater, save_key):
        for change in changes_of_save(run, rater, undone_key):
            _store(change.annotation, change.before, by, save_key)


def changes_of_save(run: Invocation, rater: str, save_key: str) -> list[AnnotationChange]:
    if not save_key:
        return []
    changes = AnnotationChange.objects.filter(annotation__in=run.annotations.filter(rater=rater))
    return list(changes.filter(save_key=save_key).select_related("annotation"))


def _rater(run: Invocation, by: Caller, settled: bool) -> str:
    by.require(ADMINS if settled else PEOPLE, "settle labels" if settled else "annotate")
    if run.project_id != by.project.pk:
        raise NotFound("There is no such run in this project.")
    return SETTLED if settled else by.name


def _validated_values(run: Invocation, change: Change, rater: str) -> Json:
    """The values to store, with each null replaced by its field's blank."""
    sent = [name for name in Annotation.CONTENT if name in change.model_fields_set]
    if not sent:
        raise Invalid(f"send at least one of: {', '.join(Annotation.CONTENT)}", field="body")
    blank = Annotation()
    values = {name: getattr(blank if getattr(change, name) is None else change, name) for name in sent}
    if change.note:
        values["note"] = strict_json.storable(change.note)
    if change.scores:
        _check_scores(change.scores)
    if change.message_index is not None:
        _check_step(run, change.message_index)
    elif change.correction is not None or change.first_mistake:
        raise Invalid("is needed to say which turn is wrong", field="message_index")
    if change.correction is not None and change.message_index is not None:
        transcript = load_transcript(run)
        if (step := transcript.steps.get(change.message_index)) is None:
            raise Invalid("the agent's server wrote this message, not its model", field="message_index")
        own = run.annotations.filter(rater=rater, message_index=step.index).first()
        earlier = own.correction if own else None
        values["correction"] = check_correction(change.correction, step, transcript, earlier)
    return values


def _check_step(run: Invocation, index: int) -> None:
    message = run.messages.defer("body").filter(index=index).first()
    if message is None:
        cause = f"the run has {run.messages.count()} messages, counted from 0"
    elif message.role != "assistant":
        cause = f"message {index} has the role '{message.role}'; only an assistant's turn can be labelled"
    elif message.is_context:
        cause = f"message {index} was copied or given as an example; this run's model did not write it"
    else:
        return
    raise Invalid(cause, field="message_index")


def _check_scores(scores: Json) -> None:
    strict_json.check_json(scores, "scores")
    for name, value in scores.items():
        field = f"scores.{strict_json.check_name(name, 'scores')}"
        if isinstance(value, dict | list):
            raise Invalid("must be a number, text, true or false", field=field)


def _merged_scores(annotation: Annotation, change: Change, by: Caller) -> Json:
    """Each batch keeps its own answers, since two may ask a question of one name."""
    batches = list(Batch.objects.filter(items__invocation=annotation.invocation).distinct())
    if change.batch_id:
        batches = [batch for batch in batches if batch.pk == change.batch_id]
        if not batches:
            raise Invalid("no batch with this id holds the run", field="batch_id")
    sent = change.scores or {}
    if change.scores is None:
        if not change.batch_id:
            return {"scores": {}, "batch_scores": {}}
        sent = dict.fromkeys(annotation.answers_to(batches[0]))

    scores = dict(annotation.scores)
    by_batch = {key: dict(own) for key, own in annotation.batch_scores.items()}
    for name, value in sent.items():
        if batch := _batch_that_asks(name, value, batches, annotation.invocation, by):
            by_batch.setdefault(str(batch.key), {})[name] = value
        elif change.batch_id:
            raise Invalid("this batch has no such question", field=f"scores.{name}")
        others = [own[name] for own in by_batch.values() if own.get(name) is not None]
        scores[name] = others[-1] if value is None and batch and others else value
    if len(_without_nulls(scores)) > SCORES_PER_ANNOTATION:
        raise Invalid(f"at most {SCORES_PER_ANNOTATION} are kept", field="scores")
    kept = {key: answers for key, own in by_batch.items() if (answers := _without_nulls(own))}
    return {"scores": _without_nulls(scores), "batch_scores": kept}


def _without_nulls(scores: Json) -> Json:
    return {name: value for name, value in scores.items() if value is not None}


def _batch_that_asks(
    name: str, value: Any, batches: list[Batch], run: Invocation, by: Caller
) -> Batch | None:
    """The batch with this question or, of several, the one that the caller is rating. Checks the answer."""
    asking = {batch: each for batch in batches for each in questions_in(batch.rubric) if each.name == name}
    if len(asking) > 1:
        leased = BatchTask.objects.filter(item__invocation=run, rater=by.name, state=Progress.LEASED)
        leased_ids = set(leased.values_list("item__batch", flat=True))
        ids = ", ".join(sorted(str(batch.pk) for batch in asking))
        asking = {batch: each for batch, each in asking.items() if batch.pk in leased_ids}
        if len(asking) != 1:
            raise Invalid(f"the batches {ids} all ask this; send one as batch_id", field=f"scores.{name}")
    for batch, question in asking.items():
        if value is not None and (problem := question.problem(value)):
            raise Invalid(problem, field=f"scores.{name}")
        return batch
    return None


def _store(annotation: Annotation, values: dict[str, Any], by: Caller, save_key: str) -> None:
    """A save that is retried changes nothing, and so adds nothing to the history."""
    stored = {name: getattr(annotation, name) for name in values}
    before = {name: old for name, old in stored.items() if not strict_json.same(values[name], old)}
    if annotation.pk and not before:
        return
    for name in before:
        setattr(annotation, name, values[name])
    annotation.author, annotation.updated_at = by.name, timezone.now()
    annotation.save()
    shown = [_SHOWN_AS.get(name, name) for name in before]
    annotation.history.create(
        author=by.name,
        changed={name: getattr(annotation, name) for name in shown},
        at=annotation.updated_at,
        save_key=save_key,
        before=before if save_key else None,
    )
    if annotation.is_settled:
        subject = "run" if annotation.message_index is None else f"message {annotation.message_index}"
        audit("label.settled", subject, by=by, run=annotation.invocation_id)
        announce(by.project.pk, "batches")


@transaction.atomic
def compare(
    a: Invocation, b: Invocation, choice: str, *, unit: str, by: Caller, settled: bool = False
) -> Comparison:
    """Save a choice between two runs, under the older run's lock."""
    rater = _rater(a, by, settled)
    _rater(b, by, settled)
    if choice not in Preference.values:
        raise Invalid(f"must be one of: {', '.join(Preference.values)}", field="choice")
    older, newer = in_order(a, b)
    if older is not a:
        choice = {"a": "b", "b": "a"}.get(choice, choice)
    first, second = load_transcripts([older, newer])
    sides_of(first, second, unit)
    lock(older)
    comparison, _ = Comparison.objects.get_or_create(
        project=by.project, a=older, b=newer, unit=unit, rater=rater
    )
    if comparison.choice != choice:
        comparison.choice, comparison.author = choice, by.name
        comparison.history.append({"choice": choice, "author": by.name, "at": timezone.now().isoformat()})
        comparison.save()
        if settled:
            audit("label.settled", f"comparison with {older.id}", by=by, run=newer.id)
        announce(by.project.pk, "batches")
    return comparison
