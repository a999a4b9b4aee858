"""A run's page, live or replayed."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from runs.conversation.messages import block_url
from runs.models import Invocation, State
from runs.models.access import PEOPLE
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.run_page import finding
from runs.run_page.frames import encode_cursor
from runs.run_page.page import Page
from runs.run_page.parts import fill_slots
from runs.run_page.replay import Replay
from runs.run_page.window import Window, last_window, top_level_runs
from runs.views.form_base import read_id, read_number
from runs.views.pages import PageRequest, page, socket_url


@page(PEOPLE, model=Invocation)
def run_page(request: PageRequest, run: Invocation) -> HttpResponse:
    window = Window(run)
    window.read_runs()
    focus = _open_window(request, window, window.read_order())
    cursor = ",".join(f"{id}.{seq}.{version}" for id, (seq, version) in encode_cursor(window.cursor).items())
    earlier = top_level_runs(run).filter(created_at__lt=run.created_at)
    previous_id = not run.parent_id and earlier.values_list("id", flat=True).last()
    follows = not (focus or run.has_ended or "from" in request.GET)
    context = {"previous_id": previous_id, "cursor": cursor, "focus": focus, "follows": follows}
    context["socket_url"] = socket_url("run_socket", run.id)
    return render(request, "runs/run.html", _context(run, window) | context)


def _context(run: Invocation, window: Window) -> Json:
    return {"run": run, "window": window, "slots": fill_slots(Page(window).parts())}


def _open_window(request: PageRequest, window: Window, order: list[int]) -> str:
    """Read the window that the address asks for. Returns the id of the element to scroll to, if any."""
    if block_id := request.GET.get("block"):
        run_id = read_id(request.GET, "of") or window.run.id
        focus = finding.open_at_block(window, order, (run_id, block_id))
        if not focus:
            messages.error(request, "This run has no such block. Here is its start.")
        return focus
    request_id = read_id(request.GET, "request")
    if request_id and (hitl_request := window.all_requests().filter(id=request_id).first()):
        return finding.open_at_request(window, order, hitl_request)
    start, newest = read_number(request.GET, "from"), last_window(len(order))
    if "ending" in request.GET:
        start = newest
    elif start is None:
        start = 0 if window.run.has_ended else newest
    window.read_blocks(order, start if start < len(order) else newest)
    return "run-ending" if "ending" in request.GET else ""


@page(PEOPLE, model=Invocation)
def jump(request: PageRequest, run: Invocation) -> HttpResponse:
    """Redirect to the next error or decision from the position `from`, or else to the first one."""
    wanted = request.GET.get("to")
    if wanted not in ("error", "decision"):
        raise Invalid("must be error or decision", field="to")
    window = Window(run)
    window.read_runs()
    order = window.read_order()
    later = order[read_number(request.GET, "from") or 0 :]
    if wanted == "error":
        key = finding.next_error(window, later)
        if not key and run.state == State.FAILED:
            return redirect(f"{run.get_absolute_url()}?ending")
        if key := key or finding.next_error(window, order):
            return redirect(block_url(*key, run.id))
        if call := finding.last_failed_call(window.runs):
            return redirect(call)
    elif found := finding.next_request(window, later):
        return redirect(f"{run.get_absolute_url()}?request={found}")
    messages.success(request, f"This run has no {wanted}s.")
    return redirect(run)


@page(PEOPLE, model=Invocation)
def replay(request: PageRequest, run: Invocation) -> HttpResponse:
    window = Replay(run, read_number(request.GET, "at") or 0, read_number(request.GET, "from"))
    context = _context(run, window) | {"elapsed": window.moment - run.created_at}
    return render(request, "runs/replay.html", context)
