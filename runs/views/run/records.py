"""What lies behind a run's page: its model calls, its events, and its text."""

from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import render

from runs.conversation.messages import said_in, said_of
from runs.conversation.values import clip
from runs.models import Invocation, ModelCall
from runs.models.access import PEOPLE
from runs.protocol import strict_json
from runs.protocol.errors import NotFound
from runs.run_page.markdown import as_markdown
from runs.run_page.window import Window
from runs.text import pretty
from runs.views.pages import PageRequest, page
from runs.views.run.query import whole_number

PAGE_ROWS = 200
DETAIL_CHARACTERS = 500_000


@page(PEOPLE, model=Invocation)
def steps(request: PageRequest, run: Invocation) -> HttpResponse:
    scene = Window(run)
    scene.read_runs()
    calls = ModelCall.objects.filter(invocation_id__in=scene.runs).select_related("reply").defer("context")
    shown = Paginator(calls.order_by("started_at", "pk"), PAGE_ROWS).get_page(request.GET.get("page"))
    replies = said_of([call.reply or {} for call in shown])
    rows = [
        {
            "call": call,
            "agent": scene.runs[call.invocation_id].agent,
            "took": call.ended_at and call.ended_at - call.started_at,
            "said": said,
        }
        for call, said in zip(shown, replies, strict=True)
    ]
    context = {"run": run, "page": shown, "rows": rows, "is_team": len(scene.runs) > 1}
    if not rows:
        messages = Paginator(run.messages.order_by("index"), PAGE_ROWS).get_page(request.GET.get("page"))
        context |= {"page": messages, "said": said_of(list(messages))}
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
        "said": [said_in(body) for body in shown],
        "reply": reply and said_in(reply),
        "previous": others.filter(pk__lt=call.pk).order_by("-pk").first(),
        "next": others.filter(pk__gt=call.pk).order_by("pk").first(),
    }
    return render(request, "runs/step.html", context)


@page(PEOPLE, model=Invocation)
def events(request: PageRequest, run: Invocation) -> HttpResponse:
    later = run.events.filter(seq__gt=whole_number(request.GET, "after") or 0).order_by("seq")
    if block_id := request.GET.get("block", ""):
        later = later.filter(block_id=block_id)
    rows = [
        {
            "seq": event.seq,
            "block_id": event.block_id,
            "op": event.op,
            "after": event.at - run.created_at,
            "data": clip(event.data, 1000),
        }
        for event in later[: PAGE_ROWS + 1].iterator(20)
    ]
    context = {"run": run, "rows": rows[:PAGE_ROWS], "has_more": len(rows) > PAGE_ROWS, "block_id": block_id}
    return render(request, "runs/events.html", context)


@page(PEOPLE, model=Invocation)
def details(request: PageRequest, run: Invocation) -> HttpResponse:
    values = {name: getattr(run, name) for name in ("input", "output", "error", "vars", "metadata")}
    texts = {
        name: value if isinstance(value, str) else pretty(value) for name, value in values.items() if value
    }
    context = {"run": run, "texts": [(name, clip(text, DETAIL_CHARACTERS)) for name, text in texts.items()]}
    return render(request, "runs/details.html", context)


@page(PEOPLE, model=Invocation)
def markdown(request: PageRequest, run: Invocation) -> HttpResponse:
    return HttpResponse(as_markdown(run), "text/plain; charset=utf-8")
