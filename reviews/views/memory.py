"""Agents' long-term memory, and saving a reviewer's correction to it."""

from collections.abc import Callable

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import redirect, render

from runs.hosted import memory as memories
from runs.masking.readers import masked
from runs.models import HitlRequest
from runs.models.access import ANSWERERS
from runs.models.memory import Memory, search_memories
from runs.protocol.errors import Invalid
from runs.schema_forms import summarize_call
from runs.text import plain
from runs.views.confirmation import ask_first
from runs.views.pages import PageRequest, page

HERE = "/settings/memory/"
PAGE_SIZE = 50


@page(ANSWERERS)
def listing(request: PageRequest) -> HttpResponse:
    entries, words = request.caller.project.memories.order_by("-pk"), request.GET.get("q", "").strip()
    found = search_memories(entries, words, PAGE_SIZE) if words else entries
    context = {"page": Paginator(found, PAGE_SIZE).get_page(request.GET.get("page")), "words": words}
    return render(request, "memory/list.html", context)


@page(ANSWERERS, model=Memory, methods=("GET", "POST"))
def change(request: PageRequest, memory: Memory) -> HttpResponse:
    if "delete" in request.POST:
        effects = [f"{memory.agent} no longer recalls: {memory.text}"]
        ask_first(request, "Delete this memory?", effects, button="Delete the memory", back=request.path)
        memories.forget(memory, by=request.caller)
        messages.success(request, f"{memory.agent} has forgotten it.")
        return redirect(HERE)
    return _edit(
        request,
        memory.agent,
        memory.text,
        lambda text: memories.edit_memory(memory, text, by=request.caller),
        memory,
    )


@page(ANSWERERS, model=HitlRequest, methods=("GET", "POST"))
def lesson(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    return _edit(
        request,
        hitl_request.agent,
        _draft(hitl_request),
        lambda text: memories.save_lesson(hitl_request, text, by=request.caller),
    )


def _edit(
    request: PageRequest, agent: str, text: str, save: Callable[[str], object], memory: Memory | None = None
) -> HttpResponse:
    error, text = None, request.POST.get("text", text).replace("\r\n", "\n")
    if request.method == "POST":
        try:
            save(text)
            messages.success(request, f"{agent} will recall this when it is relevant.")
            return redirect(HERE)
        except Invalid as refused:
            error = refused
    context = {"agent": agent, "text": text, "memory": memory, "error": error}
    return render(request, "memory/edit.html", context, status=422 if error else 200)


@masked()  # Agents will recall it.
def _draft(hitl_request: HitlRequest) -> str:
    """A first wording, which the reviewer makes general."""
    original, edited = (
        summarize_call(hitl_request.tool_name, each)
        for each in (hitl_request.original_arguments, hitl_request.arguments)
    )
    subject = (
        original
        if hitl_request.arguments is not None
        else plain(hitl_request.data.get("message") or hitl_request.data.get("action"))
    )
    said = " ".join(filter(None, [plain(hitl_request.value), hitl_request.reason]))
    text = (
        f"A reviewer changed {original} to {edited}. {said}"
        if hitl_request.edited
        else f"On {subject}, a reviewer said: {said}"
    )
    return text.strip()
