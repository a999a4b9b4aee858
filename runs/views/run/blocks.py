"""One block in full: its fold, a page for longer text, its image, and a call's traceback and sign-in link."""

import base64
from itertools import pairwise
from typing import Any

from django.http import HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.urls import is_valid_path

from runs.conversation.values import content_of, first_filled, image_of, value_text
from runs.models import Block, Driver, Invocation, Status
from runs.models.access import ADMINS, ANSWERERS, PEOPLE
from runs.models.blocks import with_data
from runs.models.calls import Callback, ToolCall
from runs.protocol import strict_json
from runs.protocol.errors import Conflict, NotFound
from runs.protocol.strict_json import Json
from runs.run_page.calls import arguments_to_show
from runs.run_page.replay import rewind
from runs.run_page.window import blocks_of_messages
from runs.schema_forms import show_arguments
from runs.text import pretty
from runs.views.form_base import read_number
from runs.views.pages import PageRequest, page

FOLD_CHARACTERS, PAGE_CHARACTERS, ARGUMENT_CHARACTERS = 20_000, 100_000, 200_000


def find_block(request: PageRequest, run: Invocation, name: str = "block") -> Block:
    """The block that the query parameter `name` identifies. With `?seq=`, its version at that event."""
    block_id, seq = request.GET.get(name, ""), read_number(request.GET, "seq")
    stored = run.blocks.filter(block_id=block_id)
    found = with_data(stored) if seq is None else rewind(stored, {run.id: seq})
    found = found or [block for block in blocks_of_messages(run) if block.block_id == block_id]
    if not found:
        raise NotFound("This run has no such block.")
    return found[0]


def _main_text(block: Block) -> str:
    value: Any = first_filled(block.data, "content", "delta")
    if block.kind == "tool_use":
        value = first_filled(block.data, "result", "output")
    text = value_text(value)
    return pretty(value) if isinstance(value, dict | list) and text == strict_json.dumps(value) else text


def _call(request: PageRequest, run: Invocation, block: Block) -> Json:
    call_id = value_text(block.data.get("call_id")) or block.block_id
    related = run.requests.filter(block_id=block.block_id) | run.requests.filter(tool_call_id=call_id)
    requests = [] if "seq" in request.GET else list(related.order_by("created_at"))
    arguments, before = arguments_to_show(block.data, requests)
    error = value_text(block.data.get("error"))
    context = {"is_call": True, "purpose": block.data.get("purpose"), "error": error}
    if len(strict_json.dumps([arguments, before])) > ARGUMENT_CHARACTERS:
        return context | {"has_long_arguments": True}
    edit = {} if before is None else {"original": before}
    return context | {"arguments": arguments not in (None, {}) and show_arguments(arguments, None, **edit)}


@page(PEOPLE, model=Invocation)
def fold(request: PageRequest, run: Invocation) -> HttpResponse:
    shown = block = find_block(request, run)
    context = _call(request, run, block) if block.kind == "tool_use" else {}
    if "result" in request.GET:
        shown = find_block(request, run, "result")
    text = _main_text(shown)
    context |= {
        "run": run,
        "call": block,
        "shown": shown,
        "text": text[:FOLD_CHARACTERS],
        "size": len(text),
        "is_cut": len(text) > FOLD_CHARACTERS,
        # Only a hosted run is trusted with this link: another agent could put any address here.
        "traceback": run.driver == Driver.HOSTED and request.caller.is_admin and _traceback_url(shown),
    }
    return render(request, "runs/fold.html", context)


def _traceback_url(block: Block) -> str:
    url = value_text(block.data.get("traceback_url"))
    match = is_valid_path(url)
    return url if match and match.url_name == "call_traceback" else ""


@page(PEOPLE, model=Invocation)
def block_page(request: PageRequest, run: Invocation) -> HttpResponse:
    block = find_block(request, run)
    has_text = bool(content_of(block.data))
    is_raw = "raw" in request.GET or not has_text
    text = pretty(block.data) if is_raw else _main_text(block)
    if "download" in request.GET:
        disposition = f'attachment; filename="block.{"json" if is_raw else "txt"}"'
        body = strict_json.dumps(block.data) if is_raw else strict_json.storable(text)
        return HttpResponse(body, "text/plain; charset=utf-8", headers={"Content-Disposition": disposition})
    offset, needle = read_number(request.GET, "offset") or 0, request.GET.get("find", "")
    found = text.find(needle, offset) if needle else -1
    offset = min(max(0, found - 300) if found >= 0 else offset, max(0, len(text) - 1))
    stop = min(len(text), offset + PAGE_CHARACTERS)
    cuts = [offset, found, found + len(needle), stop] if found >= 0 else [offset, stop]
    query = request.GET.copy()
    for name in ("offset", "find", "raw"):
        query.pop(name, None)
    context = {
        "run": run,
        "shown": block,
        "has_text": has_text,
        "is_raw": is_raw,
        "url": f"?{query.urlencode()}",
        "pieces": [text[start:end] for start, end in pairwise(cuts)],
        "needle": needle,
        "found": found,
        "size": len(text),
        "offset": offset,
        "stop": stop,
        "previous": max(0, offset - PAGE_CHARACTERS),
    }
    return render(request, "runs/block.html", context)


@page(PEOPLE, model=Invocation)
def image(request: PageRequest, run: Invocation) -> HttpResponse:
    """An image has its own address, so that frames stay small."""
    address = image_of(first_filled(find_block(request, run).data, "image", "url", "content"))
    kind, _, encoded = address.removeprefix("data:").partition(";base64,")
    try:
        body = base64.b64decode(encoded)
    except ValueError:
        body = b""
    if not body:
        raise NotFound("This block holds no image.")
    # An SVG may hold script, which must not run if it is opened by itself.
    return HttpResponse(body, kind, headers={"Content-Security-Policy": "sandbox; default-src 'none'"})


@page(ADMINS, model=ToolCall)
def traceback(request: PageRequest, call: ToolCall) -> HttpResponse:
    if not call.traceback:
        raise NotFound("This call raised no exception.")
    template = "calls/_traceback.html" if request.htmx else "calls/traceback.html"
    return render(request, template, {"call": call})


@page(ANSWERERS, model=ToolCall)
def authorize(request: PageRequest, call: ToolCall) -> HttpResponse:
    waiting = Callback.objects.filter(request__checkpoint__call=call, request__status=Status.PENDING)
    if callback := waiting.exclude(auth_url="").first():
        return HttpResponseRedirect(callback.auth_url)
    raise Conflict("The tool is no longer waiting for this sign-in.")
