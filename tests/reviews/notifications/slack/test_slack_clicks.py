from datetime import timedelta
from unittest.mock import Mock

import pytest
from django.db import OperationalError
from django.utils import timezone

from reviews.actions.claims import claim, holders
from reviews.models.slack import SlackClick
from reviews.notifications.slack import clicks, envelopes
from reviews.notifications.targets import remove_target
from runs.actions.members import remove_member
from runs.models import AuditEntry, HitlRequest
from runs.models.access import Identity
from runs.models.requests import Risk
from runs.protocol.secrets import MASK
from tests.support.runs import at_once, fresh
from tests.support.slack import buttons_of, words_of
from tests.support.teams import add_group, add_rule, refund, say

LOGIN = {"type": "object", "properties": {"password": {"type": "string", "writeOnly": True}}}


def recover(channel):
    clicks.take_over()
    clicks.finish_due(channel.workspace)


def test_a_click_is_the_members_answer_whoever_has_claimed_it(channel, slack, reviewer, teammate):
    user, other = channel.link(reviewer), channel.link(teammate)
    request, message = channel.ask(data={"purpose": "It arrived broken."})
    claim(request, "tab", by=teammate.caller)
    assert 'refund\norder_id: "A-1042"\namount: 480.00' in words_of(message)
    assert "It arrived broken." in words_of(message)
    assert "amount=480.00" in buttons_of(message)["approve"]["confirm"]["text"]["text"]
    late, double = slack.click(other, message, "approve"), slack.click(user, message, "approve")

    assert channel.press(user, message, "open") == "" and fresh(request).is_pending
    assert channel.press(user, message, "approve") == ""

    request = fresh(request)
    assert (request.outcome, request.resolved_by, request.via) == ("approved", reviewer.user, "person")
    assert not holders([request.id])
    entry = AuditEntry.objects.get(action="request.answered")
    assert (entry.actor, entry.detail["source"], entry.detail["slack_user"]) == ("reviewer", "slack", user)
    assert "Approved by reviewer." in words_of(message) and list(buttons_of(message)) == ["open"]
    channel.receive(late), channel.receive(double)
    assert "did not count. reviewer already approved" in slack.told(other)
    assert "your earlier answer is saved" in slack.told(user)
    assert len(slack.messages) == 1


def test_a_denial_carries_its_reason_and_leaves_no_typed_text_behind(channel, slack, reviewer):
    user = channel.link(reviewer)
    request, message = channel.ask(tool_name="log_in", arguments={"password": "hunter22"}, schema=LOGIN)
    slack.faults["views.open"] = ["expired_trigger_id"]
    assert "click again" in channel.press(user, message, "deny")
    assert channel.press(user, message, "deny") == "" and fresh(request).is_pending
    assert holders([request.id]) == {request.id: "reviewer"}

    channel.receive(slack.submission(user, " hunter22 is old ", quick_reason="1"))

    assert (fresh(request).outcome, fresh(request).reason) == ("denied", "wrong arguments: hunter22 is old")
    assert f"Reason: wrong arguments: {MASK} is old" in words_of(message)
    assert set(SlackClick.objects.values_list("sealed", "reply")) == {("", "")}
    assert "hunter22" not in str(slack.calls)


def test_a_refusal_quotes_no_secret(channel, slack, reviewer, teammate):
    request, message = channel.ask(tool_name="log_in", arguments={"password": "hunter22"}, schema=LOGIN)
    say(teammate, request, "deny", reason="hunter22 is old")
    assert f"“{MASK} is old”" in channel.press(channel.link(reviewer), message, "deny")


def test_a_question_takes_an_option_or_typed_text(channel, slack, reviewer):
    user = channel.link(reviewer)
    question = {"question": "How much?", "options": ["All", {"label": "Half", "value": 240}]}
    request, message = channel.ask("ask_user", data=question)
    assert list(buttons_of(message)) == ["option:1", "option:2", "reply", "deny", "open"]
    assert "confirm" in buttons_of(message)["option:2"]
    unlisted = slack.click(user, message, "option:2")
    unlisted["actions"][0]["action_id"] = "option:0"
    channel.receive(unlisted)
    assert "not one of the answers" in slack.told(user)
    channel.press(user, message, "option:2")
    assert fresh(request).value == 240 and "Answer: 240" in words_of(message)

    request, message = channel.ask("ask_user", data=question)
    channel.press(user, message, "reply")
    assert channel.receive(slack.submission(user, "  "))["response_action"] == "errors"
    assert channel.receive(slack.submission(user, "A third")) is None
    assert fresh(request).value == "A third"


