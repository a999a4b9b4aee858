"""A remote run's requests: opening them, collecting their answers, and recording their results.

Hold the run's lock for every function but `plan`.
"""

from dataclasses import replace

from runs.actions.events import emit
from runs.actions.requests import (
    Question,
    mark_delivered,
    open_judged_request,
    open_request,
    record_result,
    spend_approval,
)
from runs.actions.rules import judge
from runs.agui.chat import to_chat
from runs.agui.history import latest_call, open_calls
from runs.agui.remote.errors import AgentError, RemoteFailure
from runs.agui.remote.interrupts import Interrupt
from runs.agui.remote.questions import Ask, Plan, asks_for, detect
from runs.agui.remote.resumes import AskedRequest, OpenInterrupt, resume_for
from runs.agui.remote.shared_interrupts import COVERS_CALLS, decision_that_holds, judge_together, widen
from runs.agui.remote.state import RemoteState, SharedDecision
from runs.hosted.tool_calls import masked_edit
from runs.models import HitlRequest, Invocation, Message, Rule
from runs.models.remote import Dialect, RemoteThread
from runs.protocol import strict_json
from runs.protocol.answers import Decision, RequestType
from runs.protocol.chat import call_ids
from runs.protocol.errors import Invalid
from runs.protocol.events import BlockEvent
from runs.protocol.rules import DENY, Demands, Verdict
from runs.protocol.strict_json import Json

MOST_QUESTIONS = 200
MOST_UNATTENDED_ROUNDS = 100


def plan(
    interrupts: list[Interrupt], registered: str, messages: list[Json], subgraph_calls: list[Json]
) -> Plan:
    if subgraph_calls:
        messages = [*messages, {"role": "assistant", "toolCalls": subgraph_calls}]
    declared = registered != Dialect.AUTO
    planned = []
    for interrupt in interrupts:
        dialect = Dialect(registered) if declared else detect(interrupt)
        planned.append((interrupt, dialect, asks_for(interrupt, dialect, messages, declared=declared)))
    questions = [ask.question for _, _, asks in planned for ask in asks]
    if len(questions) > MOST_QUESTIONS:
        raise AgentError(
            f"The agent asked {len(questions)} questions at once; the limit is {MOST_QUESTIONS}."
        )
    try:
        for question in questions:
            # Rules match on the name, so it cannot be cut or repaired to fit.
            strict_json.check_name(question.tool_name or "-", "its name")
    except Invalid as error:
        raise AgentError(f"The agent asked about a tool that Sayso cannot record: {error}") from None
    # A subgraph's interrupt cannot reach the calls of the graph around it.
    return widen(planned, subgraph_calls or open_calls(messages), only_streamed=bool(subgraph_calls))


def why_stuck(run: Invocation, state: RemoteState, interrupts: list[Interrupt]) -> str:
    """The error to fail with if answering the new interrupts would loop, or an empty string."""
    if state.unattended >= MOST_UNATTENDED_ROUNDS:
        return f"The agent was resumed {state.unattended} times in a row with no person's answer."
    asked_again = {each.id for each in interrupts if each.from_agent_framework}
    for hitl_request in state.requests(run):
        if not _lets_run(hitl_request) and hitl_request.metadata.get("interrupt_id") in asked_again:
            return (
                f"The agent asked again about a call to {hitl_request.tool_name} "
                f"that was {hitl_request.outcome}. "
                "Microsoft Agent Framework does so when only some of a turn's calls are approved, and runs "
                "none of them. Send a follow-up, and approve all of a turn's calls or none; or give the "
                "agent allow_multiple_tool_calls=False."
            )
    return ""


