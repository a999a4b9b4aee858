"""One LangGraph interrupt that stands for several tool calls.

A `ToolNode` runs a turn's calls in threads of one task. It reports only one of their interrupts, and on a
resume hands the answer to whichever call asks first. So no answer can be addressed to one of those calls:
the request shows them all, the rules judge them all, and its decision holds for the whole turn.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any

from runs.actions.requests import Question
from runs.actions.rules import judge
from runs.agui.chat import arguments_or_text, parsed_arguments
from runs.agui.history import find_call, is_server_confirmation, latest_call, since_last_user_message
from runs.agui.remote.interrupts import Interrupt
from runs.agui.remote.questions import Ask, Plan, Shared
from runs.agui.remote.state import RemoteState
from runs.agui.remote.transcript import Transcript
from runs.models import HitlRequest, Invocation, Message, Rule, Via
from runs.models.remote import Dialect
from runs.protocol import strict_json
from runs.protocol.answers import Decision, RequestType
from runs.protocol.rules import ALLOW, ASK, DENY, Verdict
from runs.protocol.strict_json import Json

# The key of a request's metadata that marks it as one over the calls in its `data["calls"]`.
COVERS_CALLS = "covers_calls"
WARNING = (
    "LangGraph gives your answer to whichever of these calls asks first, so it holds for all of them. "
    "It restarts their step after each answer, so a call that is let through may run more than once."
)
ARGUMENTS_UNKNOWN = (
    "The agent did not report the arguments of all these calls, and an approval could reach any of them, so "
    "they can only be denied. Build its subgraph with create_agent to decide calls one by one."
)


def subgraph_calls(transcript: Transcript, earlier: list[Json]) -> list[Json]:
    """LangGraph streams a subgraph's calls once, and leaves them out of snapshots until it has ended."""
    answered = transcript.streamed_results
    if transcript.streamed_calls:
        calls = [call for call in transcript.streamed_calls if call["id"] not in answered]
    else:
        # Their step starts again after each answer, so it has ended only when one attempt finishes them all.
        calls = [] if all(call["id"] in answered for call in earlier) else earlier
    # Models reuse ids, so only this run's messages count.
    messages = since_last_user_message(transcript.thread.messages)
    return [
        call
        for call in calls
        if not is_server_confirmation(call) and not latest_call(messages, call["id"])[0]
    ]


def widen(planned: Plan, calls: list[Json], *, only_streamed: bool) -> Plan:
    """Widen each question whose answer could reach another of `calls`, so that it covers them all.

    With `only_streamed`, no snapshot has confirmed the calls, and a stream may have lost their arguments.
    """
    named = {id(ask): _call_named(ask.question, calls) for _, _, asks in planned for ask in asks}
    claimed = [call for call in named.values() if call]
    if not claimed and len(named) >= len(calls):
        return planned  # Each call has a task, and so an interrupt, of its own.
    widened = []
    for interrupt, dialect, asks in planned:
        own = named[id(asks[0])]
        reachable = [call for call in calls if call is own or call not in claimed]
        if len(asks) == 1 and len(reachable) > 1 and _may_reach_another(interrupt, dialect, own):
            asks = [_about_all(asks[0], interrupt, reachable, names_a_call=own is not None)]
            if only_streamed and any(_arguments_are_lost(call) for call in reachable):
                data = asks[0].question.data | {"warning": ARGUMENTS_UNKNOWN}
                question = replace(asks[0].question, decisions=[Decision.DENY], data=data)
                asks = [replace(asks[0], question=question)]
        widened.append((interrupt, dialect, asks))
    return widened


def _arguments_are_lost(call: Json) -> bool:
    return not call["function"]["arguments"] or parsed_arguments(call) is None


def _call_named(question: Question, calls: list[Json]) -> Json | None:
    by_id = next((call for call in calls if call["id"] == question.tool_call_id), None)
    return by_id or find_call(calls, question.tool_name, question.arguments)


def _may_reach_another(interrupt: Interrupt, dialect: Dialect, own: Json | None) -> bool:
    if dialect == Dialect.BATCHED:
        return False  # It asks before any call starts, and matches decisions by position.
    if dialect == Dialect.PER_CALL:
        return own is not None  # Otherwise it is a sub-agent's call, which has a task of its own.
    return interrupt.from_langgraph or dialect != Dialect.SPEC


