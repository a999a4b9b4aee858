"""What the model reads about a call. It holds nothing from after the call was asked, and no secret.

A live verdict and a backtest build it in the same way, so a past case cannot see its own decision.
"""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.db.models.functions import Length

from reviews.reports.history import LATEST, was_refused
from reviews.screening.user_messages import user_messages
from runs.masking.readers import masked
from runs.models import HitlRequest, Message, Status, Via
from runs.models.masking import unmasked
from runs.protocol import strict_json
from runs.protocol.answers import RequestType
from runs.protocol.chat import arguments_of
from runs.protocol.rules import working_folder
from runs.protocol.strict_json import Json

LONGEST_CALL = 20_000
EARLIER_CALLS = 20
PRECEDENTS_OF_EACH_KIND = 3
DECISIONS_COMPARED = 200

_LONGEST_EARLIER_TEXT, _LONGEST_PRECEDENT_TEXT, _LONGEST_PRECEDENT = 1_000, 200, 4_000
# Keys of a request's `data` that say nothing about what the call would do. The agent's prose is not sent.
_PLAIN_DATA = ("message", "purpose", "risk_level", "cwd", "template")
_DECISION_COLUMNS = ("status", "decision", "edited", "via", "resolved_by", "resolved_at")
_CALL_COLUMNS = ("invocation", "tool_name", "tool_call_id", "schema", "original_arguments", "created_at")


@dataclass(frozen=True)
class Evidence:
    """`document` is None if the model is not to be asked. With a `gap`, the call cannot be called safe."""

    document: Json | None
    gap: str = ""


@unmasked()
def gather_evidence(stored: HitlRequest) -> Evidence:
    arguments = stored.original_arguments or {}
    if len(strict_json.dumps(arguments)) > LONGEST_CALL:
        return Evidence(None, f"the call is longer than {LONGEST_CALL:,} characters")
    if stored.shows_changes:
        return Evidence(None, "the call does not hold the changes that it would apply")
    precedent_ids, is_repeat = _similar_decisions(stored), _repeats_an_unapproved_call(stored)
    with masked():
        hitl_request = HitlRequest.objects.select_related("invocation").get(pk=stored.pk)
        call = {"tool": stored.tool_name, "arguments": hitl_request.original_arguments or {}}
        if folder := working_folder(hitl_request.data):
            call["working_folder"] = folder
        in_messages = _calls_in_messages(hitl_request)
        said = user_messages(hitl_request, has_tool_calls=bool(in_messages))
        document = {
            "decided_by_people": _precedents(precedent_ids),
            "user_messages": said.texts,
            "earlier_calls": _earlier_calls(hitl_request, in_messages),
            "call": {"agent": stored.agent} | call,
        }
    has_other_data = any(value and key not in _PLAIN_DATA for key, value in stored.data.items())
    gaps = {
        "part of the call is secret, and was not sent": not strict_json.same(call["arguments"], arguments),
        "the request comes with details that were not sent": has_other_data,
        "some of the user's messages were not sent": not said.is_complete,
        "the session has asked for this very call before, without approval": is_repeat,
    }
    return Evidence(document, next((gap for gap, applies in gaps.items() if applies), ""))


def _earlier_requests(hitl_request: HitlRequest) -> QuerySet[HitlRequest]:
    return HitlRequest.objects.filter(
        invocation__session=hitl_request.invocation.session_id,
        hitl_type=RequestType.PERMISSION,
        created_at__lt=hitl_request.created_at,
    ).order_by("-created_at")


def _outcome_at(earlier: HitlRequest, moment: datetime) -> str:
    return earlier.outcome if earlier.resolved_at and earlier.resolved_at < moment else Status.PENDING.value


def _repeats_an_unapproved_call(hitl_request: HitlRequest) -> bool:
    """Otherwise an agent could ask again and again, until the model happens to say yes."""
    same_tool = _earlier_requests(hitl_request).filter(tool_name=hitl_request.tool_name)
    short = same_tool.alias(size=Length("original_arguments")).filter(size__lte=2 * LONGEST_CALL)
    for earlier in short.only("original_arguments", *_DECISION_COLUMNS)[:DECISIONS_COMPARED]:
        if strict_json.same(earlier.original_arguments, hitl_request.original_arguments):
            return _outcome_at(earlier, hitl_request.created_at) != "approved"
    return False


