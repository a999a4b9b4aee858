"""Which request a reviewer gets next."""

from collections.abc import Iterator
from uuid import UUID

from django.db.models import Q, QuerySet
from django.utils import timezone

from reviews.actions.claims import claim, live_claims, release
from reviews.actions.quorum import approvable_by
from reviews.actions.routing import assigned_to
from reviews.inbox.filters import Filters
from runs.models import Caller, HitlRequest

CANDIDATES = 25  # As many as may be lost, in one moment, to others who are also being dealt one.


def deal(filters: Filters, tab: str, skipped: list[str], *, by: Caller) -> HitlRequest | None:
    """Claim the most urgent request that nobody else has open and that this person could approve."""
    for request_id in _candidates(filters.apply(by), skipped, by):
        hitl_request = HitlRequest.objects.filter(id=request_id).first()
        if hitl_request and claim(hitl_request, tab, by=by):
            # Its holder may have answered, and so let go of it, between the reading and the claim.
            hitl_request.refresh_from_db()
            if hitl_request.is_pending:
                return hitl_request
    release(tab, by=by)
    return None


def _candidates(waiting: QuerySet[HitlRequest], skipped: list[str], by: Caller) -> Iterator[UUID]:
    """Their own work and anyone's, then other groups' work, then what they skipped, longest ago first."""
    assert by.user
    free = waiting.filter(approvable_by(by)).exclude(expires_at__lte=timezone.now())
    free = free.exclude(id__in=live_claims().exclude(user=by.user).values("request"))
    unskipped, to_no_person = free.exclude(id__in=skipped), Q(assignment__user=None)
    for whose in (assigned_to(by.user) | to_no_person & Q(assignment__group=None), to_no_person):
        yield from unskipped.filter(whose).values_list("id", flat=True)[:CANDIDATES]
    left = free.filter(id__in=skipped).values_list("id", flat=True)
    yield from sorted(left, key=lambda each: skipped.index(str(each)))
