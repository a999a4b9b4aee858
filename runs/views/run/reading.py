"""A run's page, live or replayed."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from runs.conversation.links import block_url
from runs.models import HitlRequest, Invocation, State
from runs.models.access import PEOPLE
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.run_page import finding
from runs.run_page.frames import show_cursor
from runs.run_page.page import Page
from runs.run_page.parts import fill_slots
from runs.run_page.replay import Replay
from runs.run_page.window import Window, last_window
from runs.views.pages import PageRequest, page
from runs.views.run.query import an_id, whole_number


@page(PEOPLE, model=Invocation)
def run_page(request: PageRequest, run: Invocation) -> HttpResponse:
    scene = Window(run)
    scene.read_runs()
    focus = _open_window(request, scene, scene.read_order())
    cursor = ",".join(f"{id}.{seq}.{version}" for id, (seq, version) in show_cursor(scene.cursor).items())
    context: Json = {"run": run, "scene": scene, "slots": fill_slots(Page(scene).parts())}
    earlier = run.session.invocations.filter(parent=None, created_at__lt=run.created_at).order_by(
        "-created_at"
    )
    context["previous_id"] = not run.parent_id and earlier.values_list("id", flat=True).first()
    follows = not (focus or run.has_ended or "from" in request.GET)
    return render(request, "runs/run.html", context | {"cursor": cursor, "focus": focus, "follows": follows})


def _open_window(request: PageRequest, scene: Window, order: list[int]) -> str:
    """Read the window that the address asks for, and name the element that it points at."""
    if block_id := request.GET.get("block"):
        run_id = an_id(request.GET, "of") or scene.run.id
        focus = finding.open_at_block(scene, order, (run_id, block_id))
        if not focus:
            messages.error(request, "This run has no such block. Here is its start.")
        return focus
    asked = HitlRequest.objects.filter(invocation_id__in=scene.runs)
    if (request_id := an_id(request.GET, "request")) and (found := asked.filter(id=request_id).first()):
        return finding.open_at_request(scene, order, found)
    start = whole_number(request.GET, "from")
    newest = last_window(len(order))
    if "ending" in request.GET:
        scene.start = newest
        scene.read_window(order)
        return "run-ending"
    if start is None:
        start = 0 if scene.run.has_ended else newest
    scene.start = start if start < len(order) else newest
    scene.read_window(order)
    return ""


@page(PEOPLE, model=Invocation)
def jump(request: PageRequest, run: Invocation) -> HttpResponse:
    """To the first error or decision from a position on, or else from the start."""
    wanted = request.GET.get("to")
    if wanted not in ("error", "decision"):
        raise Invalid("must be error or decision", field="to")
    scene = Window(run)
    scene.read_runs()
    order = scene.read_order()
    later = order[whole_number(request.GET, "from") or 0 :]
    if wanted == "error":
        key = finding.next_error(scene, later)
        if not key and run.state == State.FAILED:
            return redirect(f"{run.get_absolute_url()}?ending")
        if key := key or finding.next_error(scene, order):
            return redirect(block_url(*key, run.id))
        if call := finding.last_failed_call(scene.runs):
            return redirect(call)
    else:
        first = HitlRequest.objects.filter(invocation_id__in=scene.runs).order_by("created_at")
        if request_id := finding.next_request(scene, later) or first.values_list("id", flat=True).first():
            return redirect(f"{run.get_absolute_url()}?request={request_id}")
    messages.success(request, f"This run has no {wanted}s.")
    return redirect(run)


@page(PEOPLE, model=Invocation)
def replay(request: PageRequest, run: Invocation) -> HttpResponse:
    scene = Replay(run, whole_number(request.GET, "at") or 0, whole_number(request.GET, "from"))
    context = {"run": run, "scene": scene, "slots": fill_slots(Page(scene).parts())}
    return render(request, "runs/replay.html", context | {"elapsed": scene.moment - run.created_at})
