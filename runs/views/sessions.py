"""A session's runs as one conversation. Each step links to the run's own page, which has the detail."""

from collections import defaultdict
from operator import itemgetter
from urllib.parse import urlencode

from django.db.models import F, Window
from django.db.models.functions import RowNumber
from django.http import HttpResponse
from django.shortcuts import render

from runs.api.base import Paging, paginate
from runs.models import Block, HitlRequest, Invocation, Session
from runs.models.access import PEOPLE
from runs.models.blocks import with_data
from runs.models.invocations import note_working_members
from runs.protocol import guidance
from runs.protocol.chat import content_text
from runs.protocol.strict_json import Json
from runs.schema_forms import summarize_call
from runs.views.pages import PageRequest, page

RUNS_PER_PAGE = 20
STEPS_PER_RUN = 60
LARGEST_BLOCK = 200_000
SHOWN_KINDS = ("text", "tool_use", "sub_agent", "guidance", "error")


@page(PEOPLE, model=Session)
def session_page(request: PageRequest, session: Session) -> HttpResponse:
    paging = Paging(cursor=request.GET.get("cursor") or None, limit=RUNS_PER_PAGE)
    runs = session.invocations.filter(parent=None).defer("tools", "driver_state", "metadata")
    context = paginate(runs, paging, ("created_at", "id"), _exchanges)
    context |= {"session": session, "cursor": paging.cursor}
    return render(request, "find/conversation.html" if request.htmx else "find/session.html", context)


def _exchanges(runs: list[Invocation]) -> list[Json]:
    note_working_members(runs)
    shown = Block.objects.filter(invocation__in=runs, kind__in=SHOWN_KINDS, snapshot_size__lt=LARGEST_BLOCK)
    place = Window(RowNumber(), partition_by=F("invocation"), order_by="first_seq")
    first = shown.annotate(place=place).filter(place__lte=STEPS_PER_RUN + 1).values("pk")
    blocks, requests = defaultdict(list), defaultdict(list)
    for block in with_data(Block.objects.filter(pk__in=first).order_by("first_seq")):
        blocks[block.invocation_id].append(block)
    all_requests = HitlRequest.objects.filter(invocation__in=runs).defer("result")
    for hitl_request in all_requests.order_by("created_at"):
        requests[hitl_request.invocation_id].append(hitl_request)
    return [_exchange(run, blocks[run.pk], requests[run.pk]) for run in runs]


def _exchange(run: Invocation, blocks: list[Block], requests: list[HitlRequest]) -> Json:
    is_cut, blocks = len(blocks) > STEPS_PER_RUN, blocks[:STEPS_PER_RUN]
    steps = {block.block_id: _block_step(block, block.data) for block in blocks}
    by_call = {step["call_id"]: step for step in steps.values() if step.get("call_id")}
    placed = list(steps.values())
    for hitl_request in requests:
        step = steps.get(hitl_request.block_id) or by_call.get(hitl_request.tool_call_id)
        if step is None or "call" not in step or "request" in step:
            placed.append(step := _request_step(hitl_request))
        step["request"] = hitl_request
    shown = sorted((step for step in placed if step.get("call") or step.get("text")), key=itemgetter("at"))
    output = content_text(run.output)
    is_repeated = any(step.get("text", "").strip() == output.strip() for step in shown)
    return {
        "run": run,
        "input": content_text(run.input),
        "steps": shown[:STEPS_PER_RUN],
        "is_cut": is_cut or len(shown) > STEPS_PER_RUN,
        "output": "" if is_repeated else output,
    }


def _block_step(block: Block, data: Json) -> Json:
    step = {"at": block.first_seq, "query": urlencode({"block": block.block_id})}
    role = block.actor.get("role") if block.actor else None
    if data.get("is_context") or role in ("system", "environment"):
        return step
    if block.kind == "tool_use":
        name, call_id = content_text(data.get("name")) or "tool", content_text(data.get("call_id"))
        call = summarize_call(name, data.get("arguments", data.get("args")))
        return step | {"call": call, "call_id": call_id, "failed": data.get("status") == "failed"}
    if block.kind == "sub_agent":
        return step | {"call": f"Sub-agent {content_text(data.get('name') or data.get('agent'))}"}
    speaker = "User" if role == "user" else "" if block.kind == "text" else block.kind.capitalize()
    if block.kind == "guidance":
        speaker = guidance.heading(block.block_id, data)
    text = content_text(data.get("content") or data.get("delta") or data.get("message"))
    return step | {"speaker": speaker, "text": text}


def _request_step(hitl_request: HitlRequest) -> Json:
    question = content_text(hitl_request.data.get("message") or hitl_request.data.get("action"))
    call = hitl_request.tool_name and summarize_call(hitl_request.tool_name, hitl_request.arguments)
    label = call or (question or hitl_request.hitl_type)[:200]
    return {"at": hitl_request.after_seq + 0.5, "query": f"request={hitl_request.pk}", "call": label}
