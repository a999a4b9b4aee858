"""A judged turn as a case: what the candidate is given, and how its turn is scored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any
from uuid import UUID

from reviews.datasets.examples import Examples
from reviews.datasets.options import Options
from reviews.datasets.redaction import Redactor
from reviews.datasets.report import Report
from reviews.datasets.selection import JudgedRun, grouped
from reviews.datasets.verdicts import outcome_of_request
from reviews.datasets.wire import Writer
from reviews.evals.scoring import Judgement
from reviews.labelling import chat
from reviews.labelling.agreement import majority
from reviews.labelling.row_rule import BAD, GOOD, NEUTRAL, Verdict, why_not_counted
from reviews.labelling.transcripts import Step, Transcript
from reviews.models.annotations import SETTLED, Comparison
from reviews.models.batches import Unit
from runs.hosted.prompts import clock_at, fill
from runs.hosted.providers.workarounds import with_valid_calls
from runs.models import Invocation, Message
from runs.models.invocations import EVAL_CANDIDATE
from runs.protocol.strict_json import Json

_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", dict: "object"}


@dataclass
class Case:
    key: str
    prompt: list[Json]
    tools: list[Json]
    judgement: Judgement
    redactor: Redactor
    source: str
    reasons: Sequence[str] = ()
    judges: Sequence[str] = ()
    run: Invocation | None = None
    message_index: int | None = None
    has_inferred_tools: bool = False
    snapshot_row: Json | None = field(default=None, repr=False)

    def request(self, instructions: str) -> tuple[list[Json], list[Json]]:
        """The masked messages and tools for the candidate. Raises `Unusable` if no server would take them."""
        prompt = self.prompt
        if instructions:
            prompt = [{"role": "system", "content": self.filled(instructions)}, *without_instructions(prompt)]
        tools = self.redactor.value(self.tools)
        # The writer also drops reasoning and signatures, which only the original's provider would take.
        messages = Writer(for_openai=True).write(with_valid_calls(self.redactor.messages(prompt), tools))
        for message in messages:
            if "tool_calls" in message:
                message["content"] = message["content"] or None
        return messages, tools

    def filled(self, instructions: str) -> str:
        """With the placeholders of a hosted agent's instructions filled in as they were for the run."""
        values = clock_at(self.run.created_at) | (self.run.vars or {}) if self.run else {}
        return self.redactor.value(fill(instructions, values))

    def as_shown(self, turn: Json) -> Json:
        calls = chat.calls_in(turn)
        return self.redactor.message(chat.assistant_message(chat.message_text(turn), calls))

    def for_pages(self) -> Json:
        judgement = self.judgement
        return {
            "turn": self.as_shown(judgement.original),
            "label": BAD if judgement.is_bad else GOOD,
            "wanted": [self.as_shown(turn) for turn in judgement.wanted[:1]],
            "source": self.source,
            "reasons": [self.redactor.value(reason) for reason in self.reasons],
            "judges": sorted(filter(None, self.judges)),
        }


def without_instructions(messages: list[Json]) -> list[Json]:
    return list(dropwhile(lambda message: message["role"] in chat.INSTRUCTION_ROLES, messages))


def case_key(run_id: object, message_index: int) -> str:
    return f"{run_id}:{message_index}"


def cases_of(runs: list[JudgedRun], options: Options, report: Report) -> Iterator[Case]:
    """The turns that an export would call good or bad. Read them inside `unmasked()`."""
    compared = _compared_candidates([judged.run for judged in runs])
    for judged in runs:
        examples, transcript = Examples(judged, options, report), judged.transcript
        for step, verdict in examples.judged_steps():
            if verdict.label == NEUTRAL:
                examples.leave_out("neutral steps")
                continue
            key, judgement = case_key(judged.run.id, step.index), _judgement(examples, step, verdict)
            judgement.compared = compared.get(key, [])
            declared = function_tools(transcript.tools(step))
            tools = declared or _inferred_tools(transcript)
            yield Case(
                key,
                transcript.given(step),
                tools,
                judgement,
                examples.redactor,
                verdict.source,
                verdict.reasons,
                tuple(verdict.judges),
                judged.run,
                step.index,
                has_inferred_tools=bool(tools and not declared),
            )


