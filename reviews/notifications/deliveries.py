"""A notification is saved in its event's transaction. A worker sends it, so a slow webhook cannot delay an
answer.
"""

import logging
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from django.db import connection, transaction
from django.utils import timezone

from reviews.models.notifications import Delivery, NotificationEvent, Target
from reviews.notifications import apprise, content, webhook
from reviews.notifications.slack import channels
from runs.actions.locks import announce
from runs.actions.scheduling import send_task
from runs.encryption import unseal
from runs.models import Driver, HitlRequest, Invocation, Status, Via, fast_sql
from runs.protocol.errors import Refused
from runs.protocol.strict_json import Json

logger = logging.getLogger(__name__)

RETRY_SECONDS = (5, 30, 120, 600, 3600, 21_600)
MAX_BACKOFF_SECONDS = 120
DIGEST_SECONDS = 30
LEASE = timedelta(seconds=90)
RETENTION = timedelta(days=30)
BATCH = 500

WAITING = Delivery.Status.WAITING
_PENDING_EVENTS = (NotificationEvent.OPENED, NotificationEvent.REMINDED, NotificationEvent.ESCALATED)


def notify_of_request(event: str, hitl_request: HitlRequest) -> None:
    def wants(target: Target) -> bool:
        group_id = target.group_id and getattr(getattr(hitl_request, "assignment", None), "group_id", None)
        is_noise = hitl_request.via == Via.RULE and target.kind != Target.Kind.WEBHOOK
        return hitl_request.risk >= target.min_risk and target.group_id == group_id and not is_noise

    targets = list(filter(wants, _subscribers(hitl_request.project_id, event)))
    # In Slack a request is one message that changes, rather than one for each event.
    in_slack = [each for each in targets if each.kind == Target.Kind.SLACK]
    channels.add_messages(hitl_request, in_slack)
    others = [each for each in targets if each not in in_slack]
    _store(others, event, partial(content.about_request, hitl_request))


def notify_of_run(run: Invocation) -> None:
    if run.parent_id is None and run.driver != Driver.IMPORTED:
        event = NotificationEvent.RUN_ENDED
        _store(_subscribers(run.project_id, event), event, partial(content.about_run, run))


def _subscribers(project_id: int, event: str) -> list[Target]:
    return [each for each in fast_sql.rows(Target, project=project_id) if event in each.events]


def _store(targets: list[Target], event: str, describe: Callable[[], Json]) -> None:
    if targets:
        data = describe()
        Delivery.objects.bulk_create(Delivery(target=target, event=event, data=data) for target in targets)


def wake_senders() -> None:
    now = timezone.now()
    due = Delivery.objects.filter(status=WAITING, due_at__lte=now, target__rests_until__lte=now)
    for target_id in due.values_list("target_id", flat=True).distinct():
        send_task("reviews.deliver", target_id)
    expired = Delivery.objects.filter(created_at__lt=now - RETENTION)
    if old := list(expired.values_list("pk", flat=True)[:BATCH]):
        Delivery.objects.filter(pk__in=old).delete()


def deliver(target_id: int) -> None:
    """Send a target's due deliveries. A lease ensures that a slow target occupies only one thread."""
    now, target_row = timezone.now(), Target.objects.filter(pk=target_id)
    is_leased = target_row.filter(rests_until__lte=now).update(rests_until=now + LEASE)
    if not is_leased or not (target := target_row.first()):
        return
    due = list(target.deliveries.filter(status=WAITING, due_at__lte=now).order_by("pk")[:BATCH])
    is_webhook = target.kind == Target.Kind.WEBHOOK
    messages = [[each] for each in due] if is_webhook else list(filter(None, [_skip_resolved(due)]))
    stop_at = time.monotonic() + LEASE.total_seconds() / 2
    pause, failures = 0, target.failures
    for deliveries in messages:
        connection.close()  # Hold no database connection during a slow send.
        failure = _send(target, deliveries)
        _record_attempt(deliveries, failure)
        failures = failures + 1 if failure else 0
        pause = min(2**failures, MAX_BACKOFF_SECONDS) if failure else 0 if is_webhook else DIGEST_SECONDS
        if failure or time.monotonic() > stop_at:
            break
    target_row.update(rests_until=timezone.now() + timedelta(seconds=pause), failures=min(failures, 1000))
    announce(target.project_id, "deliveries")


def _skip_resolved(due: list[Delivery]) -> list[Delivery]:
    """Skip the deliveries that ask for an answer to a request that is now resolved. Return the others."""
    request_ids = {each.pk: each.data["id"] for each in due if each.event in _PENDING_EVENTS}
    pending = HitlRequest.objects.filter(id__in=request_ids.values(), status=Status.PENDING)
    open_ids = set(map(str, pending.values_list("id", flat=True)))
    stale = {pk for pk, request_id in request_ids.items() if request_id not in open_ids}
    Delivery.objects.filter(pk__in=stale).update(
        status=Delivery.Status.SKIPPED, outcome="It was resolved first."
    )
    return [each for each in due if each.pk not in stale]


def _send(target: Target, deliveries: list[Delivery]) -> str | None:
    try:
        credentials = unseal(target.sealed)
        if target.kind == Target.Kind.WEBHOOK:
            return webhook.send(credentials["address"], credentials["secret"], deliveries[0])
        if target.kind == Target.Kind.SLACK:
            return channels.send(target.hint, deliveries)
        return apprise.send(credentials["address"], deliveries)
    except Refused as error:
        return str(error)
    except Exception as error:
        logger.exception("Sending to the target '%s' failed", target)
        return f"Sending failed with {type(error).__name__}. The server's log has the cause."


@transaction.atomic
def _record_attempt(deliveries: list[Delivery], failure: str | None) -> None:
    for delivery in deliveries:
        delivery.attempts += 1
        delivery.outcome = failure or (f"In a digest of {len(deliveries)}." if len(deliveries) > 1 else "")
        if not failure:
            delivery.status = Delivery.Status.SENT
        elif delivery.attempts > len(RETRY_SECONDS):
            delivery.status = Delivery.Status.FAILED
        else:
            delivery.due_at = timezone.now() + timedelta(seconds=RETRY_SECONDS[delivery.attempts - 1])
    Delivery.objects.bulk_update(deliveries, ["attempts", "outcome", "status", "due_at"])
