"""What a run changed in its workspace, in all or in one step, and reverting it."""

from django.contrib import messages
from django.db.models import Q, QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from runs.conversation.messages import block_url
from runs.hosted.workspace import reverts
from runs.models import Invocation
from runs.models.access import ANSWERERS, PEOPLE
from runs.models.workspaces import WorkspaceSnapshot
from runs.protocol.errors import NotFound
from runs.protocol.strict_json import Json
from runs.run_page.changes import mask_for, show_files
from runs.schema_forms import summarize_call
from runs.views.confirmation import ask_first
from runs.views.form_base import read_number
from runs.views.pages import PageRequest, page
from runs.workspace import history
from runs.workspace.changes import describe, listed
from runs.workspace.history import EDITS, OF_THE_COPY, Kind
from runs.workspace.store import changes_of


def _snapshots(run: Invocation, kinds: tuple[str, ...]) -> QuerySet[WorkspaceSnapshot]:
    """Those of the run's session, up to the end of the run's tree."""
    so_far = Q(invocation__created_at__lte=run.created_at) | Q(invocation__root=run.tree_id)
    return history.snapshots_of(run, kinds).filter(so_far)


@page(PEOPLE, model=Invocation)
def changes_page(request: PageRequest, run: Invocation) -> HttpResponse:
    """`?snapshot=` names a step. If it names the copy itself, or is missing, the page shows all changes."""
    snapshots, number = _snapshots(run, OF_THE_COPY), read_number(request.GET, "snapshot")
    chosen = (snapshots if number is None else snapshots.filter(number=number)).first()
    if chosen is None:
        raise NotFound(
            "This run has no such snapshot." if number is not None else "This run has no workspace."
        )
    edits = _snapshots(run, EDITS).filter(folder=chosen.folder)
    is_whole = chosen.kind == Kind.COPY
    changes = history.net_changes(edits) if is_whole else changes_of(chosen)
    start, count = read_number(request.GET, "from") or 0, len(listed(changes))
    files = show_files(run, changes, start)
    context = {
        "run": run,
        "chosen": chosen,
        "is_whole": is_whole,
        "title": "" if is_whole else reverts.title_of(chosen, run),
        "files": files,
        "count": count,
        "start": start,
        "stop": start + len(files),
        "may_revert": request.caller.may_answer and reverts.unfinished_run(run),
    }
    if request.htmx:
        return render(request, "runs/changes_fold.html", context)
    context["copies"] = snapshots.filter(kind=Kind.COPY)
    context["steps"] = [_row(each, run) for each in edits.select_related("call", "invocation")]
    return render(request, "runs/changes.html", context)


def _row(snapshot: WorkspaceSnapshot, run: Invocation) -> Json:
    row = {"snapshot": snapshot, "title": reverts.title_of(snapshot, run)}
    if call := snapshot.call:
        row["call"] = summarize_call(call.name, call.arguments, width=60)
        row["url"] = block_url(call.invocation_id, call.block_id)
    return row


@page(ANSWERERS, model=Invocation, methods=("POST",))
def revert(request: PageRequest, run: Invocation) -> HttpResponse:
    target = _snapshots(run, EDITS).filter(number=read_number(request.POST, "snapshot") or 0).first()
    if target is None:
        raise NotFound("This run has no such snapshot.")
    plan = reverts.plan_revert(run, target)
    title, url = reverts.title_of(target, run), reverse("run_changes", args=[plan.run.id])
    withdrawn = ", ".join(each.tool_name for each in plan.withdrawn)
    later = ", ".join(reverts.title_of(each, run) for each in plan.later[:10])
    if len(plan.later) > 10:
        later += f" and {len(plan.later) - 10:,} more"
    effects = [
        later and f"This also undoes what came after it: {later}.",
        f"In the agent's copy: {mask_for(run)(describe(plan.changes))}.",
        withdrawn and f"The request for {withdrawn} is cancelled, and the run is paused until you resume it.",
        "The agent is told. The real folder does not change, and you can undo this.",
    ]
    ask_first(request, f"Revert the files to before {title}?", effects, button="Revert the files", back=url)
    done = reverts.revert(plan, by=request.caller)
    messages.success(request, f"The files are back to how they were before {title}.")
    return redirect(f"{url}?snapshot={done.number}")
