import pytest

from reviews.models.notifications import NotificationEvent
from reviews.models.slack import SlackLink
from reviews.notifications.slack import api, envelopes
from reviews.notifications.slack.sender import Sender
from reviews.notifications.targets import add_target
from tests.support.runs import ask, external_run
from tests.support.slack import CHANNEL, TEAM, Slack


@pytest.fixture
def slack(settings, monkeypatch):
    """Slack is on, here and in a `site` that starts later, and is the stand-in."""
    stand_in = Slack()
    for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    for name, value in stand_in.environment.items():
        monkeypatch.setenv(name, value)
        setattr(settings, name, value)
    settings.SAYSO_SLACK = True
    yield stand_in
    stand_in.close()


class Channel:
    """A target and linked members. The test plays the worker's threads, so nothing waits on a clock."""

    def __init__(self, slack, admin, agent):
        self.slack, self.agent = slack, agent
        events = [NotificationEvent.OPENED, NotificationEvent.REMINDED, NotificationEvent.ESCALATED]
        self.target, _ = add_target("approvals", "slack", CHANNEL, events, by=admin.caller)
        self.workspace = api.identify()
        self.sender = Sender(self.workspace, lambda: True)

    def link(self, member):
        user = f"U{member.name.upper()}"
        SlackLink.objects.create(user=member.user, team_id=TEAM, slack_user=user, slack_name=member.name)
        return user

    def ask(self, *arguments, **fields):
        """A new request, and its message, which the stand-in keeps up to date."""
        hitl_request = ask(external_run(self.agent), *arguments, **fields)
        self.sender.send_due()
        return hitl_request, self.slack.messages[-1]

    def receive(self, payload, kind="interactive"):
        replies = []
        envelopes.receive(kind, payload, self.workspace, replies.append)
        self.sender.send_due()
        (reply,) = replies
        return reply

    def press(self, user, message, action_id):
        """Returns what the user was told."""
        self.receive(self.slack.click(user, message, action_id))
        return self.slack.told(user)


@pytest.fixture
def channel(transactional_db, slack, admin, agent):
    return Channel(slack, admin, agent)
