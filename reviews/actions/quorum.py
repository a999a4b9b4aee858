"""Who may approve a request, and whose approvals count."""

from collections.abc import Iterable

from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef, Q, QuerySet

from reviews.models.groups import Group, Vote
from runs.actions.rules import lineage
from runs.models import Caller, HitlRequest, Membership, Via
from runs.models.access import ANSWERERS, has_current_access
from runs.models.requests import Risk
from runs.protocol import strict_json
from runs.protocol.answers import Decision
from runs.protocol.rules import Demands


def why_not_approve(hitl_request: HitlRequest, by: Caller, via: Via = Via.PERSON) -> str:
    """Why this person's approval would be refused or add nothing. Empty if it would count."""
    if not by.may_answer:
        return "Only reviewers and admins can approve."
    if hitl_request.approvals_given and counted_votes(hitl_request).filter(user=by.user).exists():
        return "You have approved this. It needs someone else too." + _shortage(hitl_request)
    if refusal := bulk_risk_refusal(hitl_request, via):
        return refusal
    refusal = unmet_requirement(hitl_request, hitl_request.demands, by.user)
    return refusal and refusal + _shortage(hitl_request)


def _shortage(hitl_request: HitlRequest) -> str:
    """A sentence to append if too few people may approve the request."""
    eligible = answerers(hitl_request.project_id, hitl_request.approver_groups)
    if hitl_request.bars_starter:
        eligible = eligible.exclude(pk__in=_starter_ids(hitl_request))
    is_short = eligible.count() < hitl_request.approvals_needed
    return " Too few people may approve it now, so ask an admin to add one." if is_short else ""


def approvable_by(by: Caller) -> Q:
    """A filter on requests that agrees with `why_not_approve`, for picking among many."""
    own_votes = Vote.objects.filter(user=by.user, counts=True)
    voted = own_votes.filter(request=OuterRef("pk"), revision=OuterRef("revision"))
    started = Q(invocation__started_by=by.user) | Q(invocation__root__started_by=by.user)
    barred = Q(approvals_given__gt=0) & Exists(voted) | Q(bars_starter=True) & started
    for name in by.project.groups.exclude(members=by.user).values_list("name", flat=True):
        barred |= Q(approver_groups__contains=strict_json.dumps(name))
    return ~barred


def bulk_risk_refusal(hitl_request: HitlRequest, via: Via) -> str:
    is_barred = via == Via.BULK and hitl_request.risk >= Risk.HIGH
    return "High risk is never approved in bulk. Open the request to approve it." if is_barred else ""


def unmet_requirement(hitl_request: HitlRequest, demands: Demands, user: User | None) -> str:
    if demands.groups:
        own_groups = Group.objects.filter(project_id=hitl_request.project_id, members=user)
        own_names = own_groups.values_list("name", flat=True)
        if missing := [f"“{name}”" for name in demands.groups if name not in own_names]:
            return f"Only members of {' and '.join(missing)} may approve this request."
    if demands.bar_starter and user and user.pk in _starter_ids(hitl_request):
        return "You started this run, so someone else must approve it."
    return ""


def counted_votes(hitl_request: HitlRequest) -> QuerySet[Vote]:
    """The approvals of the current revision that count, oldest first."""
    return hitl_request.votes.filter(revision=hitl_request.revision, decision=Decision.APPROVE, counts=True)


def recount(hitl_request: HitlRequest) -> list[Vote]:
    """Drop the votes of users who may no longer approve, and return the others. Hold the run's lock."""
    votes = list(counted_votes(hitl_request).select_related("user"))
    authors = [vote.user_id for vote in votes if vote.user_id is not None]
    entitled = set(filter(has_current_access, answerers(hitl_request.project_id).filter(pk__in=authors)))
    demands = hitl_request.demands
    invalid = [v for v in votes if v.user not in entitled or unmet_requirement(hitl_request, demands, v.user)]
    if invalid:
        Vote.objects.filter(pk__in=[vote.pk for vote in invalid]).update(counts=False)
    return [vote for vote in votes if vote not in invalid]


def answerers(project_id: int, groups: Iterable[str] = ()) -> QuerySet[User]:
    """The users who may answer in the project, and who are in all of `groups`."""
    members = Membership.objects.filter(project_id=project_id, role__in=ANSWERERS).values("user")
    users = User.objects.filter(Q(pk__in=members) | Q(is_superuser=True), is_active=True)
    for name in groups:
        users = users.filter(review_groups__name=name, review_groups__project=project_id)
    return users.order_by("username")


def _starter_ids(hitl_request: HitlRequest) -> set[int]:
    return {run.started_by_id for run in lineage(hitl_request.invocation) if run.started_by_id}
