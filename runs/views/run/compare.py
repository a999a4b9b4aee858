"""Any two runs of a project, side by side."""

from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import render

from runs.conversation.comparison import line_up
from runs.conversation.messages import DisplayMessage, conversation
from runs.models import Invocation
from runs.models.access import PEOPLE
from runs.models.invocations import note_working_members
from runs.protocol.errors import Invalid
from runs.views.form_base import read_id
from runs.views.pages import PageRequest, page

PAGE_ROWS, SUGGESTIONS = 100, 8


@page(PEOPLE, model=Invocation)
def compare(request: PageRequest, run: Invocation) -> HttpResponse:
    try:
        other_id = read_id(request.GET, "with")
        other = run.project.invocations.filter(id=other_id).first() if other_id else None
        problem = "This project has no such run." if other_id and not other else ""
    except Invalid:
        other, problem = None, "Give a run's id, or the link to its page."
    if other is None:
        context = {"run": run, "problem": problem, "suggestions": _suggestions(run)}
        return render(request, "runs/compare_with.html", context, status=422 if problem else 200)
    note_working_members([run, other])
    shared, rows = line_up(conversation(run), conversation(other))
    instructions = [_instructions(each) for each in (run, other)]
    comparison = {
        "run": run,
        "sides": [run, other],
        "instructions": instructions if all(instructions) and instructions[0] != instructions[1] else [],
        "shared": shared[-PAGE_ROWS:],
        "shared_count": len(shared),
        "page": Paginator(rows, PAGE_ROWS).get_page(request.GET.get("page")),
    }
    return render(request, "runs/compare.html", comparison)


def _instructions(run: Invocation) -> DisplayMessage | None:
    call = run.model_calls.select_related("prompt").defer("context").order_by("-pk").first()
    return DisplayMessage("instructions", call.prompt.system) if call else None


def _suggestions(run: Invocation) -> list[tuple[str, Invocation]]:
    runs = Invocation.objects.filter(project_id=run.project_id).exclude(id=run.id).order_by("-created_at")
    runs = runs.only("project", "agent", "title", "state", "created_at")
    related = {
        "Its original": runs.filter(forks=run),
        "A fork of it": runs.filter(forked_from=run),
        "Same task": runs.filter(task_key=run.task_key) if run.task_key else runs.none(),
        "Same agent": runs.filter(agent=run.agent),
    }
    found: dict[Invocation, str] = {}
    for why, some in related.items():
        for each in some[:SUGGESTIONS]:
            found.setdefault(each, why)
    note_working_members(list(found))
    return [(why, each) for each, why in found.items()]
