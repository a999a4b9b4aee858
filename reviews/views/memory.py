"""Agents' long-term memory, and saving a reviewer's correction to it."""

from collections.abc import Callable
from functools import partial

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
from runs.views.form_base import Form, RawText, cleaned
from runs.views.pages import PageRequest, page

PAGE_SIZE = 50


class MemoryForm(Form):
    text = RawText()


@page(ANSWERERS)
def listing(request: PageRequest) -> HttpResponse:
    entries, search_text = request.caller.project.memories.order_by("-pk"), request.GET.get("q", "").strip()
    found = search_memories(entries, search_text, PAGE_SIZE) if search_text else entries
    shown = Paginator(found, PAGE_SIZE).get_page(request.GET.get("page"))
    return render(request, "memory/list.html", {"page": shown, "search_text": search_text})


@page(ANSWERERS, model=Memory, methods=("GET", "POST"))
def change(request: PageRequest, memory: Memory) -> HttpResponse:
    if "delete" in request.POST:
        effects = [f"{memory.agent} no longer recalls: {memory.text}"]
        ask_first(request, "Delete this memory?", effects, button="Delete the memory", back=request.path)
        memories.forget(memory, by=request.caller)
        messages.success(request, f"{memory.agent} has forgotten it.")
        return redirect("memory")
    save = partial(memories.edit_memory, memory, by=request.caller)
    return _edit(request, memory.agent, memory.text, save, memory)


@page(ANSWERERS, model=HitlRequest, methods=("GET", "POST"))
def lesson(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    save = partial(memories.save_lesson, hitl_request, by=request.caller)
    return _edit(request, hitl_request.agent, _draft(hitl_request), save)


def _edit(
    request: PageRequest, agent: str, text: str, save: Callable[[str], object], memory: Memory | None = None
) -> HttpResponse:
    error, text = None, cleaned(MemoryForm(request.POST or {"text": text}))["text"]
    if request.method == "POST":
        try:
            save(text)
            messages.success(request, f"{agent} will recall this when it is relevant.")
            return redirect("memory")
        except Invalid as refused:
            error = refused
    context = {"agent": agent, "text": text, "memory": memory, "error": error}
    return render(request, "memory/edit.html", context, status=422 if error else 200)


@masked()  # Agents will recall it.
def _draft(hitl_request: HitlRequest) -> str:
    """A draft of the lesson, for the reviewer to generalize."""
    subject = summarize_call(hitl_request.tool_name, hitl_request.original_arguments)
    comment = " ".join(filter(None, [plain(hitl_request.value), hitl_request.reason]))
    if hitl_request.edited:
        edited = summarize_call(hitl_request.tool_name, hitl_request.arguments)
        return f"A reviewer changed {subject} to {edited}. {comment}".strip()
    if hitl_request.arguments is None:
        subject = plain(hitl_request.data.get("message") or hitl_request.data.get("action"))
    return f"On {subject}, a reviewer said: {comment}".strip()
