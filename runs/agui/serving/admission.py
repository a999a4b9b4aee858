"""Handles a client's `RunAgentInput`, which starts a run, answers its interrupts, or only follows it."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from ag_ui.core import RunAgentInput, Tool
from django.db import transaction
from pydantic import ValidationError

from runs.actions.edits import CheckedAnswer
from runs.actions.locks import lock, save_run
from runs.actions.messages import append_messages
from runs.actions.runs import lock_named_session, start_run, title_of
from runs.agui.chat import CHAT_ROLES, as_json, parts_text, to_chat
from runs.agui.history import unanswered_calls
from runs.agui.serving.conversation import conversation
from runs.agui.serving.interrupts import read_interrupt_id
from runs.agui.serving.resuming import apply_entries, check_entries, match_entries
from runs.hosted import registry
from runs.models import Caller, Driver, HitlRequest, Invocation, Session, State
from runs.models.access import OPERATORS
from runs.protocol import guidance, schemas, state_keys, strict_json
from runs.protocol.chat import call_ids
from runs.protocol.errors import Conflict, Invalid, NotFound
from runs.protocol.paths import format_path
from runs.protocol.strict_json import Json


@dataclass(frozen=True)
class Admission:
    input: RunAgentInput
    run: Invocation
    client_messages: list[Json]  # The messages that the client has.
    seen_seq: int  # A client that resumes has seen the run up to its interrupts.
    notices: list[Json]


def admit(agent: str, body: Json, *, by: Caller, answer: Callable[..., object]) -> Admission:
    """`answer(hitl_request, given, by=caller)` is the action that records each entry of a resume."""
    by.require(OPERATORS, "run an agent")
    if agent not in registry.load():
        known = ", ".join(sorted(registry.load())) or "none"
        raise NotFound(f"There is no hosted agent named '{agent[:200]}'. The hosted agents are: {known}.")
    given = _parse(body)
    return _admit(agent, given, check_entries(given.resume or [], by), by, answer)


@transaction.atomic
def _admit(
    agent: str,
    given: RunAgentInput,
    checked: dict[str, CheckedAnswer],
    by: Caller,
    answer: Callable[..., object],
) -> Admission:
    client_messages = [_relabelled(as_json(each), by) for each in given.messages if each.role in CHAT_ROLES]
    session = _resumed_by_a_person(given, by) or lock_thread_session(given.thread_id, by)
    latest = session.invocations.filter(parent=None).order_by("created_at").last()
    if latest and (latest.agent, latest.driver) != (agent, Driver.HOSTED):
        raise Conflict(f"this thread belongs to the agent '{latest.agent}'", field="threadId")

    entries = match_entries(session, given.resume) if given.resume else []
    resumed = session.invocations.get(id=entries[0].request.invocation.tree_id) if entries else None
    for entry in entries:
        _check_reach(entry.request.invocation.token_name, by)
    earlier, new = _split(client_messages, latest, resumed)
    if new and latest and not latest.has_ended:
        cause = f"the thread's run is still {latest.state}; resume or follow it before you send a new message"
        raise Conflict(cause, field="messages", code="session_busy")
    notices = apply_entries(entries, checked, by, answer)
    if new:
        return Admission(given, _start(agent, session, given, earlier, new, by), client_messages, 0, notices)
    if (run := resumed or latest) is None:
        raise Invalid(
            "must end with a user's message, since this thread has no run to follow", field="messages"
        )
    _check_reach(run.token_name, by)  # A person may have added a run to the token's thread.
    seen = [entry.request.after_seq for entry in entries if entry.request.invocation_id == run.id]
    return Admission(given, run, client_messages, max(seen, default=0), notices)


def _parse(body: Json) -> RunAgentInput:
    try:
        return RunAgentInput.model_validate(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise Invalid(first["msg"], field=format_path(first["loc"])) from None


def lock_thread_session(thread_id: str, by: Caller) -> Session:
    """Lock the thread's session, found by session id or by thread name."""
    sessions = Session.objects.select_for_update(no_key=True)
    with suppress(ValueError, Session.DoesNotExist):
        session = sessions.get(project=by.project, id=UUID(thread_id))
        _check_reach(session.token_name, by)
        return session
    return lock_named_session(strict_json.check_name(thread_id, "threadId"), by)