def _about_all(ask: Ask, interrupt: Interrupt, calls: list[Json], *, names_a_call: bool) -> Ask:
    question = ask.question
    listed = [
        {"id": call["id"], "name": call["function"]["name"], "arguments": arguments_or_text(call)}
        for call in calls
    ]
    judged = [(call["function"]["name"], parsed_arguments(call)) for call in calls]
    data: Json = question.data | {"calls": listed}
    data["warning"] = " ".join(filter(None, [WARNING, data.get("warning")]))
    stated = ask.approves or question
    if stated.arguments is not None and not find_call(calls, stated.tool_name, stated.arguments):
        data["asked_about"] = {"name": stated.tool_name, "arguments": stated.arguments}
        judged += [(stated.tool_name, stated.arguments)] if stated.tool_name else []
    if question.hitl_type in (RequestType.PERMISSION, RequestType.CONFIRM):
        if "action" in data:
            data["message"] = data["action"]
        data["action"] = f"Run {len(calls)} calls together: {', '.join(each['name'] for each in listed)}"
        # An edit carries one call's arguments, and could reach another.
        approves = ask.shape != "decision" or "approve" in ask.allowed
        decisions: list[str] = [Decision.APPROVE, Decision.DENY] if approves else [Decision.DENY]
        question = replace(question, hitl_type=RequestType.CONFIRM, decisions=decisions, schema=None)
    question = replace(
        question,
        data=data,
        tool_name="",
        tool_call_id="",
        arguments=None,
        editable=False,
        metadata=question.metadata | {COVERS_CALLS: True},
    )
    # Rules may allow calls. They may not answer a question that is about something else.
    is_permission = ask.question.hitl_type == RequestType.PERMISSION
    shared = Shared(tuple(judged), is_permission, is_permission and names_a_call, _wording(interrupt, listed))
    return replace(ask, question=question, approves=None, shared=shared)


def _wording(interrupt: Interrupt, calls: list[Json]) -> str:
    """A digest of the question without the calls' values: "Delete a?" and "Delete b?" share one."""
    text = strict_json.dumps([interrupt.message, interrupt.value])
    values = {strict_json.dumps(each).strip('"') for each in _scalars(calls)} - {""}
    for value in sorted(values, key=lambda each: (-len(each), each)):
        text = text.replace(value, "")
    return hashlib.sha256(text.encode()).hexdigest()


def _scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _scalars(item)
    else:
        yield value


def judge_together(run: Invocation, shared: Shared) -> tuple[Verdict, Rule | None]:
    """Combine the rules' verdicts: any denial wins, all demands apply, and only all allows skip review."""
    rulings = [judge(run, name, arguments) for name, arguments in shared.calls]
    if denial := next((each for each in rulings if each[0].effect == DENY), None):
        return denial
    if asking := [each for each in rulings if each[0].effect == ASK]:
        verdict, rule = max(asking, key=lambda each: (each[0].demands.approvals, len(each[0].demands.groups)))
        deadlines = [each.expires_in for each, _ in asking if each.expires_in is not None]
        demands = reduce(or_, (each.demands for each, _ in asking))
        return replace(verdict, demands=demands, expires_in=min(deadlines, default=None)), rule
    if shared.is_permission and all(verdict.effect == ALLOW for verdict, _ in rulings):
        return max(rulings, key=lambda each: each[0].spot_check)
    return Verdict(), None


def decision_that_holds(
    run: Invocation, state: RemoteState, ask: Ask, turn: Message | None
) -> HitlRequest | None:
    """The request that has already decided this turn, if its decision answers this interrupt too."""
    earlier = state.shared_decision
    if not (earlier and earlier["answers_left"] and ask.shared):
        return None
    hitl_request = run.requests.get(hitl_id=earlier["hitl_id"])
    is_same_turn = hitl_request.message_id == (turn and turn.pk) and all(
        call in hitl_request.data["calls"] for call in ask.question.data["calls"]
    )
    if not is_same_turn or hitl_request.outcome == "replied":
        return None
    if not hitl_request.is_approved:
        return hitl_request
    # An approval of the calls does not answer a new question, and does not override a newer rule.
    is_same_question = ask.shared.names_a_call or ask.shared.wording == earlier["wording"]
    offered = ask.question.decisions
    takes_approval = ask.shape != "value" and (not offered or Decision.APPROVE in offered)
    verdict, _ = judge_together(run, ask.shared)
    rules_agree = verdict.effect != DENY and (hitl_request.demands | verdict.demands) == hitl_request.demands
    needs_a_person = hitl_request.via == Via.RULE and verdict.effect != ALLOW
    holds = is_same_question and takes_approval and rules_agree and not needs_a_person
    return hitl_request if holds else None
