"""Claims. Each write stands alone and takes no run's lock, so a claim can never hold up an answer."""

from collections.abc import Iterable
from datetime import timedelta
from uuid import UUID

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from reviews.models.inbox import Claim
from runs.actions.audit import audit
from runs.actions.locks import announce
from runs.models import Caller, HitlRequest, Project, fast_sql
from runs.models.access import ANSWERERS

LEASE = timedelta(seconds=60)  # inbox.js renews every 20.


def live_claims() -> QuerySet[Claim]:
    return Claim.objects.filter(until__gt=timezone.now())


def holders(request_ids: Iterable[UUID]) -> dict[UUID, str]:
    return dict(live_claims().filter(request__in=request_ids).values_list("request", "user__username"))


def claim(hitl_request: HitlRequest, tab: str, *, by: Caller) -> bool:
    """Let go of the tab's last claim, and take this one. False if it is not to be had."""
    release(tab, by=by, keep=hitl_request)
    return renew(hitl_request, tab, by=by)


def renew(hitl_request: HitlRequest, tab: str, *, by: Caller) -> bool:
    """It lets go of nothing: a renewal may arrive after its tab has moved on to another request."""
    by.require(ANSWERERS, "claim a request")
    if not hitl_request.is_pending:
        return False
    now = timezone.now()
    held = {"user": by.user, "tab": tab, "until": now + LEASE}
    this = Claim.objects.filter(request=hitl_request)
    if this.filter(user=by.user, until__gt=now).update(**held):
        return True
    # The condition and the primary key each let only one of two people through.
    is_mine = bool(this.filter(until__lte=now).update(**held))
    is_mine = is_mine or Claim.objects.get_or_create(request=hitl_request, defaults=held)[0].user == by.user
    if is_mine:
        announce(hitl_request.project_id, "claims")
    return is_mine


@transaction.atomic
def take_over(hitl_request: HitlRequest, tab: str, *, by: Caller) -> None:
    by.require(ANSWERERS, "claim a request")
    holder = holders([hitl_request.id]).get(hitl_request.id, by.name)
    Claim.objects.filter(request=hitl_request).update(user=by.user, tab=tab, until=timezone.now() + LEASE)
    if holder != by.name:
        audit(
            "request.taken_over", hitl_request.hitl_id, by=by, run=hitl_request.invocation_id, before=holder
        )
    announce(hitl_request.project_id, "claims")


def release(tab: str, *, by: Caller, keep: HitlRequest | None = None) -> None:
    _drop(Q(user=by.user, tab=tab) & ~Q(request=keep), by.project.pk)


def release_request(hitl_request: HitlRequest) -> None:
    if fast_sql.exists(Claim, request=hitl_request.id):
        _drop(Q(request=hitl_request), hitl_request.project_id)


def release_reviewers_claims(project: Project, user: User) -> None:
    _drop(Q(user=user, request__project=project), project.pk)


def _drop(which: Q, project_id: int) -> None:
    claims = Claim.objects.filter(which)
    if claims.exists():  # Mostly there is none, and on SQLite even an empty write waits its turn.
        claims.delete()
        announce(project_id, "claims")
