"""Auditing sign-ins, sign-outs and failed sign-ins. Each goes into the log of each of the user's projects."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db import transaction
from django.utils import timezone

from runs.actions.audit import audit
from runs.actions.members import ensure_project, lock_access
from runs.models import Caller, Identity, Project
from runs.models.access import projects_of

FAILED = "user.sign_in_failed"
# Anyone can fail to sign in, and entries are never deleted, so only so many failures are recorded.
FAILURE_WINDOW = timedelta(minutes=10)
FAILURES_PER_SUBJECT, FAILURES_PER_PROJECT = 20, 500


def audited_projects(user: User | None) -> list[Project]:
    """Where a user's sign-ins are recorded. Those of no project go into the default project's log."""
    return (list(projects_of(user)) if user else []) or [ensure_project()]


@transaction.atomic
def audit_as_user(action: str, user: User, **detail: Any) -> None:
    for project in audited_projects(user):
        by = Caller.for_user(user, project) or Caller(project, user.username, "")
        audit(action, user.username, by=by, **detail)


def audit_failure(subject: str, projects: Sequence[Project], **detail: Any) -> None:
    """`subject` is an account's name or a fixed phrase, and never what was typed, which may be a password."""
    for project in projects:
        if _room_for_failures(project, subject) <= 0:  # First without the lock, which a flood must not hold.
            continue
        with transaction.atomic():
            lock_access()
            if (room := _room_for_failures(project, subject)) > 0:
                note = {"note": "Further failures are left out for up to 10 minutes."} if room == 1 else {}
                by = Caller(project, "anonymous", "")
                audit(FAILED, subject, by=by, run=None, **detail, **note)


def _room_for_failures(project: Project, subject: str) -> int:
    latest = project.audit_entries.filter(action=FAILED).order_by("-pk")[:FAILURES_PER_PROJECT]
    since = timezone.now() - FAILURE_WINDOW
    recent = [each for each, at in latest.values_list("subject", "at") if at > since]
    return min(FAILURES_PER_PROJECT - len(recent), FAILURES_PER_SUBJECT - recent.count(subject))


def extend_access(user: User, lifetime: timedelta) -> None:
    """For the operator's sign-in link, which must work after a provider has been down for long."""
    until = timezone.now() + lifetime
    Identity.objects.filter(user=user, access_until__lt=until).update(access_until=until)


def delete_expired_sessions() -> None:
    expired = Session.objects.filter(expire_date__lt=timezone.now()).values_list("pk", flat=True)
    Session.objects.filter(pk__in=list(expired[:20])).delete()
