"""A remote run's requests: opening them, collecting their answers, and noting what followed.

Each function but `plan` takes a locked run.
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
from runs.agui.remote.resumes import Asked, Waiting, resume_for
from runs.agui.remote.shared_interrupts import COVERS_CALLS, decision_that_holds, judge_together, widen
from runs.agui.remote.state import Memory, SharedDecision
from runs.models import HitlRequest, Invocation, Message, Rule
from runs.models.remote import Dialect, RemoteThread
from runs.protocol import strict_json
from runs.protocol.chat import call_ids
from runs.protocol.errors import Invalid
from runs.protocol.events import BlockEvent
from runs.protocol.rules import DENY, Demands, Verdict
from runs.protocol.secrets import mask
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


def why_stuck(run: Invocation, memory: Memory, interrupts: list[Interrupt]) -> str:
    """Why answering the interrupts that followed the last resume would lead nowhere, or nothing."""
    if memory.unattended >= MOST_UNATTENDED_ROUNDS:
        return f"The agent was resumed {memory.unattended} times in a row with no person's answer."
    asked_again = {each.id for each in interrupts if each.from_agent_framework}
    for hitl_request in memory.requests(run):
        if not _lets_run(hitl_request) and hitl_request.metadata.get("interrupt_id") in asked_again:
            return (
                f"The agent asked again about a call to {hitl_request.tool_name} "
                f"that was {hitl_request.outcome}. "
                "Microsoft Agent Framework does so when only some of a turn's calls are approved, and runs "
                "none of them. Send a follow-up, and approve all of a turn's calls or none; or give the "
                "agent allow_multiple_tool_calls=False."
            )
    return ""


def ask(run: Invocation, thread: RemoteThread, memory: Memory, planned: Plan) -> None:
    waiting, turns = [], _turns_by_call(run)
    is_only_question = sum(len(asks) for _, _, asks in planned) == 1
    if not (is_only_question and planned[0][2][0].shared):
        memory.shared_decision = None
    for interrupt, dialect, asks in planned:
        asked = []
        for each in asks:
            if each.shared:
                hitl_request = _open_shared(run, thread, memory, each, turns, remember=is_only_question)
            else:
                hitl_request = _open_single(run, thread, each, turns)
            _patch_calls(run, hitl_request, {"status": "waiting"})
            asked.append(Asked(hitl_id=hitl_request.hitl_id, shape=each.shape, allowed=list(each.allowed)))
        waiting.append(
            Waiting(
                id=interrupt.id,
                dialect=dialect.value,
                from_langgraph=interrupt.from_langgraph or dialect != Dialect.SPEC,
                older_form=interrupt.older_form,
                asked=asked,
            )
        )
    memory.update(run, waiting=waiting)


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
    memory: Memory,
    ask: Ask,
    turns: dict[str, Message],
    *,
    remember: bool,
) -> HitlRequest:
    """The request that decides a turn's calls: the one that already has, or else a new one."""
    assert ask.shared
    ids = [call["id"] for call in ask.question.data["calls"]]
    turn = turns.get(ids[0])
    if memory.shared_decision and (hitl_request := decision_that_holds(run, memory, ask, turn)):
        memory.shared_decision["answers_left"] -= 1
        return hitl_request
    blocks = [thread.call_blocks[each] for each in ids if each in thread.call_blocks]
    question = replace(ask.question, message=turn, metadata=ask.question.metadata | {"call_blocks": blocks})
    verdict, rule = judge_together(run, ask.shared)
    if verdict.effect != DENY and question.hitl_type != "confirm":
        question = _under_rules(question, verdict, rule)
    hitl_request = open_judged_request(run, question, verdict, rule)
    if remember:
        memory.shared_decision = SharedDecision(
            hitl_id=hitl_request.hitl_id, wording=ask.shared.wording, answers_left=len(ids) - 1
        )
    return hitl_request


def _under_rules(question: Question, verdict: Verdict, rule: Rule | None) -> Question:
    """A reply is one reviewer's word, so it must not let through what a rule denies or keeps for others."""
    if verdict.effect != DENY and verdict.demands == Demands():
        return question
    if question.hitl_type == "workflow_human":
        return replace(question, decisions=["approve", "deny"])
    warning = f"This form would approve a call past the rule “{rule}”, so it can only be declined."
    return replace(question, decisions=["deny"], data=question.data | {"warning": warning})


def _turns_by_call(run: Invocation) -> dict[str, Message]:
    recent = run.messages.filter(role="assistant").order_by("-index")[:MOST_QUESTIONS]
    return {call_id: turn for turn in reversed(list(recent)) for call_id in call_ids(turn.body)}