def test_a_click_counts_only_for_a_linked_member_who_may_answer(
    channel, slack, admin, reviewer, teammate, annotator, outsider
):
    request, message = channel.ask()
    user, removed = channel.link(reviewer), channel.link(teammate)
    remove_member(teammate.user.memberships.get(), by=admin.caller)
    for action in ("approve", "deny"):
        assert "not linked" in channel.press("USTRANGER", message, action)
    for barred in (removed, channel.link(annotator), channel.link(outsider)):
        assert "may not answer" in channel.press(barred, message, "approve")

    guest = slack.click(user, message, "approve")
    guest["user"]["team_id"] = "TOTHER"
    for foreign in (guest, slack.click(user, message, "approve", team="TOTHER")):
        channel.receive(foreign)
        assert "Only members of the Slack workspace" in slack.told(user)

    Identity.objects.create(user=reviewer.user, issuer="sample", subject="1", access_until=timezone.now())
    assert "Sign in to Sayso again" in channel.press(user, message, "approve")
    remove_target(channel.target, by=admin.caller)
    assert "no longer follows" in channel.press(channel.link(admin), message, "approve")
    assert fresh(request).is_pending and not request.votes.exists() and not slack.dialogs


def test_a_quorum_counts_each_entitled_person_once(channel, slack, admin, reviewer, teammate):
    add_group("leads", reviewer, teammate)
    add_rule(admin, "ask", approvals=2, approvers="leads")
    first, second = channel.link(reviewer), channel.link(teammate)
    request, message = channel.ask()
    assert "Only members of “leads”" in channel.press(channel.link(admin), message, "approve")

    vote = slack.click(first, message, "approve")
    channel.receive(vote)
    assert "needs 1 more" in slack.told(first) and "1 of 2 approvals: reviewer." in words_of(message)
    assert AuditEntry.objects.get(action="request.voted").detail["source"] == "slack"
    assert "You have approved this" in channel.press(first, message, "approve")

    reviewer.pages.post(f"/inbox/{request.id}/withdraw/")
    channel.receive(vote)  # A repeat must not bring the withdrawn vote back.
    assert fresh(request).approvals_given == 0 and "0 of 2 approvals." in words_of(message)

    channel.press(first, message, "approve"), channel.press(second, message, "approve")
    assert fresh(request).is_approved and "Approved by reviewer and teammate." in words_of(message)


def test_the_starter_of_a_run_is_barred_as_in_the_inbox(channel, admin, reviewer):
    add_rule(admin, "ask", bar_starter=True)
    channel.agent = admin
    request, message = channel.ask()
    assert "You started this run" in channel.press(channel.link(admin), message, "approve")
    assert channel.press(channel.link(reviewer), message, "approve") == "" and fresh(request).is_approved


def test_a_click_applies_only_to_what_was_shown_and_may_still_be_offered(
    channel, slack, admin, reviewer, teammate
):
    add_rule(admin, "ask", approvals=2)
    user = channel.link(reviewer)
    request, message = channel.ask()
    say(teammate, request, arguments=refund(4800))
    assert "teammate edited this request" in channel.press(user, message, "approve")
    assert "amount: 4800" in words_of(message) and "teammate edited the arguments" in words_of(message)
    assert "were edited" in buttons_of(message)["approve"]["confirm"]["text"]["text"]

    HitlRequest.objects.update(risk=Risk.CRITICAL)
    assert "Its risk is critical." in channel.press(user, message, "approve")
    assert "approve" not in buttons_of(message)
    HitlRequest.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert "deadline has passed" in channel.press(user, message, "deny")
    assert fresh(request).approvals_given == 1


def test_a_click_is_stored_before_it_is_acknowledged_and_survives_a_crash(
    channel, slack, reviewer, monkeypatch
):
    request, message = channel.ask()
    click, acknowledge = slack.click(channel.link(reviewer), message, "approve"), Mock()
    for failing, acknowledged in (("seal", 0), ("answer", 1)):
        with monkeypatch.context() as patch, pytest.raises(OperationalError):
            patch.setattr(clicks, failing, Mock(side_effect=OperationalError))
            envelopes.receive("interactive", click, channel.workspace, acknowledge)
        assert acknowledge.call_count == acknowledged and fresh(request).is_pending

    recover(channel)
    assert fresh(request).is_approved


def test_copies_and_rivals_at_once_give_one_answer(channel, slack, reviewer, teammate):
    request, message = channel.ask()
    presses = [slack.click(channel.link(each), message, "approve") for each in (reviewer, teammate)] * 2

    def receiving(press):
        return lambda: envelopes.receive("interactive", press, channel.workspace, Mock())

    assert at_once(*map(receiving, presses)) == [None] * 4
    assert request.votes.count() == AuditEntry.objects.filter(action="request.answered").count() == 1
    assert len(slack.private) == 1


def test_a_private_reply_outlasts_a_429_and_reaches_someone_outside_the_channel(channel, slack):
    _, message = channel.ask()
    slack.faults["chat.postEphemeral"] = [429, "user_not_in_channel"]
    assert channel.press("USTRANGER", message, "approve") == ""
    recover(channel), recover(channel)
    assert [each["channel"] for each in slack.messages[1:]] == ["USTRANGER"]
    assert "not linked" in words_of(slack.messages[1])


def test_an_unreadable_click_is_not_acknowledged(channel, slack):
    click, acknowledge = slack.click("USTRANGER", channel.ask()[1], "approve"), Mock()
    click["actions"][0]["value"] = "nonsense"
    for payload in (click, {}, {"type": "view_submission", "view": None}):
        envelopes.receive("interactive", payload, channel.workspace, acknowledge)
    assert not acknowledge.called and not SlackClick.objects.exists()
