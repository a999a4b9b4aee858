"""Judged turns and pairs, filtered and redacted but in no format yet, and their summary for raters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from reviews.datasets.options import Options
from reviews.datasets.redaction import Redactor
from reviews.datasets.report import Report, counted
from reviews.datasets.selection import JudgedRun, load_judged
from reviews.datasets.verdicts import verdicts_on
from reviews.labelling import chat
from reviews.labelling.agreement import majority
from reviews.labelling.pairs import Side, have_one_prompt, sides_of
from reviews.labelling.row_rule import BAD, GOOD, NEUTRAL, UNJUDGED, Verdict
from reviews.labelling.transcripts import Step, Transcript, is_about_calls
from reviews.models.annotations import SETTLED, Comparison, Preference
from runs.models import Driver, Invocation
from runs.protocol import state_keys
from runs.protocol.errors import Invalid
from runs.protocol.gaps import GAP_KEY, Gap
from runs.protocol.strict_json import Json

_ROW_KINDS = ("good turn", "bad turn", "pair")


@dataclass(frozen=True)
class Origin:
    """The run that a row comes from, and the reasons for its label."""

    source: str
    run: Invocation
    indexes: tuple[int, ...]
    reasons: tuple[str, ...] = ()
    other_run: Invocation | None = None  # In a comparison: the rejected run.

    def as_json(self) -> Json:
        return {
            "invocation_id": str(self.run.id),
            "message_indexes": list(self.indexes),
            "source": self.source,
            "reasons": list(self.reasons),
            "rejected_invocation_id": self.other_run and str(self.other_run.id),
        }


@dataclass(frozen=True)
class TrainingTurn:
    prompt: list[Json]
    message: Json
    tools: list[Json]
    label: str
    origin: Origin


@dataclass(frozen=True)
class Pair:
    prompt: list[Json]
    chosen: list[Json]
    rejected: list[Json]
    tools: list[Json]
    origin: Origin


def why_no_prompt(transcript: Transcript, step: Step, options: Options) -> str:
    """Why no row can hold what the model was given at this step, or blank if one can."""
    run = transcript.run
    driver = run.driver_state.get(state_keys.AS_EXPORTED, {}).get("run", {}).get("driver", run.driver)
    if step.body.get(GAP_KEY) == Gap.UNREAD_LINE:
        return "steps at or after a line of their log that could not be read"
    if step.index in transcript.partial_steps:
        return "steps that hold only part of a reply"
    if step.body.get(GAP_KEY):
        return "steps whose trace was cut short or holds no content"
    if not transcript.is_whole(step):
        return "steps whose prompt drew on a run that was deleted"
    if driver == Driver.AGUI and step.model_call is None and "incomplete" not in options.include:
        return "steps of remote agents registered with no system prompt and tools (include: incomplete)"
    return "" if step.index or transcript.given(step) else "steps with no prompt before them"


class Examples:
    """The training examples of one run. Whatever is left out is counted in the report."""

    def __init__(self, judged: JudgedRun, options: Options, report: Report) -> None:
        self.judged, self.options, self.report = judged, options, report
        self.transcript = judged.transcript
        self._tools: dict[int | None, list[Json]] = {}

    @cached_property
    def redactor(self) -> Redactor:
        return Redactor([self.judged], self.options.redact)

    def leave_out(self, reason: str, count: int = 1) -> None:
        self.report.left_out[reason] += count

    def labelled_steps(self) -> Iterator[TrainingTurn]:
        """Each judged step as the model wrote it. Unjudged steps before the first wrong one are not wrong."""
        for step, verdict in self.judged_steps(trust_first_mistake=True):
            yield self._turn(step, verdict, step.body, verdict.label)

    def targets(self, *, with_bad: bool) -> Iterator[TrainingTurn]:
        """Good turns, edits and corrections among them, and bad ones if asked."""
        for step, verdict in self.judged_steps():
            for message in verdict.good_turns:
                yield self._turn(step, verdict, message, GOOD)
            for message in verdict.bad_turns if with_bad else ():
                yield self._turn(step, verdict, message, BAD)
            if verdict.label == GOOD and not verdict.good_turns:
                self.leave_out("steps that say and call nothing")
            elif verdict.label == NEUTRAL or (verdict.label == BAD and not with_bad):
                self.leave_out("steps with a better version" if verdict.better else f"{verdict.label} steps")

    def pairs(self) -> Iterator[Pair]:
        for step, verdict in self.judged_steps():
            if not verdict.pairs and verdict.label == BAD:
                self.leave_out("bad steps with no correction")
            elif not verdict.pairs:
                self.leave_out("steps with nothing to prefer them to")
            for chosen, rejected in verdict.pairs:
                turn = self._turn(step, verdict, chosen, GOOD)
                worse = self.redactor.message(rejected)
                yield Pair(turn.prompt, [turn.message], [worse], turn.tools, turn.origin)
        by_pair: dict[tuple[object, str], list[Comparison]] = {}
        for comparison in self.judged.comparisons:
            by_pair.setdefault((comparison.a_id, comparison.unit), []).append(comparison)
        for comparisons in by_pair.values():
            yield from self._compared(comparisons)

    def judged_steps(self, *, trust_first_mistake: bool = False) -> Iterator[tuple[Step, Verdict]]:
        verdicts = verdicts_on(self.judged, self.options, self.redactor.message)
        first_mistake = next((index for index, each in verdicts.items() if each.is_first_mistake), -1)
        self._count_decisions_without_steps()
        for index, verdict in verdicts.items():
            step = self.transcript.steps[index]
            if trust_first_mistake and index < first_mistake and verdict.source == UNJUDGED:
                judges = verdicts[first_mistake].judges
                verdict = replace(verdict, label=NEUTRAL, source="annotators' labels", judges=judges)
            if not self._matches_filters([step], verdict.judges, verdict.better):
                continue
            self.report.left_out.update(verdict.overruled)
            if not verdict.label:
                self.leave_out(verdict.source)
            elif reason := why_no_prompt(self.transcript, step, self.options):
                self.leave_out(reason)
            else:
                yield step, verdict

    def _turn(self, step: Step, verdict: Verdict, message: Json, label: str) -> TrainingTurn:
        redactor = self.redactor
        key = step.model_call.prompt_id if step.model_call else None
        if key not in self._tools:
            self._tools[key] = redactor.value(self.transcript.tools(step))
        reasons = tuple(map(redactor.value, verdict.reasons))
        origin = Origin(verdict.source, self.judged.run, (step.index,), reasons)
        prompt = redactor.messages(self.transcript.given(step))
        return TrainingTurn(prompt, redactor.message(message), self._tools[key], label, origin)

    def _count_decisions_without_steps(self) -> None:
        steps = self.transcript.steps.values()
        placed = {hitl_request.id for step in steps for hitl_request in step.requests}
        for hitl_request in self.transcript.requests:
            if hitl_request.id in placed or hitl_request.is_pending:
                continue
            if not is_about_calls(hitl_request):
                self.leave_out("answers to confirmations, questions and plans, which judge no turn")
            elif hitl_request.id in self.transcript.asked_again:
                self.leave_out("decisions on a call that was asked about again")
            elif self.transcript.messages:
                self.leave_out("decisions whose turn was not recorded")
            else:
                self.leave_out("decisions in runs that record no messages")

    def _matches_filters(self, steps: list[Step], judges: frozenset[str], better: Sequence[Json]) -> bool:
        calls = [call for step in steps for call in step.asked_calls]
        calls += [call for message in better for call in chat.calls_in(message)]
        return (
            self.options.tool in (None, *(call.name for call in calls))
            and self.options.model in (None, *map(self.transcript.model, steps))
            and self.options.reviewer in (None, *judges)
        )

    def _compared(self, comparisons: list[Comparison]) -> Iterator[Pair]:
        settled = [each for each in comparisons if each.rater == SETTLED]
        choice = majority(each.choice for each in settled or comparisons)
        [other] = load_judged([comparisons[0].a])
        try:
            a, b = sides_of(other.transcript, self.transcript, comparisons[0].unit)
        except Invalid:
            self.leave_out("comparisons of runs that no longer differ")
            return
        if not self._matches_filters(b.steps + a.steps, frozenset(each.author for each in comparisons), []):
            return
        winner, chosen, rejected = (other, a, b) if choice == Preference.A else (self.judged, b, a)
        redactor = Redactor([self.judged, other], self.options.redact)
        verdicts = verdicts_on(winner, self.options, redactor.message)
        if reason := self._why_not_a_pair(choice, chosen, rejected, verdicts):
            self.leave_out(reason)
            return
        prompt, better, worse = map(redactor.messages, (chosen.prompt, chosen.messages, rejected.messages))
        tools = redactor.value(winner.transcript.tools(chosen.steps[0]))
        indexes = tuple(step.index for step in chosen.steps)
        origin = Origin("comparisons", winner.run, indexes, other_run=rejected.transcript.run)
        yield Pair(prompt, better, worse, tools, origin)

    def _why_not_a_pair(
        self, choice: str | None, chosen: Side, rejected: Side, verdicts: dict[int, Verdict]
    ) -> str:
        if choice is None:
            return "comparisons whose raters are tied"
        if choice not in (Preference.A, Preference.B):
            return "comparisons judged a tie or both bad"
        if not have_one_prompt(chosen, rejected):
            return "comparisons whose sides were given different prompts"
        if any(verdicts[step.index].label == BAD for step in chosen.steps):
            return "comparisons whose better side has a bad step"
        for side in (chosen, rejected):
            for step in side.steps:
                if reason := why_no_prompt(side.transcript, step, self.options):
                    return f"comparisons with {reason}"
        return ""


def step_outcomes(judged: JudgedRun, rater: str) -> dict[int, str]:
    """What a default export makes of each step, by message index. A rater sees only their own labels."""
    if rater != SETTLED:
        judged = replace(judged, annotations=[each for each in judged.annotations if each.rater == rater])
    transcript, options = judged.transcript, Options.model_validate({})
    verdicts = verdicts_on(judged, options, Redactor([judged], []).message)
    return {
        index: _describe_verdict(verdict, why_no_prompt(transcript, transcript.steps[index], options))
        for index, verdict in verdicts.items()
    }


def _describe_verdict(verdict: Verdict, no_prompt: str) -> str:
    if no_prompt or (not verdict.label and verdict.source != UNJUDGED):
        return f"Exports leave out {no_prompt or verdict.source}."
    counts = (len(verdict.good_turns), len(verdict.bad_turns), len(verdict.pairs))
    rows = [counted(count, kind) for kind, count in zip(_ROW_KINDS, counts, strict=True) if count]
    return f"For training: {', '.join(rows) or 'no turn and no pair'}." if verdict.label else ""