def collect_answers(run: Invocation, memory: Memory) -> bool:
    """Once none is pending, fix the resume and spend its approvals: from here on none can be withdrawn."""
    requests = memory.requests(run)
    if any(hitl_request.is_pending for hitl_request in requests):
        return False
    resume = resume_for(memory.waiting, {hitl_request.hitl_id: hitl_request for hitl_request in requests})
    for hitl_request in requests:
        if (
            hitl_request.is_approved and not hitl_request.started_at
        ):  # One over several calls is sent to each.
            spend_approval(hitl_request)
        edit = {
            name: mask(getattr(hitl_request, name), hitl_request.schema)
            for name in ("arguments", "original_arguments")
        }
        status = (
            "running"
            if _lets_run(hitl_request)
            else "denied"
            if hitl_request.outcome == "denied"
            else "skipped"
        )
        _patch_calls(
            run,
            hitl_request,
            {"status": status} | (edit if hitl_request.is_approved and hitl_request.edited else {}),
        )
    attended = any(hitl_request.resolved_by_id for hitl_request in requests)
    memory.update(run, resume=resume, unattended=0 if attended else memory.unattended + 1)
    return True


def _lets_run(hitl_request: HitlRequest) -> bool:
    return hitl_request.is_approved or (
        hitl_request.outcome == "replied" and hitl_request.first_type != "permission"
    )


def refused_blocks(run: Invocation, memory: Memory) -> set[str]:
    return {
        block
        for hitl_request in memory.requests(run)
        if not _lets_run(hitl_request)
        for block in _blocks(hitl_request)
    }


def _blocks(hitl_request: HitlRequest) -> list[str]:
    return [hitl_request.block_id] if hitl_request.block_id else hitl_request.metadata.get("call_blocks", [])


def _patch_calls(run: Invocation, hitl_request: HitlRequest, data: Json) -> None:
    if blocks := _blocks(hitl_request):
        emit(run, [BlockEvent(block, "patch", data) for block in blocks])


def record_receipts(run: Invocation, thread: RemoteThread, memory: Memory, *, finished: bool) -> None:
    """After a resume. A call's result can come exchanges later, if the agent had more to ask first."""
    if finished:
        for hitl_request in memory.requests(run):
            mark_delivered(hitl_request)
            if hitl_request.metadata.get(COVERS_CALLS) and hitl_request.started_at:
                _record_results(hitl_request, thread)
    for hitl_request in run.requests.filter(started_at__isnull=False, finished_at=None).exclude(
        tool_call_id=""
    ):
        # The block tells apart two calls with one id.
        is_latest = thread.call_blocks.get(hitl_request.tool_call_id, "") == hitl_request.block_id
        if is_latest and (result := latest_call(thread.messages, hitl_request.tool_call_id)[1]):
            record_result(hitl_request, to_chat(result)["content"], is_error=bool(result.get("error")))


def _record_results(hitl_request: HitlRequest, thread: RemoteThread) -> None:
    calls = hitl_request.data["calls"]
    results = [result for call in calls if (result := latest_call(thread.messages, call["id"])[1])]
    if len(results) == len(calls):
        lines = (
            f"{call['name']}: {to_chat(each)['content']}" for call, each in zip(calls, results, strict=True)
        )
        record_result(hitl_request, "\n".join(lines), is_error=any(each.get("error") for each in results))


def may_send_again(run: Invocation, memory: Memory) -> bool:
    """Ask a person whether to repeat a POST whose effect is unknown. Raises if the answer is not yes."""
    if not memory.doubt_request:
        ruled = [each for each in memory.requests(run) if each.is_approved and each.asked_by_rule]
        strictest = max(
            ruled, key=lambda each: (each.approvals_needed, len(each.approver_groups)), default=None
        )
        hitl_request = open_request(run, _question_of_doubt(run, memory), repeats=strictest)
        memory.update(run, doubt_request=hitl_request.hitl_id)
        return False
    hitl_request = run.requests.get(hitl_id=memory.doubt_request)
    if hitl_request.is_pending:
        return False
    mark_delivered(hitl_request)
    memory.update(run, doubt_request="")
    if not hitl_request.is_approved:
        raise RemoteFailure(
            f"{memory.doubt} It was not sent again: the request to do so was {hitl_request.outcome}."
        )
    return True


def _question_of_doubt(run: Invocation, memory: Memory) -> Question:
    if not memory.resume:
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
            for hitl_request in memory.requests(run)
            if hitl_request.finished_at and hitl_request.tool_name
        ]
    data = {"action": action, "details": "\n\n".join([memory.doubt, *risks]), "risk_level": "high"}
    return Question(hitl_type="confirm", data=data)
