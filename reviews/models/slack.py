"""The Slack app's connection, its messages, the clicks on them, and members' links to Slack users."""

import uuid

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone

from reviews.models.notifications import Target
from runs.models import HitlRequest, Project
from runs.models.fields import Name, SafeText


class SlackConnection(models.Model):
    """One row: the lease of the process that talks to Slack, and what that process last saw."""

    holder = Name()
    lease_until = models.DateTimeField(default=timezone.now)
    team_name = Name()
    connected_at = models.DateTimeField(null=True, blank=True, help_text="Empty while it is not connected.")
    error = SafeText()
    error_at = models.DateTimeField(null=True, blank=True)

    @property
    def is_held(self) -> bool:
        return self.lease_until > timezone.now()

    @property
    def is_connected(self) -> bool:
        return self.is_held and self.connected_at is not None


class SlackMessage(models.Model):
    """A request's one message in a channel. It stores no content, which is rendered when it is sent."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, help_text="Buttons carry it.")
    request = models.ForeignKey(HitlRequest, models.CASCADE, related_name="slack_messages", db_index=False)
    target = models.ForeignKey(Target, models.CASCADE, related_name="slack_messages")
    channel = Name()
    ts = Name(help_text="Slack's id for the message, once it is posted.")
    may_be_posted = models.BooleanField(default=False, help_text="A post was sent, and its reply was lost.")
    is_watched = models.BooleanField(default=True, help_text="False once it shows a resolved request.")
    marks = models.PositiveIntegerField(default=0, help_text="How often it was marked as out of date.")
    shown_version = models.PositiveIntegerField(default=0, help_text="The request's `version`, or 0.")
    shown_digest = Name()
    error = Name()
    created_at = models.DateTimeField(default=timezone.now)
    due_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["request", "channel"], name="one_slack_message")]
        indexes = [models.Index("due_at", condition=models.Q(is_watched=True), name="watched_slack_messages")]


class SlackClick(models.Model):
    """Stored before Slack is acknowledged. It stays for a while afterwards, so that a repeat is known."""

    key = Name(unique=True, help_text="The same for every copy of one click.")
    sealed = SafeText(help_text="The click, encrypted, since typed text may hold a secret.")
    is_applied = models.BooleanField(default=False)
    reply = SafeText(help_text="What the person is still to be told.")
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    due_at = models.DateTimeField(null=True, blank=True, db_index=True, help_text="Cleared once finished.")


class SlackLink(models.Model):
    """A Slack user whose clicks count as this account's, in all of its projects."""

    user = models.OneToOneField(User, models.CASCADE, related_name="slack_link")
    team_id = Name()
    slack_user = Name()
    slack_name = Name(help_text="Only for display.")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["team_id", "slack_user"], name="one_slack_link")]


class SlackLinkCode(models.Model):
    """A link in the making. The Slack fields say who sent the code."""

    user = models.OneToOneField(User, models.CASCADE, related_name="+")
    project = models.ForeignKey(Project, models.CASCADE, related_name="+", help_text="Whose page waits.")
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()
    team_id = Name()
    slack_user = Name()
    slack_name = Name()
