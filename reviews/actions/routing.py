"""Assigning requests to groups and people, with reminders and escalation."""

from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from reviews import hooks
from reviews.actions.quorum import answerers
from reviews.actions.staffing import Staff
from reviews.models.groups import Assignment, Group, Queue
from runs.actions.due_rows import for_each_due
from runs.actions.locks import lock_request, save_request
from runs.actions.requests import audit_request, describe_resolution
from runs.actions.rules import lineage
from runs.models import Caller, HitlRequest
from runs.models.access import ANSWERERS
from runs.protocol.errors import Conflict, Invalid, NotFound
from runs.worker.sweep import BATCH


def route(hitl_request: HitlRequest) -> None:
    """Assign a new request by the first queue that it fits. The caller holds the run's lock."""
    agents = [run.agent for run in lineage(hitl_request.invocation)]
    queues = Queue.objects.filter(project_id=hitl_request.project_id)
    if queue := next((each for each in queues if each.fits(hitl_request, agents)), None):
        Assignment.objects.create(
            request=hitl_request,
            queue=queue,
            group_id=queue.group_id,
            remind_at=_after(hitl_request, queue.remind_after),
            escalate_at=_after(hitl_request, queue.escalate_after),
            escalate_to_id=queue.escalate_to_id,
        )
        if queue.expire_after:
            hitl_request.shorten_deadline(queue.expire_after, since=hitl_request.created_at)
            hitl_request.save(update_fields=["expires_at"])
    route_to_approvers(hitl_request)


def route_to_approvers(hitl_request: HitlRequest) -> None:
    """If only a group may approve the request, assign it to that group. Hold the run's lock."""
    named = Group.objects.filter(project_id=hitl_request.project_id, name__in=hitl_request.approver_groups)
    if hitl_request.approver_groups and (group := named.first()):
        _assign(hitl_request, group, None)


def assigned_to(user: User, via: str = "assignment__") -> Q:
    """A filter on requests: those given to this person, or to a group of theirs.

    With an empty `via`, it is a filter on assignments.
    """
    to_a_group = Q(**{f"{via}user": None, f"{via}group__in": Group.objects.filter(members=user)})
    return Q(**{f"{via}user": user}) | to_a_group


@transaction.atomic
def reassign(
    hitl_request: HitlRequest, *, by: Caller, group: Group | None = None, user: User | None = None
) -> HitlRequest:
    """Assign a pending request to a group, a person or, with neither, anyone. Takes the run's lock."""
    by.require(ANSWERERS, "reassign a request")
    if hitl_request.project_id != by.project.pk:
        raise NotFound("There is no such request.")
    if group and group.project_id != by.project.pk:
        raise Invalid("there is no such group in this project", field="group")
    if user and not answerers(by.project.pk).filter(pk=user.pk).exists():
        raise Invalid(f"{user.username} cannot answer requests in this project", field="user")
    hitl_request = lock_request(hitl_request)
    if not hitl_request.is_pending:
        raise Conflict(describe_resolution(hitl_request), code=f"already_{hitl_request.status}")
    before = str(getattr(hitl_request, "assignment", "anyone"))
    after = str(_assign(hitl_request, group, user))
    audit_request("request.reassigned", hitl_request, by, was=before, to=after)
    save_request(hitl_request)
    return hitl_request


def remind_and_escalate() -> None:
    now = timezone.now()
    due = Assignment.objects.filter(Q(remind_at__lte=now) | Q(escalate_at__lte=now))

    @transaction.atomic
    def lock_and_follow_up(found: Assignment) -> None:
        hitl_request = lock_request(found.request)
        # Read again under the lock, so that only one of several sweepers acts.
        if assignment := due.filter(pk=found.pk).first():
            hitl_request.assignment = assignment
            _follow_up(hitl_request, assignment, now)

    with_runs = due.select_related("request__invocation")
    for_each_due("follow up assignment", with_runs, lock_and_follow_up, limit=BATCH)


def _follow_up(hitl_request: HitlRequest, assignment: Assignment, now: datetime) -> None:
    if not hitl_request.is_pending or hitl_request.is_overdue:
        # Cleared here rather than on answering, to keep answers fast.
        Assignment.objects.filter(pk=assignment.pk).update(remind_at=None, escalate_at=None, escalate_to=None)
        return
    by = Caller.system(hitl_request.project)
    if assignment.remind_at and assignment.remind_at <= now:
        assignment.remind_at, assignment.reminded_at = None, now
        audit_request("request.reminded", hitl_request, by, to=str(assignment))
        hooks.request_reminded(hitl_request)
    if assignment.escalate_at and assignment.escalate_at <= now:
        group, assignment.escalate_to, assignment.escalate_at = assignment.escalate_to, None, None
        if group:
            _escalate(hitl_request, assignment, group, now)
    assignment.save()
    save_request(hitl_request)


def _escalate(hitl_request: HitlRequest, assignment: Assignment, group: Group, now: datetime) -> None:
    """Assign the request to the group, unless none of its members may approve it."""
    by = Caller.system(hitl_request.project)
    if Staff.of(hitl_request.project_id).in_all([group.name, *hitl_request.approver_groups]):
        audit_request("request.escalated", hitl_request, by, was=str(assignment), to=group.name)
        assignment.group, assignment.user, assignment.escalated_at = group, None, now
        assignment.save()
        hooks.request_escalated(hitl_request)
    else:
        cause = f"Nobody in “{group}” may approve it."
        audit_request("request.not_escalated", hitl_request, by, cause=cause, reminded=str(assignment))
        assignment.reminded_at = now
        hooks.request_reminded(hitl_request)


def _assign(hitl_request: HitlRequest, group: Group | None, user: User | None) -> Assignment:
    changes = {"group": group, "user": user}
    hitl_request.assignment = Assignment.objects.update_or_create(request=hitl_request, defaults=changes)[0]
    return hitl_request.assignment


def _after(hitl_request: HitlRequest, seconds: float | None) -> datetime | None:
    return None if seconds is None else hitl_request.created_at + timedelta(seconds=seconds)
