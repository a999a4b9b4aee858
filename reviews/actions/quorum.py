"""Who may approve a request, and whose approvals stand."""

from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef, Q, QuerySet

from reviews.models.teams import Group, Vote
from runs.actions.rules import lineage
from runs.models import Caller, HitlRequest, Membership, Via
from runs.models.access import ANSWERERS
from runs.models.requests import Risk
from runs.protocol import strict_json
from runs.protocol.rules import Demands


def why_not_approve(hitl_request: HitlRequest, by: Caller, via: Via = Via.PERSON) -> str:
    """Why this person's approval would be refused or add nothing. Empty if it would count."""
    if not by.may_answer:
        return "Only reviewers and admins can approve."
    if hitl_request.approvals_given and standing_votes(hitl_request).filter(user=by.user).exists():
        return "You have approved this. It needs someone else too." + _shortage(hitl_request)
    if refusal := why_not_in_bulk(hitl_request, via):
        return refusal
    refusal = unmet_demand(hitl_request, hitl_request.demands, by.user)
    return refusal and refusal + _shortage(hitl_request)


def _shortage(hitl_request: HitlRequest) -> str:
    """A further sentence, if too few people are left who may approve the request."""
    able = answerers(hitl_request.project_id)
    for name in hitl_request.approver_groups:
        able = able.filter(review_groups__name=name, review_groups__project=hitl_request.project_id)
    if hitl_request.bars_starter:
        able = able.exclude(pk__in=[run.started_by_id or 0 for run in lineage(hitl_request.invocation)])
    is_short = able.count() < hitl_request.approvals_needed
    return " Too few people may approve it now, so ask an admin to add one." if is_short else ""


def approvable_by(by: Caller) -> Q:
    """A filter on requests that agrees with `why_not_approve`, for picking among many."""
    voted = Vote.objects.filter(
        request=OuterRef("pk"), revision=OuterRef("revision"), user=by.user, counts=True
    )
    started = Q(invocation__started_by=by.user) | Q(invocation__root__started_by=by.user)
    barred = Q(approvals_given__gt=0) & Exists(voted) | Q(bars_starter=True) & started
    for name in (
        Group.objects.filter(project=by.project).exclude(members=by.user).values_list("name", flat=True)
    ):
        barred |= Q(approver_groups__contains=strict_json.dumps(name))
    return ~barred


def why_not_in_bulk(hitl_request: HitlRequest, via: Via) -> str:
    is_barred = via == Via.BULK and hitl_request.risk >= Risk.HIGH
    return "High risk is never approved in bulk. Open the request to approve it." if is_barred else ""


def unmet_demand(hitl_request: HitlRequest, demands: Demands, user: User | None) -> str:
    if demands.groups:
        theirs = Group.objects.filter(project_id=hitl_request.project_id, members=user).values_list(
            "name", flat=True
        )
        if lacking := [name for name in demands.groups if name not in theirs]:
            return (
                f"Only members of {' and '.join(f'“{name}”' for name in lacking)} may approve this request."
            )
    if (
        demands.bar_starter
        and user
        and user.pk in {run.started_by_id for run in lineage(hitl_request.invocation)}
    ):
        return "You started this run, so someone else must approve it."
    return ""


def standing_votes(hitl_request: HitlRequest) -> QuerySet[Vote]:
    """The approvals of the present arguments, oldest first."""
    return hitl_request.votes.filter(revision=hitl_request.revision, decision="approve", counts=True)


def recount(hitl_request: HitlRequest) -> list[Vote]:
    """The standing votes, after striking those whose authors have since lost the right to approve."""
    votes = list(standing_votes(hitl_request).select_related("user"))
    authors = [vote.user_id for vote in votes if vote.user_id is not None]
    entitled = set(answerers(hitl_request.project_id).filter(pk__in=authors))
    struck = [
        v for v in votes if v.user not in entitled or unmet_demand(hitl_request, hitl_request.demands, v.user)
    ]
    if struck:
        Vote.objects.filter(pk__in=[vote.pk for vote in struck]).update(counts=False)
    return [vote for vote in votes if vote not in struck]


def answerers(project_id: int) -> QuerySet[User]:
    members = Membership.objects.filter(project_id=project_id, role__in=ANSWERERS).values("user")
    return User.objects.filter(Q(pk__in=members) | Q(is_superuser=True), is_active=True).order_by("username")