def _judgement(examples: Examples, step: Step, verdict: Verdict) -> Judgement:
    """A verdict is about a whole turn, but reviewers decide each of its calls."""
    mask, is_bad = examples.redactor.arguments, verdict.label == BAD
    edited_calls = chat.calls_in(step.as_edited())
    refused, allowed, unjudged, has_edit = [], [], [], False
    for position, call in enumerate(step.asked_calls):
        hitl_request = step.decisions.get(position)
        decision = hitl_request and outcome_of_request(hitl_request, examples.judged)
        if not hitl_request or not decision or why_not_counted(decision, examples.options.include):
            if not decision or decision.outcome == "approved":
                unjudged.append(call)
        elif decision.outcome == "approved":
            allowed.append(call)
        else:
            refused.append(call)
            edit = edited_calls[position] if step.calls else chat.Call("", call.name, hitl_request.arguments)
            # A candidate cannot make an edit that changed only a secret.
            if decision.is_approved and mask(call.name, edit.arguments) != mask(call.name, call.arguments):
                allowed.append(edit)
                has_edit = True

    judgement = Judgement.of_turn(step.body, is_bad, verdict.better, mask, refused)
    is_corrected = verdict.better and verdict.source != "edits"
    if allowed and is_bad == bool(refused) and not is_corrected:
        # What reviewers let through, with or without the calls that nobody was asked about.
        good_turns = judgement.wanted if has_edit else judgement.approved
        good_turns += [chat.assistant_message("", calls) for calls in (unjudged + allowed, allowed)]
    return judgement


def _compared_candidates(runs: list[Invocation]) -> dict[str, list[tuple[Json, str]]]:
    """By case: each earlier candidate's turn that raters compared with the original, and their choice."""
    rows = Comparison.objects.filter(a__in=runs, unit=Unit.TURN, b__source_digest__startswith=EVAL_CANDIDATE)
    by_candidate: dict[UUID, list[Comparison]] = grouped(rows, "b_id")
    found: dict[str, list[tuple[Json, str]]] = {}
    for message in Message.objects.filter(invocation__in=rows.values("b")).select_related("invocation"):
        comparisons = by_candidate.get(message.invocation_id, [])
        settled = [each for each in comparisons if each.rater == SETTLED]
        if choice := majority(each.choice for each in settled or comparisons):
            key = case_key(comparisons[0].a_id, message.invocation.metadata.get("message_index"))
            found.setdefault(key, []).append((message.body, choice))
    return found


def function_tools(tools: Any) -> list[Json]:
    """In OpenAI's chat form. A provider's built-in tools are left out, since its server would run them."""
    functions = [
        tool["function"] if isinstance(tool.get("function"), dict) else tool
        for tool in chat.objects_in(tools)
        if tool.get("type", "function") == "function"
    ]
    return [
        {"type": "function", "function": {key: value for key, value in each.items() if key != "type"}}
        for each in functions
        if isinstance(each.get("name"), str)
    ]


def _inferred_tools(transcript: Transcript) -> list[Json]:
    """For a run that declared none: a model that is offered no tool cannot repeat a call."""
    schemas, properties = transcript.schemas(None), dict[str, Json]()
    for call in (call for body in chat.as_model_saw(transcript.own) for call in chat.calls_in(body)):
        known = properties.setdefault(call.name, {})
        for name, value in (call.arguments or {}).items():
            known.setdefault(name, {"type": _JSON_TYPES[type(value)]} if type(value) in _JSON_TYPES else {})
    return function_tools(
        [
            {"name": name, "parameters": schemas.get(name) or {"type": "object", "properties": own}}
            for name, own in properties.items()
        ]
    )