def ask(run: Invocation, thread: RemoteThread, state: RemoteState, planned: Plan) -> None:
    waiting, turns = [], _turns_by_call(run)
    is_only_question = sum(len(asks) for _, _, asks in planned) == 1
    if not (is_only_question and planned[0][2][0].shared):
        state.shared_decision = None
    for interrupt, dialect, asks in planned:
        asked = []
        for each in asks:
            if each.shared:
                hitl_request = _open_shared(run, thread, state, each, turns, remember=is_only_question)
            else:
                hitl_request = _open_single(run, thread, each, turns)
            _patch_calls(run, hitl_request, {"status": "waiting"})
            asked.append(
                AskedRequest(hitl_id=hitl_request.hitl_id, shape=each.shape, allowed=list(each.allowed))
            )
        waiting.append(
            OpenInterrupt(
                id=interrupt.id,
                dialect=dialect.value,
                from_langgraph=interrupt.from_langgraph or dialect != Dialect.SPEC,
                older_form=interrupt.older_form,
                asked=asked,
            )
        )
    state.update(run, waiting=waiting)


def _open_single(run: Invocation, thread: RemoteThread, ask: Ask, turns: dict[str, Message]) -> HitlRequest:
    question, call_id = ask.question, ask.question.tool_call_id
    if ask.approves:
        question = _under_rules(question, *judge(run, ask.approves.tool_name, ask.approves.arguments))
    return open_request(
        run, replace(question, message=turns.get(call_id), block_id=thread.call_blocks.get(call_id, ""))
    )


def _open_shared(
    run: Invocation,
    thread: RemoteThread,
    state: RemoteState,
    ask: Ask,
    turns: dict[str, Message],
    *,
    remember: bool,
) -> HitlRequest:
    """Return the request that has already decided this turn's calls, or open a new one."""
    assert ask.shared
    ids = [call["id"] for call in ask.question.data["calls"]]
    turn = turns.get(ids[0])
    if state.shared_decision and (hitl_request := decision_that_holds(run, state, ask, turn)):
        state.shared_decision["answers_left"] -= 1
        return hitl_request
    blocks = [thread.call_blocks[each] for each in ids if each in thread.call_blocks]
    question = replace(ask.question, message=turn, metadata=ask.question.metadata | {"call_blocks": blocks})
    verdict, rule = judge_together(run, ask.shared)
    if verdict.effect != DENY and question.hitl_type != RequestType.CONFIRM:
        question = _under_rules(question, verdict, rule)
    hitl_request = open_judged_request(run, question, verdict, rule)
    if remember:
        state.shared_decision = SharedDecision(
            hitl_id=hitl_request.hitl_id, wording=ask.shared.wording, answers_left=len(ids) - 1
        )
    return hitl_request


def _under_rules(question: Question, verdict: Verdict, rule: Rule | None) -> Question:
    """Restrict the decisions, so that one reviewer's reply cannot bypass a rule's denial or demands."""
    if verdict.effect != DENY and verdict.demands == Demands():
        return question
    if question.hitl_type == RequestType.WORKFLOW_HUMAN:
        return replace(question, decisions=[Decision.APPROVE, Decision.DENY])
    warning = f"This form would approve a call past the rule “{rule}”, so it can only be declined."
    return replace(question, decisions=[Decision.DENY], data=question.data | {"warning": warning})


def _turns_by_call(run: Invocation) -> dict[str, Message]:
    recent = run.messages.filter(role="assistant").order_by("-index")[:MOST_QUESTIONS]
    return {call_id: turn for turn in reversed(list(recent)) for call_id in call_ids(turn.body)}


def collect_answers(run: Invocation, state: RemoteState) -> bool:
    """Once all are resolved, store the resume and spend the approvals, which makes them final."""
    requests = state.requests(run)
    if any(hitl_request.is_pending for hitl_request in requests):
        return False
    resume = resume_for(state.waiting, {hitl_request.hitl_id: hitl_request for hitl_request in requests})
    for hitl_request in requests:
        # A request that covers several calls is sent to each, but spent only once.
        if hitl_request.is_approved and not hitl_request.started_at:
            spend_approval(hitl_request)
        refusal = "denied" if hitl_request.outcome == "denied" else "skipped"
        patch: Json = {"status": "running" if _lets_run(hitl_request) else refusal}
        if hitl_request.is_approved and hitl_request.edited:
            patch |= masked_edit(hitl_request)
        _patch_calls(run, hitl_request, patch)
    attended = any(hitl_request.resolved_by_id for hitl_request in requests)
    state.update(run, resume=resume, unattended=0 if attended else state.unattended + 1)
    return True