def _calls_in_messages(hitl_request: HitlRequest) -> list[tuple[datetime, Json]]:
    """The session's latest calls in OpenAI's form, oldest first. They include those that asked nobody."""
    turns = Message.objects.filter(
        invocation__session=hitl_request.invocation.session_id,
        role="assistant",
        body__contains='"tool_calls":[{',
        created_at__lte=hitl_request.created_at,
    ).order_by("-pk")[:EARLIER_CALLS]
    return [(turn.created_at, call) for turn in [*turns][::-1] for call in turn.body.get("tool_calls") or ()]


def _earlier_calls(hitl_request: HitlRequest, in_messages: list[tuple[datetime, Json]]) -> list[Json]:
    """Some agents report their messages, some only ask, and most do both."""
    asked = list(_earlier_requests(hitl_request).only(*_CALL_COLUMNS, *_DECISION_COLUMNS)[:EARLIER_CALLS])
    calls = [
        (each.created_at, each.tool_name, each.original_arguments, _outcome_at(each, hitl_request.created_at))
        for each in asked
    ]
    unmatched = [hitl_request, *asked]
    for at, call in reversed(in_messages):
        name, arguments = call["function"]["name"], arguments_of(call)
        if isinstance(arguments, dict):
            arguments.pop("purpose", None)  # The agent's prose.
        own = (each for each in unmatched if _is_request_for(each, call["id"], name, arguments))
        if found := next(own, None):
            unmatched.remove(found)
        else:
            calls.insert(0, (at, name, arguments, ""))
    return [
        {"tool": name, "arguments": _shortened(arguments, _LONGEST_EARLIER_TEXT)}
        | ({"request": outcome} if outcome else {})
        for _, name, arguments, outcome in sorted(calls, key=lambda each: each[0])[-EARLIER_CALLS:]
    ]


def _is_request_for(hitl_request: HitlRequest, call_id: str, name: str, arguments: Any) -> bool:
    has_id = bool(call_id) and hitl_request.tool_call_id == call_id
    return hitl_request.tool_name == name and (
        has_id or strict_json.same(hitl_request.original_arguments, arguments)
    )


def _similar_decisions(hitl_request: HitlRequest) -> list[UUID]:
    """The ids of the most similar calls that people approved, and of those that they refused.

    They come from runs of the same token, so that one agent cannot plant text for another's screening.
    """
    of_tool = HitlRequest.objects.filter(
        project=hitl_request.project_id,
        tool_name=hitl_request.tool_name,
        created_at__lt=hitl_request.created_at,
    )
    decided = HitlRequest.objects.alias(size=Length("original_arguments")).filter(
        pk__in=of_tool.order_by("-created_at").values("pk")[:LATEST],
        hitl_type=RequestType.PERMISSION,
        invocation__token_name=hitl_request.invocation.token_name,
        status=Status.ANSWERED,
        via=Via.PERSON,
        resolved_at__lt=hitl_request.created_at,
        size__lte=_LONGEST_PRECEDENT,
    )
    latest = decided.only("original_arguments", *_DECISION_COLUMNS).order_by("-created_at")
    own_words = _words(hitl_request.original_arguments)

    def similarity(other: HitlRequest) -> float:
        words = _words(other.original_arguments)
        return len(words & own_words) / (len(words | own_words) or 1)

    ranked = sorted(latest[:DECISIONS_COMPARED], key=similarity, reverse=True)
    kinds = ([each.pk for each in ranked if was_refused(each) == refused] for refused in (False, True))
    return [pk for kind in kinds for pk in kind[:PRECEDENTS_OF_EACH_KIND]]


def _words(arguments: Json | None) -> set[str]:
    return set(re.findall(r"\w+", strict_json.dumps(arguments).casefold()))


def _precedents(ids: list[UUID]) -> list[Json]:
    rows = HitlRequest.objects.filter(pk__in=ids).only("reason", *_CALL_COLUMNS, *_DECISION_COLUMNS)
    return [
        {
            "tool": each.tool_name,
            "arguments": _shortened(each.original_arguments, _LONGEST_PRECEDENT_TEXT),
            "decision": "refused" if was_refused(each) else "approved",
        }
        | ({"reviewer_said": _shortened(each.reason, _LONGEST_PRECEDENT_TEXT)} if each.reason else {})
        for each in rows.order_by("created_at")
    ]


def _shortened(value: Any, length: int) -> Any:
    """Each argument is cut by itself, so that a long one does not hide the others."""
    if isinstance(value, dict) and len(value) <= 20:
        return {key[:length]: _cut(item, length) for key, item in value.items()}
    return _cut(value, length)


def _cut(value: Any, length: int) -> Any:
    text = value if isinstance(value, str) else strict_json.dumps(value)
    return value if len(text) <= length else f"{text[:length]} [cut]"
