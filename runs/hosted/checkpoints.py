"""Tools that stop with saved state, and go on once a person or a callback has answered."""

from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings

from runs.actions.callbacks import EXTERNAL_AUTH
from runs.actions.requests import Question, open_request
from runs.hosted.tool_calls import move
from runs.models import HitlRequest, Status, Via
from runs.models.calls import Callback, Checkpoint, Stage, ToolCall


def suspend_call(call: ToolCall, question: Question, state: Any, callback_id: str) -> None:
    """Stop a call of a locked run at a checkpoint."""
    auth_url = question.data.get("auth_url", "") if question.hitl_type == EXTERNAL_AUTH else ""
    if question.hitl_type == EXTERNAL_AUTH:
        # The real address holds the callback's id, so the request only has a link that needs a sign-in.
        link = f"{settings.SAYSO_URL}/calls/{call.id}/authorize/"
        public = {"auth_url": link, "auth_host": urlsplit(auth_url).hostname} if auth_url else {}
        question = replace(question, data=question.data | public)
    hitl_request = open_request(call.invocation, question)
    Checkpoint.objects.create(call=call, request=hitl_request, state=state, status=_status_for(hitl_request))
    if question.hitl_type == EXTERNAL_AUTH:
        Callback.objects.create(request=hitl_request, callback_id=callback_id, auth_url=auth_url)
    call.waiting_on, call.failures = hitl_request, 0
    move(call, Stage.SUSPENDED, status="waiting")


def settle_checkpoint(hitl_request: HitlRequest) -> None:
    if hitl_request.wakes_alone:
        Checkpoint.objects.filter(request=hitl_request).update(status=_status_for(hitl_request))


def _status_for(hitl_request: HitlRequest) -> str:
    if hitl_request.status != Status.ANSWERED:
        return hitl_request.status
    if hitl_request.decision != "deny":
        return Checkpoint.Status.COMPLETED
    return Checkpoint.Status.FAILED if hitl_request.via == Via.CALLBACK else Checkpoint.Status.CANCELLED