def _lets_run(hitl_request: HitlRequest) -> bool:
    is_replied = hitl_request.outcome == "replied"
    return hitl_request.is_approved or (is_replied and hitl_request.first_type != RequestType.PERMISSION)


def refused_blocks(run: Invocation, state: RemoteState) -> set[str]:
    return {block for each in state.requests(run) if not _lets_run(each) for block in _blocks(each)}


def _blocks(hitl_request: HitlRequest) -> list[str]:
    return [hitl_request.block_id] if hitl_request.block_id else hitl_request.metadata.get("call_blocks", [])


def _patch_calls(run: Invocation, hitl_request: HitlRequest, data: Json) -> None:
    if blocks := _blocks(hitl_request):
        emit(run, [BlockEvent(block, "patch", data) for block in blocks])


def record_receipts(run: Invocation, thread: RemoteThread, state: RemoteState, *, finished: bool) -> None:
    """Record results after a resume. One may come several exchanges later, if the agent asked again first."""
    if finished:
        for hitl_request in state.requests(run):
            mark_delivered(hitl_request)
            if hitl_request.metadata.get(COVERS_CALLS) and hitl_request.started_at:
                _record_results(hitl_request, thread)
    started = run.requests.filter(started_at__isnull=False, finished_at=None)
    for hitl_request in started.exclude(tool_call_id=""):
        # The block tells apart two calls with one id.
        is_latest = thread.call_blocks.get(hitl_request.tool_call_id, "") == hitl_request.block_id
        if is_latest and (result := latest_call(thread.messages, hitl_request.tool_call_id)[1]):
            record_result(hitl_request, to_chat(result)["content"], is_error=bool(result.get("error")))


def _record_results(hitl_request: HitlRequest, thread: RemoteThread) -> None:
    calls = hitl_request.data["calls"]
    results = [result for call in calls if (result := latest_call(thread.messages, call["id"])[1])]
    if len(results) == len(calls):
        texts = (to_chat(each)["content"] for each in results)
        lines = (f"{call['name']}: {text}" for call, text in zip(calls, texts, strict=True))
        record_result(hitl_request, "\n".join(lines), is_error=any(each.get("error") for each in results))


def may_send_again(run: Invocation, state: RemoteState) -> bool:
    """Ask a reviewer whether to repeat a POST whose effect is unknown. Raises unless it is approved."""
    if not state.doubt_request:
        ruled = [each for each in state.requests(run) if each.is_approved and each.asked_by_rule]
        strictest = max(
            ruled, key=lambda each: (each.approvals_needed, len(each.approver_groups)), default=None
        )
        hitl_request = open_request(run, _resend_question(run, state), repeats=strictest)
        state.update(run, doubt_request=hitl_request.hitl_id)
        return False
    hitl_request = run.requests.get(hitl_id=state.doubt_request)
    if hitl_request.is_pending:
        return False
    mark_delivered(hitl_request)
    state.update(run, doubt_request="")
    if not hitl_request.is_approved:
        raise RemoteFailure(
            f"{state.doubt} It was not sent again: the request to do so was {hitl_request.outcome}."
        )
    return True


def _resend_question(run: Invocation, state: RemoteState) -> Question:
    if not state.resume:
        action = f"Send the last message to {run.agent} again"
        risks = ["The agent may already have acted on it, and may then do the same again."]
    else:
        action = f"Send the answers to {run.agent} again"
        risks = [
            "The agent may already have acted on them. If so, it may run an approved tool a second time, or "
            "take them as the answer to its next question. Check its log before you approve."
        ]
        risks += [
            f"{hitl_request.tool_name} has already run: it reported a result."
            for hitl_request in state.requests(run)
            if hitl_request.finished_at and hitl_request.tool_name
        ]
    data = {"action": action, "details": "\n\n".join([state.doubt, *risks]), "risk_level": "high"}
    return Question(hitl_type=RequestType.CONFIRM, data=data)
