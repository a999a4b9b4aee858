"""The lease that lets exactly one process talk to Slack."""

import secrets
import socket
import time
from datetime import timedelta

from django.conf import settings
from django.utils import timezone

from reviews.models.slack import SlackConnection
from runs.actions.locks import announce
from runs.models import Project

ROW = 1


def current_connection() -> SlackConnection | None:
    return SlackConnection.objects.filter(pk=ROW).first()


def forget_previous_holder() -> None:
    """An embedded server does so at its start, as its home's only worker."""
    SlackConnection.objects.update(lease_until=timezone.now())


class Lease:
    def __init__(self) -> None:
        self.name = f"{socket.gethostname()[:100]}-{secrets.token_hex(4)}"
        self._renewed_at = float("-inf")

    @property
    def _age(self) -> float:
        """The share of the lease that has passed."""
        return (time.monotonic() - self._renewed_at) / settings.SAYSO_LEASE_SECONDS

    def is_held(self) -> bool:
        """It ends early for its holder, which so has time to hang up, even if the database is gone."""
        return self._age < 0.75

    def keep(self) -> None:
        """Renew the lease, or take it if it has expired."""
        if self._age < 0.25:
            return
        started, now = time.monotonic(), timezone.now()
        until = now + timedelta(seconds=settings.SAYSO_LEASE_SECONDS)
        found, rows = SlackConnection.objects.get_or_create(pk=ROW)[0], SlackConnection.objects.filter(pk=ROW)
        if found.holder == self.name:
            is_ours = rows.filter(holder=self.name).update(lease_until=until)
        else:
            expired = rows.filter(lease_until__lte=timezone.now())
            is_ours = not found.is_held and expired.update(
                holder=self.name, lease_until=until, connected_at=None
            )
        self._renewed_at = started if is_ours else float("-inf")

    def release(self) -> None:
        self._renewed_at = float("-inf")
        self.report(lease_until=timezone.now(), connected_at=None)

    def report(self, **state: object) -> None:
        """Store what the settings page shows, unless another process has taken over."""
        if SlackConnection.objects.filter(holder=self.name).update(**state):
            for project_id in Project.objects.values_list("pk", flat=True):
                announce(project_id, "slack")