def _resumed_by_a_person(given: RunAgentInput, by: Caller) -> Session | None:
    """The session of a token's thread that a reviewer resumes. The interrupt id identifies the token."""
    if by.token_name or not given.resume:
        return None
    hitl_id, _ = read_interrupt_id(given.resume[0].interrupt_id)
    sessions = HitlRequest.objects.filter(project=by.project, hitl_id=hitl_id).values("invocation__session")
    return Session.objects.select_for_update(no_key=True).filter(pk__in=sessions, key=given.thread_id).first()


def _check_reach(token_name: str, by: Caller) -> None:
    if not by.reaches(token_name):
        raise NotFound(f"names nothing that a token named '{by.token_name}' opened", field="threadId")


def _relabelled(message: Json, by: Caller) -> Json:
    def relabel(text: Any) -> Any:
        return guidance.relabel(text, by.token_name) if isinstance(text, str) else text

    content = message.get("content")
    if isinstance(content, list):
        content = [part | {"text": relabel(part["text"])} if "text" in part else part for part in content]
    return message | {"content": relabel(content)} if content else message


def _split(
    client_messages: list[Json], latest: Invocation | None, resumed: Invocation | None
) -> tuple[list[Json], list[Json]]:
    """Split the client's messages into a new thread's history and new input. Stored history wins."""
    replies = [end for end, each in enumerate(client_messages, 1) if each["role"] == "assistant"]
    turn = max(replies, default=0)
    if latest is None:
        earlier, new = client_messages[:turn], client_messages[turn:]
    else:
        stored = conversation(latest.session_id)
        known = {(each["id"], parts_text(each["content"])) for each in stored}
        # Only a run that completed has handed calls over. Any other open call is not the client's to answer.
        own = [each.body for each in latest.messages.filter(role="assistant").order_by("-index")[:1]]
        handed_over = {call_id for body in own for call_id in call_ids(body)}
        unanswered = unanswered_calls(stored) if latest.state == State.COMPLETED else []
        handed_over &= {call["id"] for call in unanswered}

        def is_new(message: Json) -> bool:
            if message["role"] == "tool":
                return message["toolCallId"] in handed_over
            text = parts_text(message["content"])
            return (message["id"], text) not in known and not (resumed and text == resumed.input)

        earlier, new = [], list(filter(is_new, client_messages[turn:]))
    return earlier, new if any(each["role"] in ("user", "tool") for each in new) else []


def _start(
    agent: str, session: Session, given: RunAgentInput, earlier: list[Json], new: list[Json], by: Caller
) -> Invocation:
    tools = [_definition(tool, f"tools[{position}]") for position, tool in enumerate(given.tools or ())]
    driver_state = {
        state_keys.CLIENT_TOOLS: tools,
        state_keys.EXTRA_INSTRUCTIONS: "\n\n".join(
            guidance.relabel(f"{each.description}:\n{each.value}", by.token_name)
            for each in given.context or ()
        ),
        state_keys.AGUI: {"message_ids": [message["id"] for message in (*earlier, *new)]},
    }
    run = lock(start_run(agent, Driver.HOSTED, by=by, session_id=session.id, driver_state=driver_state))
    append_messages(run, [to_chat(message) for message in earlier], is_context=True)
    append_messages(run, [to_chat(message) for message in new])
    run.input = "\n\n".join(parts_text(each["content"]) for each in new if each["role"] == "user") or None
    run.title = title_of(run.input)
    save_run(run, "input", "title")
    return run


def _definition(tool: Tool, field: str) -> Json:
    if not re.fullmatch(r"[\w-]{1,64}", tool.name, re.ASCII):
        raise Invalid("must be 1 to 64 letters, digits, hyphens or underscores", field=f"{field}.name")
    if tool.parameters:
        schemas.check_schema(tool.parameters, f"{field}.parameters")
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}
