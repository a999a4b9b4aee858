"""Claims and comments. Neither takes the run's lock, so neither can delay an answer."""

from collections.abc import Iterable
from datetime import timedelta
from uuid import UUID

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from reviews.models.inbox import Claim, Comment
from runs.actions.audit import audit
from runs.actions.locks import announce
from runs.models import Caller, HitlRequest, Project, fast_sql
from runs.models.access import ANSWERERS
from runs.protocol.errors import Invalid

LEASE = timedelta(seconds=60)  # inbox.js renews every 20.
COMMENT_LENGTH = 5_000


def live_claims() -> QuerySet[Claim]:
    return Claim.objects.filter(until__gt=timezone.now())


def holders(request_ids: Iterable[UUID]) -> dict[UUID, str]:
    return dict(live_claims().filter(request__in=request_ids).values_list("request", "user__username"))


def claim(hitl_request: HitlRequest, tab: str, *, by: Caller) -> bool:
    """Release the tab's previous claim and take this one. False if the request is resolved or taken."""
    release(tab, by=by, keep=hitl_request)
    return renew(hitl_request, tab, by=by)


def renew(hitl_request: HitlRequest, tab: str, *, by: Caller) -> bool:
    """Take or extend a claim. It releases none, since a renewal may arrive after its tab has moved on."""
    by.require(ANSWERERS, "claim a request")
    if not hitl_request.is_pending:
        return False
    now = timezone.now()
    values = {"user": by.user, "tab": tab, "until": now + LEASE}
    existing = Claim.objects.filter(request=hitl_request)
    if existing.filter(user=by.user, until__gt=now).update(**values):
        return True
    # The condition and the primary key ensure that only one of two reviewers wins.
    is_mine = bool(existing.filter(until__lte=now).update(**values))
    is_mine = is_mine or Claim.objects.get_or_create(request=hitl_request, defaults=values)[0].user == by.user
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
    _delete_claims(Q(user=by.user, tab=tab) & ~Q(request=keep), by.project.pk)


def release_request(hitl_request: HitlRequest) -> None:
    if fast_sql.exists(Claim, request=hitl_request.id):
        _delete_claims(Q(request=hitl_request), hitl_request.project_id)


def release_reviewers_claims(project: Project, user: User) -> None:
    _delete_claims(Q(user=user, request__project=project), project.pk)


def _delete_claims(which: Q, project_id: int) -> None:
    claims = Claim.objects.filter(which)
    if claims.exists():  # Usually there is none, and on SQLite even an empty write waits for the lock.
        claims.delete()
        announce(project_id, "claims")


@transaction.atomic
def add_comment(hitl_request: HitlRequest, text: str, *, by: Caller) -> Comment:
    by.require(ANSWERERS, "comment on a request")
    text = text.strip()
    if not text:
        raise Invalid("cannot be blank", field="comment")
    if len(text) > COMMENT_LENGTH:
        raise Invalid(f"is longer than {COMMENT_LENGTH:,} characters", field="comment")
    audit("request.commented", hitl_request.hitl_id, by=by, run=hitl_request.invocation_id, text=text)
    announce(hitl_request.project_id, "comments")
    return Comment.objects.create(request=hitl_request, author=by.name, text=text)
