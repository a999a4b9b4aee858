"""The settings page for groups of reviewers and queues."""

from django.contrib import messages
from django.db.models import Count
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from reviews.actions import groups
from reviews.actions.quorum import answerers
from reviews.actions.staffing import Staff, find_gaps, new_gaps
from reviews.forms.queues import GroupMembersForm, NewGroupForm, QueueForm
from reviews.models.groups import Group, Queue
from reviews.reports.history import known_names
from runs.models import Status
from runs.models.access import ADMINS
from runs.protocol.errors import Invalid
from runs.views.confirmation import ask_first
from runs.views.form_base import cleaned
from runs.views.pages import PageRequest, page


@page(ADMINS, methods=("GET", "POST"))
def groups_and_queues(request: PageRequest) -> HttpResponse:
    project = request.caller.project
    form = NewGroupForm(project, request.POST or None)
    if form.is_valid():
        name = form.cleaned_data["name"]
        try:
            groups.set_group(name, form.usernames, by=request.caller, must_be_new=True)
            messages.success(request, f"The group “{name}” is ready for queues and rules.")
            return redirect("queues")
        except Invalid as refused:
            form.refuse(refused)
    pending = project.requests.filter(status=Status.PENDING)
    waiting = dict(pending.values_list("assignment__queue").annotate(count=Count("*")))
    queues = project.queues.select_related("group", "escalate_to")
    context = {
        "groups": project.groups.prefetch_related("members"),
        "people": answerers(project.pk),
        "queues": [(each, waiting.get(each.pk, 0)) for each in queues],
        "gaps": find_gaps(project, Staff.of(project.pk)),
        "form": form,
    }
    return render(request, "groups/queues.html", context, status=422 if form.errors else 200)


@page(ADMINS, model=Group, methods=("POST",))
def change_group(request: PageRequest, group: Group) -> HttpResponse:
    if "delete" in request.POST:
        groups.check_unused(group)
        is_assigned = group.assignments.filter(request__status=Status.PENDING).exists()
        effects = [
            "Its members stay in the project.",
            "The waiting requests that are assigned to it become anyone’s." if is_assigned else "",
        ]
        _ask_first(request, f"Delete the group “{group}”?", effects, button="Delete the group")
        groups.delete_group(group, by=request.caller)
        messages.success(request, f"The group “{group}” is deleted.")
    else:
        _set_members(request, group)
    return redirect("queues")


def _set_members(request: PageRequest, group: Group) -> None:
    form = GroupMembersForm(group.project, request.POST)
    members, staff = cleaned(form)["members"], Staff.of(group.project_id)
    if gaps := new_gaps(group.project, staff, staff.with_group(group.name, members)):
        _ask_first(request, f"Leave “{group}” short of reviewers?", gaps, button="Save anyway")
    groups.set_group(group.name, form.usernames, by=request.caller)
    messages.success(request, f"The members of “{group}” are saved.")


@page(ADMINS, methods=("GET", "POST"))
def new_queue(request: PageRequest) -> HttpResponse:
    return _edit_queue(request, Queue())


@page(ADMINS, model=Queue, methods=("GET", "POST"))
def change_queue(request: PageRequest, queue: Queue) -> HttpResponse:
    if "delete" in request.POST:
        effects = [
            "New requests go to the next queue that they fit, or to anyone.",
            "Its waiting requests stay in the inbox, and keep their group, reminder, escalation and expiry.",
        ]
        _ask_first(request, f"Delete the queue “{queue}”?", effects, button="Delete the queue")
        groups.delete_queue(queue, by=request.caller)
        messages.success(request, f"The queue “{queue}” is deleted. Its requests still wait in the inbox.")
    elif "up" in request.POST:
        groups.move_queue_up(queue, by=request.caller)
    else:
        return _edit_queue(request, queue)
    return redirect("queues")


def _edit_queue(request: PageRequest, queue: Queue) -> HttpResponse:
    project, initial = request.caller.project, {name: getattr(queue, name) for name in QueueForm.base_fields}
    form = QueueForm(project, request.POST or None, initial=initial)
    if form.is_valid():
        try:
            groups.save_queue(Queue(pk=queue.pk, **form.cleaned_data), by=request.caller)
            messages.success(request, "The queue is saved. It takes requests that open from now on.")
            return redirect("queues")
        except Invalid as refused:
            form.refuse(refused)
    context = {"form": form, "queue": queue} | known_names(project)
    return render(request, "groups/queue.html", context, status=422 if form.errors else 200)


def _ask_first(request: PageRequest, question: str, effects: list[str], *, button: str) -> None:
    ask_first(request, question, effects, button=button, back=reverse("queues"))
