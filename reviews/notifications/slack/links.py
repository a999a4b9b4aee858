"""Linking an account to a Slack user. Names and email addresses play no part.

A signed-in member gets a code, and sends it from Slack, which says who sent it. The member then confirms
that Slack user in the browser, so a code that someone else has seen links nobody.
"""

import re
import secrets
from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.contrib.auth.models import User
from django.db import IntegrityError, transaction
from django.utils import timezone

from reviews.models.slack import SlackLink, SlackLinkCode
from runs.actions.audit import audit
from runs.actions.locks import announce
from runs.models import Caller, Token
from runs.models.access import ANSWERERS, projects_of
from runs.protocol.errors import Conflict, Forbidden, NotFound

CODE_LIFETIME = timedelta(minutes=10)
_ALPHABET = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"  # Without the characters that look like others.
_TAKEN = "That Slack user is linked to another account. Send “/sayso unlink” in Slack first."


@dataclass(frozen=True)
class SlackUser:
    team_id: str
    id: str
    name: str = ""


def linked_account(slack_user: SlackUser) -> User | None:
    return User.objects.filter(
        slack_link__team_id=slack_user.team_id, slack_link__slack_user=slack_user.id
    ).first()


def waiting_code(user: User) -> SlackLinkCode | None:
    return SlackLinkCode.objects.filter(user=user, expires_at__gt=timezone.now()).first()


@transaction.atomic
def start_link(*, by: Caller) -> str:
    """Return a new code, which replaces any earlier one. Only its hash is stored."""
    user = _person(by)
    if not settings.SAYSO_SLACK:
        raise Conflict("Slack is off. Ask an admin to set it up.")
    code = "-".join("".join(secrets.choice(_ALPHABET) for _ in range(4)) for _ in range(3))
    fresh = {"project": by.project, "digest": _digest(code), "expires_at": timezone.now() + CODE_LIFETIME}
    unsent = dict.fromkeys(("team_id", "slack_user", "slack_name"), "")
    SlackLinkCode.objects.update_or_create(user=user, defaults=fresh | unsent)
    return code


@transaction.atomic
def receive_code(code: str, sender: SlackUser) -> User:
    """Note who sent the code, and return the account that is to confirm it."""
    live = SlackLinkCode.objects.filter(digest=_digest(code), expires_at__gt=timezone.now())
    if (found := live.select_for_update().first()) is None:
        raise NotFound("That code is wrong or has expired. Get a new one in Sayso, under Settings → Slack.")
    if found.slack_user and (found.team_id, found.slack_user) != (sender.team_id, sender.id):
        raise Conflict("Another Slack user has sent that code. Do not confirm them in Sayso: get a new code.")
    if linked_account(sender) not in (None, found.user):
        raise Conflict(_TAKEN)
    live.update(team_id=sender.team_id, slack_user=sender.id, slack_name=sender.name)
    announce(found.project_id, "slack")
    return found.user


@transaction.atomic
def confirm_link(slack_user_id: str, *, by: Caller) -> SlackLink:
    """`slack_user_id` is the one that the page showed."""
    user = _person(by)
    code = waiting_code(user)
    if code is None or not slack_user_id or code.slack_user != slack_user_id:
        raise Conflict("That code has expired or was replaced, so nothing was linked. Get a new one.")
    _remove(user)
    try:
        with transaction.atomic():
            link = SlackLink.objects.create(
                user=user, team_id=code.team_id, slack_user=code.slack_user, slack_name=code.slack_name
            )
    except IntegrityError:
        raise Conflict(_TAKEN) from None
    _audit_everywhere("member.slack_linked", link)
    return link


@transaction.atomic
def unlink(*, by: Caller) -> None:
    """Remove the caller's own link, and any code that they have asked for."""
    _remove(_person(by))


@transaction.atomic
def unlink_from_slack(slack_user: SlackUser) -> User | None:
    """Returns the account that was linked."""
    if user := linked_account(slack_user):
        _remove(user, source="slack")
    return user


def _remove(user: User, **detail: str) -> None:
    SlackLinkCode.objects.filter(user=user).delete()
    if link := SlackLink.objects.filter(user=user).select_for_update().first():
        _audit_everywhere("member.slack_unlinked", link, **detail)
        link.delete()


def _audit_everywhere(action: str, link: SlackLink, **detail: str) -> None:
    who = {"slack_team": link.team_id, "slack_user": link.slack_user, "slack_name": link.slack_name}
    for project in projects_of(link.user):
        by = Caller.for_user(link.user, project) or Caller.system(project)
        audit(action, link.user.username, by=by, run=None, **who, **detail)
        announce(project.pk, "slack")


def _person(by: Caller) -> User:
    by.require(ANSWERERS, "link a Slack user")
    if by.user is None:
        raise Forbidden("Only a person can link a Slack user.")
    return by.user


def _digest(code: str) -> str:
    """Case, spaces and the backticks that come with a pasted code make no difference."""
    return Token.digest_of(re.sub("[^A-Z0-9]", "", code.upper()))
