"""The records behind a run's page: model calls, events, details, and a Markdown copy."""

import re
from collections.abc import Iterator
from itertools import islice

from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import render

from runs.conversation.messages import conversation, display_message, display_messages
from runs.conversation.values import clip, value_text
from runs.models import Event, Invocation, ModelCall, Status
from runs.models.access import PEOPLE
from runs.models.blocks import events_with_data
from runs.protocol import strict_json
from runs.protocol.errors import NotFound
from runs.run_page.calls import describe_request
from runs.run_page.window import Window
from runs.text import pretty
from runs.views.form_base import read_number
from runs.views.pages import PageRequest, page

PAGE_ROWS = 200
DETAIL_CHARACTERS = 500_000


@page(PEOPLE, model=Invocation)
def steps(request: PageRequest, run: Invocation) -> HttpResponse:
    window = Window(run)
    window.read_runs()
    calls = ModelCall.objects.filter(invocation_id__in=window.runs).select_related("reply").defer("context")
    shown = Paginator(calls.order_by("started_at", "pk"), PAGE_ROWS).get_page(request.GET.get("page"))
    replies = display_messages([call.reply or {} for call in shown])
    rows = [
        {
            "call": call,
            "agent": window.runs[call.invocation_id].agent,
            "took": call.ended_at and call.ended_at - call.started_at,
            "reply": message,
        }
        for call, message in zip(shown, replies, strict=True)
    ]
    context = {"run": run, "page": shown, "rows": rows, "is_team": len(window.runs) > 1}
    if not rows:
        messages = Paginator(run.messages.order_by("index"), PAGE_ROWS).get_page(request.GET.get("page"))
        context |= {"page": messages, "run_messages": display_messages(list(messages))}
    return render(request, "runs/steps.html", context)


@page(PEOPLE, model=Invocation)
def step(request: PageRequest, run: Invocation, call_id: int) -> HttpResponse:
    call = run.model_calls.select_related("prompt", "reply").filter(pk=call_id).first()
    if call is None:
        raise NotFound("This run has no such model call.")
    given, reply = call.messages_given(), call.reply.body if call.reply else {}
    if "json" in request.GET:
        body = {"model": call.model, "messages": given, "tools": call.prompt.tools}
        return HttpResponse(strict_json.dumps(body), "application/json")
    # The newest messages are the likeliest reason for the reply, so the last page comes first.
    pages = Paginator(given, PAGE_ROWS, orphans=PAGE_ROWS // 2)
    shown = pages.get_page(request.GET.get("page", pages.num_pages))
    others = run.model_calls.values_list("pk", flat=True)
    context = {
        "run": run,
        "call": call,
        "page": shown,
        "given": [display_message(body) for body in shown],
        "reply": reply and display_message(reply),
        "previous": others.filter(pk__lt=call.pk).order_by("-pk").first(),
        "next": others.filter(pk__gt=call.pk).order_by("pk").first(),
    }
    return render(request, "runs/step.html", context)


@page(PEOPLE, model=Invocation)
def events(request: PageRequest, run: Invocation) -> HttpResponse:
    later = run.events.filter(seq__gt=read_number(request.GET, "after") or 0).order_by("seq")
    if block_id := request.GET.get("block", ""):
        later = later.filter(block_id=block_id)
    rows = [_event_row(run, event) for event in _with_data(later[: PAGE_ROWS + 1].iterator(20))]
    context = {"run": run, "rows": rows[:PAGE_ROWS], "has_more": len(rows) > PAGE_ROWS, "block_id": block_id}
    return render(request, "runs/events.html", context)


def _with_data(events: Iterator[Event]) -> Iterator[Event]:
    while batch := list(islice(events, 20)):  # Few at a time, since each may be large.
        yield from events_with_data(batch)


def _event_row(run: Invocation, event: Event) -> dict[str, object]:
    shown = {"after": event.at - run.created_at, "data": clip(event.data, 1000)}
    return {"seq": event.seq, "block_id": event.block_id, "op": event.op, **shown}


@page(PEOPLE, model=Invocation)
def details(request: PageRequest, run: Invocation) -> HttpResponse:
    values = {name: getattr(run, name) for name in ("input", "output", "error", "vars", "metadata")}
    texts = {name: text if isinstance(text, str) else pretty(text) for name, text in values.items() if text}
    context = {"run": run, "texts": [(name, clip(text, DETAIL_CHARACTERS)) for name, text in texts.items()]}
    return render(request, "runs/details.html", context)


@page(PEOPLE, model=Invocation)
def markdown(request: PageRequest, run: Invocation) -> HttpResponse:
    """The run as Markdown, to paste into a ticket."""
    text = strict_json.storable("\n\n".join(_paragraphs(run)))
    return HttpResponse(f"{text}\n", "text/plain; charset=utf-8")


def _paragraphs(run: Invocation) -> Iterator[str]:
    yield f"# {run.agent} ({run.state})"
    yield f"Run {run.id}, started {run.created_at:%Y-%m-%d %H:%M} UTC"
    messages = conversation(run)
    if run.input and not any(each.text == run.input for each in messages):
        yield from ("## User", value_text(run.input))
    for each in messages:
        yield f"## {each.role.capitalize()}"
        if each.text:
            yield each.text if each.role in ("user", "assistant") else _fenced(each.text)
        yield from (_fenced(f"{name}({arguments})") for name, arguments in each.calls)
    if requests := list(run.requests.order_by("created_at")):
        yield "## Decisions"
    for hitl_request in requests:
        described = describe_request(hitl_request, None)
        by = f" by {hitl_request.decided_by}" if hitl_request.status == Status.ANSWERED else ""
        comments = "".join(f": {text}" for text in (described["reply"], hitl_request.reason) if text)
        subject = hitl_request.tool_name or described["question"] or hitl_request.hitl_type
        yield f"- {subject} — {described['outcome']}{by}{comments}"
    if run.error:
        yield from ("## Error", _fenced(value_text(run.error)))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
