import re

from django.utils import timezone

from reviews.models.slack import SlackLink, SlackLinkCode
from runs.models import AuditEntry
from tests.support.processes import ROOT
from tests.support.slack import APP_TOKEN, BOT_TOKEN, words_of

PAGE = "/settings/slack/"


def new_code(member):
    return re.search(r"/sayso link ([A-Z0-9-]+)<", member.pages.post(PAGE, {"do": "start"}).text)[1]


def send(channel, user, text, **options):
    return words_of(channel.receive(channel.slack.command(user, text, **options), "slash_commands"))


def confirm(member, user):
    return member.pages.post(PAGE, {"do": "confirm", "slack_user": user}).status_code


def test_a_link_takes_a_code_from_sayso_a_command_in_slack_and_a_confirmation(channel, reviewer, teammate):
    _, message = channel.ask()
    code = new_code(reviewer)
    assert confirm(reviewer, "UME") == confirm(reviewer, "") == 409
    assert "wrong or has expired" in send(channel, "UME", "link AAAA-AAAA-AAAA")
    assert "Only members" in send(channel, "UME", f"link {code}", team="TOTHER")
    for _ in range(2):
        assert "confirm that you are UME" in send(channel, "UME", f" Link  `{code.lower()}` ")
    assert "not linked" in channel.press("UME", message, "approve")
    assert "Another Slack user" in send(channel, "UTHIEF", f"link {code}")
    assert confirm(teammate, "UME") == confirm(reviewer, "UTHIEF") == 409

    assert "sample.ume" in reviewer.pages.get(PAGE).text and confirm(reviewer, "UME") == 302

    assert "count as reviewer" in send(channel, "UME", "")
    assert "wrong or has expired" in send(channel, "UTHIEF", f"link {code}")
    assert "linked to another account" in send(channel, "UME", f"link {new_code(teammate)}")
    assert AuditEntry.objects.get(action="member.slack_linked").detail["slack_user"] == "UME"
    assert channel.press("UME", message, "approve") == ""


def test_a_code_expires_is_replaced_and_links_one_account(channel, reviewer, teammate):
    replaced, code = new_code(reviewer), new_code(reviewer)
    assert "wrong" in send(channel, "UME", f"link {replaced}")
    send(channel, "UME", f"link {code}"), send(channel, "UME", f"link {new_code(teammate)}")
    assert (confirm(teammate, "UME"), confirm(reviewer, "UME")) == (302, 409)
    send(channel, "UME", "unlink")
    SlackLinkCode.objects.update(expires_at=timezone.now())
    assert confirm(reviewer, "UME") == 409 and not SlackLink.objects.exists()


def test_either_side_can_unlink(channel, reviewer, teammate):
    _, message = channel.ask()
    users = channel.link(reviewer), channel.link(teammate)
    reviewer.pages.post(PAGE, {"do": "unlink"})
    assert "no longer linked to teammate" in send(channel, users[1], "unlink")
    assert all("not linked" in channel.press(user, message, "approve") for user in users)
    assert AuditEntry.objects.filter(action="member.slack_unlinked").count() == 2


def test_the_page_shows_no_token_and_the_manifest_of_the_docs(slack, admin, reviewer, annotator, settings):
    page = admin.pages.get(PAGE)
    assert "Not connected" in page.text and BOT_TOKEN not in page.text and APP_TOKEN not in page.text
    assert f"```yaml\n{page.context['manifest']}```" in (ROOT / "docs/slack.md").read_text()
    assert annotator.pages.get(PAGE).status_code == 403
    settings.SAYSO_SLACK = False
    assert "Ask an admin" in reviewer.pages.get(PAGE).text
    assert reviewer.pages.post(PAGE, {"do": "start"}).status_code == 409
