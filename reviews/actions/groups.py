"""Managing groups of reviewers and queues. Each change by an admin takes the project's lock."""

import re

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q

from reviews.actions.quorum import answerers, recount
from reviews.actions.staffing import Staff, new_gaps
from reviews.models.groups import Assignment, Group, Queue
from runs.actions.audit import audit
from runs.actions.locks import announce, lock_request, save_request
from runs.models import Caller, Project, Status
from runs.models.access import ADMINS
from runs.protocol import strict_json
from runs.protocol.errors import Conflict, Invalid
from runs.protocol.strict_json import Json

_GROUP_NAME = re.compile(r"\w(?:[\w .-]{0,58}\w)?")


@transaction.atomic
def set_group(name: str, usernames: list[str], *, by: Caller, must_be_new: bool = False) -> Group:
    _lock_project_as_admin(by, "manage groups")
    if not _GROUP_NAME.fullmatch(name):
        raise Invalid("use up to 60 letters and digits, with spaces, dots or hyphens between", field="name")
    people = {user.username: user for user in answerers(by.project.pk)}
    if unknown := [username for username in usernames if username not in people]:
        raise Invalid(f"'{unknown[0][:150]}' is no reviewer or admin of this project", field="members")
    group = by.project.groups.filter(name__iexact=name).first()
    if group and (must_be_new or group.name != name):
        raise Invalid(f"the group '{group}' exists", field="name")
    before = sorted(group.members.values_list("username", flat=True)) if group else None
    group = group or Group.objects.create(project=by.project, name=name)
    leaving = [user for user in group.members.all() if user.username not in usernames]
    group.members.set(people[username] for username in usernames)
    _recount_votes_of(leaving, by.project)
    if before is None:
        audit("group.created", name, by=by, members=sorted(set(usernames)))
    else:
        audit("group.changed", name, by=by, before=before, after=sorted(set(usernames)))
    announce(by.project.pk, "requests")
    return group


def check_unused(group: Group) -> None:
    project = group.project
    waiting = project.requests.filter(status=Status.PENDING)
    users = {
        "the rule": project.rules.filter(approvers=group.name),
        "the queue": project.queues.filter(Q(group=group) | Q(escalate_to=group)),
        "the notification target": group.targets.all(),
        "the waiting request": waiting.filter(
            Q(approver_groups__contains=strict_json.dumps(group.name)) | Q(assignment__escalate_to=group)
        ),
    }
    for kind, rows in users.items():
        if row := rows.first():
            raise Conflict(f"The group “{group}” cannot be deleted: {kind} “{row}” needs it.", code="in_use")


@transaction.atomic
def delete_group(group: Group, *, by: Caller) -> None:
    _lock_project_as_admin(by, "manage groups")
    check_unused(group)
    audit("group.deleted", group, by=by, members=sorted(group.members.values_list("username", flat=True)))
    group.delete()
    announce(by.project.pk, "requests")


@transaction.atomic
def save_queue(queue: Queue, *, by: Caller) -> Queue:
    """Store a new or changed queue. It applies to requests that open from now on."""
    _lock_project_as_admin(by, "manage queues")
    queues = {each.pk: each for each in by.project.queues.all()}
    before = queues.pop(queue.pk, None)
    if queue.name in {each.name for each in queues.values()}:
        raise Invalid("another queue has this name", field="name")
    _check_deadlines(queue)
    queue.project = by.project
    queue.position = before.position if before else max((q.position for q in queues.values()), default=0) + 1
    queue.save()
    if before:
        audit("queue.changed", queue, by=by, before=_audit_detail(before), after=_audit_detail(queue))
    else:
        audit("queue.created", queue, by=by, **_audit_detail(queue))
    return queue


@transaction.atomic
def move_queue_up(queue: Queue, *, by: Caller) -> None:
    _lock_project_as_admin(by, "manage queues")
    queues = list(by.project.queues.all())
    if queue in queues[1:]:
        place = queues.index(queue)
        queues.insert(place - 1, queues.pop(place))
        for position, each in enumerate(queues):
            each.position = position
        Queue.objects.bulk_update(queues, ["position"])
        audit("queue.moved", queue, by=by, order=[each.name for each in queues])


@transaction.atomic
def delete_queue(queue: Queue, *, by: Caller) -> None:
    _lock_project_as_admin(by, "manage queues")
    audit("queue.deleted", queue, by=by, **_audit_detail(queue))
    queue.delete()
    announce(by.project.pk, "requests")


def forget_reviewer(project: Project, user: User) -> None:
    _recount_votes_of([user], project)
    waiting = project.requests.filter(status=Status.PENDING)
    Assignment.objects.filter(request__in=waiting, user=user).update(user=None)
    user.review_groups.remove(*project.groups.all())
    announce(project.pk, "requests")


def describe_leaving(project: Project, user: User, effects: list[str]) -> None:
    staff = Staff.of(project.pk)
    if user.pk not in staff.everyone:
        return
    if groups := [f"“{name}”" for name, members in staff.groups.items() if user.pk in members]:
        effects.append(f"{user} leaves {', '.join(groups)}.")
    effects.append(f"Requests that still wait lose {user}’s approvals, claims and assignments.")
    effects.extend(new_gaps(project, staff, staff.without(user)))


def _recount_votes_of(users: list[User], project: Project) -> None:
    """Stop counting the votes that these users may no longer give. Takes each run's lock."""
    voted = project.requests.filter(status=Status.PENDING, approvals_given__gt=0, votes__user__in=users)
    for hitl_request in voted.distinct().order_by("created_at"):
        hitl_request = lock_request(hitl_request)
        if hitl_request.is_pending:
            hitl_request.approvals_given = len(recount(hitl_request))
            save_request(hitl_request)


def _lock_project_as_admin(by: Caller, to: str) -> None:
    by.require(ADMINS, to)
    # Locked, so that two admins cannot take one name or one position at once.
    Project.objects.select_for_update(no_key=True).get(pk=by.project.pk)


def _check_deadlines(queue: Queue) -> None:
    if queue.escalate_after and not queue.escalate_to:
        raise Invalid("pick the group to escalate to", field="escalate_to")
    if queue.escalate_to and not queue.escalate_after:
        raise Invalid("say when to escalate", field="escalate_after")
    if queue.escalate_to and queue.escalate_to == queue.group:
        raise Invalid("must be another group than the queue's own", field="escalate_to")
    last, last_step = 0.0, ""
    for field, step in (("remind_after", "reminder"), ("escalate_after", "escalation"), ("expire_after", "")):
        if seconds := getattr(queue, field):
            if seconds <= last:
                raise Invalid(f"must come later than the {last_step}", field=field)
            last, last_step = seconds, step


def _audit_detail(queue: Queue) -> Json:
    plain = ("name", "agent", "tool", "min_risk", "remind_after", "escalate_after", "expire_after")
    facts = {name: getattr(queue, name) for name in plain}
    facts |= {name: str(getattr(queue, name) or "") for name in ("group", "escalate_to")}
    return {name: value for name, value in facts.items() if value}
