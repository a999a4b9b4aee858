"""An external agent's side of a request: it asks, collects the answer, spends it and reports."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from django.db import IntegrityError, transaction

from runs.actions import requests
from runs.actions.audit import audit
from runs.actions.locks import lock_request, save_run
from runs.actions.replies import BeforeWrite, nothing
from runs.actions.requests import Question, expire, gate_call, open_request
from runs.actions.rules import parse_ahead
from runs.actions.used_keys import recall_request
from runs.external.reports import (
    check_reporter,
    end_if_settled,
    lock_for_report,
    lock_open_run,
    start_external,
)
from runs.external.silence import set_silent
from runs.models import Caller, Driver, HitlRequest, Invocation, Message, fast_sql
from runs.models.access import AGENT, REPORTERS
from runs.models.keys import UsedKey
from runs.protocol import chat, schemas, state_keys, strict_json
from runs.protocol.answers import Decision, RequestType, decisions_for
from runs.protocol.errors import Conflict, Invalid, NotFound

TURNS_SEARCHED = 20


def ask(
    question: Question,
    run: Invocation | None,
    *,
    by: Caller,
    check_name: Callable[..., None],
    agent: str | None = None,
    session_id: str | None = None,
    gated: bool = True,
    before_write: BeforeWrite = nothing,
) -> tuple[HitlRequest | None, bool]:
    """The request, and whether it is new. Without a run it gets its own, which ends with the request.

    A call that is not `gated` gets no request, and stores nothing, unless a rule asks about it or denies it.

    `check_name` refuses a new request under a name that is not an outside agent's to use. A run's name is
    checked again, since a hosted or remote agent may have been given it after the run began.
    """
    by.require(REPORTERS, "open a request")
    question = _checked(question if gated else _ungated(question))
    if run and session_id:
        _check_session_of(run, session_id)
    same_id = HitlRequest.objects.filter(project=by.project, hitl_id=question.hitl_id)
    hitl_request = same_id.select_related("invocation").first()
    # Read second, so that a deletion between the two reads cannot make the key look free.
    key = fast_sql.row(UsedKey, project=by.project.pk, hitl_id=question.hitl_id)
    if key and (hitl_request is None or hitl_request.invocation.driver == Driver.IMPORTED):
        _check_is_own(key.token_name, by)
        return recall_request(key, question), False
    if hitl_request is None:
        if run:
            check_reporter(run, by)
        check_name(run.agent if run else agent or by.name, by=by)
        if question.hitl_type == RequestType.PERMISSION:
            parse_ahead(by.project.pk, question.tool_name, question.arguments)
        before_write()
        try:
            opened = _open(question, run, by, agent or by.name, session_id, gated)
            return opened and collect(opened, by=by), True
        except IntegrityError:  # Another process opened the same request at the same moment.
            if (hitl_request := same_id.select_related("invocation").first()) is None:
                raise
    _check_is_own(hitl_request.invocation.token_name, by)
    _check_is_same(hitl_request, question)
    return collect(hitl_request, by=by), False


@transaction.atomic
def _open(
    question: Question, given: Invocation | None, by: Caller, agent: str, session_id: str | None, gated: bool
) -> HitlRequest | None:
    if given is None and session_id:
        given = lock_open_run(session_id, agent, by)
    run = lock_for_report(given or start_external(agent, by=by, session_id=session_id), by)
    if given is None:
        title = question.tool_name or question.data.get("message") or question.data.get("action")
        run.title = title if isinstance(title, str) else question.hitl_type
        run.driver_state = {state_keys.ENDING: {}}
        save_run(run, "title", "driver_state")
    question = replace(question, message=_turn_that_called(run, question.tool_call_id))
    hitl_request = open_request(run, question) if gated else gate_call(run, question, gated=False)
    if hitl_request is None and given is None:
        transaction.set_rollback(True)  # The run was only there for the rules to judge.
    return hitl_request


def _check_session_of(run: Invocation, session_id: str) -> None:
    if session_id not in (str(run.session_id), run.session.key):
        raise Invalid("is not the session of the run that `invocation_id` names", field="session_id")


def _ungated(question: Question) -> Question:
    if question.hitl_type != RequestType.PERMISSION:
        raise Invalid("can be false only for a permission, since rules judge nothing else", field="gated")
    if question.schema is not None:
        try:
            schemas.check_schema(question.schema)
            schemas.check_value(question.schema, question.arguments or {}, "arguments")
        except Invalid:  # The schema only draws the form, and must not stop a call that no rule is about.
            return replace(question, schema=None)
    return question


def _checked(question: Question) -> Question:
    strict_json.check_name(question.hitl_type, "hitl_type")
    for name in ("hitl_id", "tool_name", "tool_call_id", "block_id", "node_id"):
        if value := getattr(question, name):
            strict_json.check_name(value, name)
    if "/" in question.hitl_id or question.hitl_id in (".", ".."):
        raise Invalid("is one segment of a URL, so it cannot hold a slash or be . or ..", field="hitl_id")
    if question.hitl_type == RequestType.PERMISSION:
        if not question.tool_name:
            raise Invalid("a permission must name its tool", field="tool_name")
        question = replace(question, arguments=question.arguments or {})
    if (
        not isinstance(question.data.get("options"), list | None)
        and question.hitl_type == RequestType.ASK_USER
    ):
        raise Invalid("must be a list", field="data.options")
    if question.decisions is not None:
        offered = decisions_for(question.hitl_type)
        if Decision.DENY not in question.decisions or not set(question.decisions) <= set(offered):
            raise Invalid(f"must include deny, and only these: {', '.join(offered)}", field="decisions")
    if question.schema is not None:
        schemas.check_schema(question.schema)
        if question.arguments is not None:
            schemas.check_value(question.schema, question.arguments, "arguments")
    return question


def _check_is_own(token_name: str, by: Caller) -> None:
    """People answer by `hitl_id`, so two tokens cannot each have a request under one."""
    if not by.reaches(token_name):
        cause = f"is in use, but not by a token named '{by.token_name}'. Choose another id or key"
        raise NotFound(cause, field="hitl_id")


def _check_is_same(hitl_request: HitlRequest, question: Question) -> None:
    for name, stored in {
        "hitl_type": hitl_request.first_type,
        "tool_name": hitl_request.tool_name,
        "arguments": hitl_request.original_arguments,
        "data": hitl_request.data,
        "schema": hitl_request.schema,
    }.items():
        if not strict_json.same(stored, getattr(question, name)):
            cause = f"'{hitl_request.hitl_id}' already names a request that differs in its {name}"
            raise Conflict(cause, field="hitl_id", code="hitl_id_taken")


def _turn_that_called(run: Invocation, call_id: str) -> Message | None:
    if not call_id:
        return None
    turns = run.messages.filter(role="assistant", is_context=False).order_by("-index")
    return next((turn for turn in turns[:TURNS_SEARCHED] if call_id in chat.call_ids(turn.body)), None)


def collect(hitl_request: HitlRequest, *, by: Caller) -> HitlRequest:
    """The request, expired if it is overdue. Marks an answer delivered if the caller is the run's agent."""
    is_recipient = by.role == AGENT and hitl_request.invocation.driver == Driver.EXTERNAL
    if hitl_request.is_overdue or (
        is_recipient and not hitl_request.is_pending and not hitl_request.delivered_at
    ):
        with transaction.atomic():
            hitl_request = lock_request(hitl_request)
            expire(hitl_request)
            if is_recipient:
                requests.mark_delivered(hitl_request)
                set_silent(hitl_request.invocation, False)
    return hitl_request


@transaction.atomic
def start_call(hitl_request: HitlRequest, *, by: Caller) -> HitlRequest:
    check_reporter(hitl_request.invocation, by)
    hitl_request = lock_request(hitl_request)
    requests.spend_approval(hitl_request)
    set_silent(hitl_request.invocation, False)
    run_id = hitl_request.invocation_id
    audit("request.started", hitl_request.hitl_id, by=by, run=run_id, tool=hitl_request.tool_name)
    return hitl_request


@transaction.atomic
def report_result(hitl_request: HitlRequest, output: Any, *, is_error: bool, by: Caller) -> HitlRequest:
    check_reporter(hitl_request.invocation, by)
    hitl_request = lock_request(hitl_request)
    if not hitl_request.started_at:
        raise Conflict("No approval has been spent: POST to /start first.", code="not_started")
    if not hitl_request.finished_at:
        requests.record_result(hitl_request, output, is_error=is_error)
        set_silent(hitl_request.invocation, False)
        end_if_settled(hitl_request.invocation)
    elif not strict_json.same([hitl_request.result, hitl_request.result_is_error], [output, is_error]):
        raise Conflict("Another result has already been reported.", code="already_reported")
    return hitl_request
