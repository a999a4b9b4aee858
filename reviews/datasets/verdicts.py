"""Reads a run's decisions, labels and ratings, and gives each step to `row_rule.judge_step`."""

from collections.abc import Callable
from math import inf
from statistics import fmean

from reviews.datasets.options import Options
from reviews.datasets.selection import JudgedRun, grouped
from reviews.labelling import chat
from reviews.labelling.row_rule import GOOD, Opinion, RequestOutcome, StepLabel, Verdict, judge_step
from reviews.labelling.transcripts import Step
from reviews.models.annotations import Annotation
from runs.models import Driver, HitlRequest
from runs.protocol.strict_json import Json


def verdicts_on(judged: JudgedRun, options: Options, mask: Callable[[Json], Json]) -> dict[int, Verdict]:
    """By message index."""
    if judged.run.is_eval_candidate:
        left_out = "turns of an eval's candidate, which count only in comparisons"
        return {index: Verdict(source=left_out) for index in judged.transcript.steps}
    annotations = grouped(judged.annotations, "message_index")
    rated = [each for each in annotations[None] if each.rating is not None]
    rated = [each for each in rated if each.is_settled] or rated
    from_rating = _from_rating(judged, rated, options)
    # A live run, a trace or a log can grow after it was rated.
    rated_until = min((each.rated_messages for each in rated if each.rated_messages is not None), default=inf)

    def otherwise(step: Step) -> Verdict | None:
        if step.body.get("weight") == 0:  # An imported file says so of a turn that is not one to learn.
            return None
        if step.index >= rated_until:
            return Verdict(source="steps added after their run's rating")
        return from_rating

    return {
        index: judge_step(
            step.body,
            step.as_edited() if step.calls else None,
            [outcome_of_request(each, judged) for each in step.requests],
            [_opinion(each) for each in annotations[index]],
            otherwise=otherwise(step),
            include=options.include,
            mask=mask,
        )
        for index, step in judged.transcript.steps.items()
    }


def outcome_of_request(hitl_request: HitlRequest, judged: JudgedRun) -> RequestOutcome:
    names = {hitl_request.resolved_by_name, *(vote.name for vote in judged.votes[hitl_request.id])}
    reply = hitl_request.value if isinstance(hitl_request.value, str) else ""
    via = "screening" if hitl_request.is_allowed_by_model else hitl_request.via
    return RequestOutcome(hitl_request.outcome, via, hitl_request.reason, reply, frozenset(names))


def _opinion(annotation: Annotation) -> Opinion:
    # A correction starts from the turn as it was shown, which may have held a server's own call.
    correction = annotation.correction and next(iter(chat.as_model_saw([annotation.correction])), None)
    mark = StepLabel(annotation.label, annotation.first_mistake, correction)
    return Opinion(mark, annotation.author, annotation.is_settled, annotation.note)


def _from_rating(judged: JudgedRun, rated: list[Annotation], options: Options) -> Verdict | None:
    """A run's rating is no judgement of any one step, so it counts only when asked for."""
    reward = judged.run.metadata.get("reward") if judged.run.driver == Driver.IMPORTED else None
    if rated:
        if options.min_rating is None:
            return Verdict(source="steps with only a rating of their run (set a minimum rating)")
        if fmean(each.rating or 0 for each in rated) >= options.min_rating:
            notes = tuple(each.note for each in rated if each.note)
            return Verdict(GOOD, "ratings of runs", frozenset(each.author for each in rated), notes)
    elif "rewards" in options.include and isinstance(reward, int | float):
        if reward >= (1 if options.min_rating is None else options.min_rating):
            return Verdict(GOOD, "imported rewards")
    else:
        return None
    return Verdict(source="steps of runs rated below the minimum")
