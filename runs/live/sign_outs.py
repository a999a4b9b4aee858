"""Tells a user's sockets to check at once whether they are still signed in. `RunsConfig` connects these."""

from typing import Any

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session

from runs.live import bus


def announce_ended_session(instance: Session, **signal: Any) -> None:
    """Django's `user_logged_out` would not do: it is sent while the session still exists."""
    if user_id := instance.get_decoded().get(SESSION_KEY):
        bus.publish(bus.user_topic(user_id), {})


def announce_changed_user(instance: User, update_fields: Any = None, **signal: Any) -> None:
    """A new password, or the end of the account, signs out every browser."""
    if update_fields != {"last_login"}:
        bus.publish(bus.user_topic(instance.pk), {})
