"""Managing notification targets, which only admins may do."""

from collections.abc import Callable

from django.conf import settings
from django.db import transaction
from django.urls import reverse
from django.utils import timezone

from reviews.models.groups import Group
from reviews.models.notifications import Delivery, Target
from reviews.notifications import apprise, webhook
from reviews.notifications.content import TEST
from reviews.notifications.slack import channels
from runs.actions.audit import audit
from runs.encryption import seal
from runs.models import Caller
from runs.models.access import ADMINS

# Each refuses a bad address, and returns the part of a good one that is no credential.
_CHECKS: dict[str, Callable[[str], str]] = {
    Target.Kind.APPRISE: apprise.check,
    Target.Kind.WEBHOOK: webhook.check,
    Target.Kind.SLACK: channels.check,
}


@transaction.atomic
def add_target(
    name: str,
    kind: str,
    address: str,
    events: list[str],
    *,
    by: Caller,
    min_risk: int = 0,
    group: Group | None = None,
) -> tuple[Target, str | None]:
    """Returns a webhook's signing secret too, which cannot be shown again."""
    by.require(ADMINS, "set notification targets")
    is_webhook = kind == Target.Kind.WEBHOOK
    secret = webhook.new_secret() if is_webhook else None
    target = Target.objects.create(
        project=by.project,
        name=name,
        kind=kind,
        hint=_CHECKS[kind](address),
        sealed=seal({"address": address, "secret": secret}),
        events=events,
        min_risk=min_risk,
        group=group,
    )
    audit("target.added", name, by=by, kind=kind, to=target.hint, events=events)
    return target, secret


@transaction.atomic
def remove_target(target: Target, *, by: Caller) -> None:
    by.require(ADMINS, "set notification targets")
    audit("target.removed", target.name, by=by, kind=target.kind, to=target.hint)
    target.delete()


@transaction.atomic
def send_test(target: Target, *, by: Caller) -> None:
    by.require(ADMINS, "test a notification target")
    data = {"project": target.project.slug, "url": settings.SAYSO_URL + reverse("inbox")}
    Delivery.objects.create(target=target, event=TEST, data=data)
    audit("target.tested", target.name, by=by)
    _stop_backing_off(target)


@transaction.atomic
def send_again(delivery: Delivery, *, by: Caller) -> None:
    by.require(ADMINS, "send a notification again")
    failed = Delivery.objects.filter(pk=delivery.pk, status=Delivery.Status.FAILED)
    if failed.update(status=Delivery.Status.WAITING, attempts=0, due_at=timezone.now()):
        audit("target.sent_again", delivery.target.name, by=by, event=delivery.event)
    _stop_backing_off(delivery.target)


def _stop_backing_off(target: Target) -> None:
    Target.objects.filter(pk=target.pk, failures__gt=0).update(rests_until=timezone.now(), failures=0)
