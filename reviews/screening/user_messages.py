"""What the user said before a call. Text of agents and tools in the user's role is left out."""

import re
from dataclasses import dataclass
from datetime import datetime

from django.db.models import OuterRef, Subquery

from runs.hosted.teams.leading import RESULTS_PREFIX
from runs.models import Driver, HitlRequest, Invocation, Message
from runs.models.invocations import Guidance
from runs.protocol import guidance
from runs.protocol.chat import content_text

MOST_MESSAGES = 200
MOST_CHARACTERS = 40_000

# Sayso's own messages. A person's guidance is read from its own rows, which no agent can write.
_OWN_PREFIXES = (RESULTS_PREFIX, *guidance.PREFIXES)
# How frameworks wrap a tool's output, or a model's summary, to send it in the user's role.
_WRAPPED = re.compile(
    r"\s*(observation:|tool (output|result|response)s?:|<(tool|function)[_-]|<task-notification"
    r"|(here is a )?summary of the (earlier )?conversation|this session is being continued"
    r"|\d+ validation errors?|validation feedback:)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class UserMessages:
    texts: list[str]
    is_complete: bool  # If not, the user may have forbidden the call in a message that is left out.


def user_messages(hitl_request: HitlRequest, *, has_tool_calls: bool) -> UserMessages:
    """Oldest first, up to the moment of the request. A sub-agent's task was written by an agent.

    `has_tool_calls` says that the session's messages hold calls in the chat format's own field.
    """
    run, until = hitl_request.invocation, hitl_request.created_at
    of_session = Invocation.objects.filter(session=run.session_id, created_at__lte=until)
    top_runs = of_session.filter(parent=None).only("input", "driver", "created_at").order_by("-created_at")
    runs = {each.id: each for each in top_runs[:MOST_MESSAGES]}
    inputs = [(each.created_at, content_text(each.input)) for each in runs.values()]
    said = [(at, text) for at, text in inputs if _may_be_users(text)]
    from_people = Guidance.objects.filter(
        invocation__in=of_session, is_from_token=False, created_at__lte=until
    )
    said += [(each.created_at, each.text) for each in from_people.order_by("-pk")[:MOST_MESSAGES]]

    # A remote agent can write any message into its thread, so only its runs' inputs count.
    messages = _in_user_role([each for each in runs.values() if each.driver != Driver.AGUI], until)
    earlier_turns = Message.objects.in_bulk({turn_id for _, turn_id in messages if turn_id})
    reports_calls = has_tool_calls or run.driver == Driver.HOSTED or bool(run.tools)
    is_complete = max(len(runs), len(messages)) < MOST_MESSAGES
    if run.tree_id in runs and _WRAPPED.match(content_text(runs[run.tree_id].input)):
        is_complete = False  # The run's own task is left out, and may only look like a tool's output.
    for message, turn_id in reversed(messages):
        text = content_text(message.body.get("content"))
        if not _may_be_users(text):
            continue
        if _is_users_turn(message, earlier_turns.get(turn_id), reports_calls):
            said.append((message.created_at, text))
        elif message.invocation_id == run.tree_id and not message.is_context:
            is_complete = False

    said.sort(key=lambda each: each[0])
    texts: list[str] = []
    room = MOST_CHARACTERS
    # Newest first, so that a message which was said again keeps its latest place.
    for text in dict.fromkeys(text for _, text in reversed(said)):
        if len(text) > room:
            return UserMessages([text[:room] + " [cut]", *texts], False)
        texts.insert(0, text)
        room -= len(text)
    return UserMessages(texts, is_complete)


def _in_user_role(runs: list[Invocation], until: datetime) -> list[tuple[Message, int | None]]:
    """Newest first, each with the id of the last message of the assistant or a tool before it."""
    turns = Message.objects.filter(
        invocation=OuterRef("invocation"), index__lt=OuterRef("index"), role__in=("assistant", "tool")
    )
    messages = Message.objects.filter(invocation__in=runs, role="user", created_at__lte=until)
    latest = messages.annotate(turn_id=Subquery(turns.order_by("-index").values("pk")[:1])).order_by("-pk")
    return [(message, message.turn_id) for message in latest[:MOST_MESSAGES]]


def _is_users_turn(message: Message, earlier_turn: Message | None, reports_calls: bool) -> bool:
    """The user speaks first, or after the agent's final reply. Anything else may be a tool's output.

    An agent that writes its calls as plain text gets their results in the user's role, so there a reply
    cannot be told from a call.
    """
    if earlier_turn is None or (earlier_turn.is_context and not message.is_context):
        return True
    return reports_calls and earlier_turn.role == "assistant" and not earlier_turn.body.get("tool_calls")


def _may_be_users(text: str) -> bool:
    return bool(text.strip()) and not text.startswith(_OWN_PREFIXES) and not _WRAPPED.match(text)
