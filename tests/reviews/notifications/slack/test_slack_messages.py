import json
import re
import time
from datetime import timedelta

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from reviews.actions.answers import withdraw_approval
from reviews.actions.restores import hold_unfinished
from reviews.actions.routing import remind_and_escalate
from reviews.models.groups import Assignment, Queue
from reviews.models.screening import Screening
from reviews.models.slack import SlackMessage
from reviews.notifications import deliveries
from reviews.notifications.slack import api, block_kit
from reviews.notifications.slack.escaping import MARGIN, exact, fallback, prose
from reviews.notifications.slack.sender import Sender
from reviews.notifications.targets import add_target, send_test
from reviews.screening.opinions import Opinion
from reviews.screening.verdicts import apply_opinion
from runs.actions.control import abort
from runs.actions.retention import delete_run
from runs.models import Driver, HitlRequest
from runs.models.requests import SHOWS_CHANGES, ModelVerdict
from runs.protocol.errors import Invalid
from runs.text import HIDDEN_CHARACTER
from runs.worker.sweep import expire_requests
from tests.support.runs import ask, external_run, fresh
from tests.support.slack import CHANNEL, LOSE_REPLY, buttons_of, objects_in, words_of
from tests.support.teams import add_group, add_rule, say

LOUD = "<!channel> <@U1> @here <https://example.com|ok> www.example.com *b* _i_ :tada: &lt; #general"
ACTIVE = re.compile(r"<[!@#]|<https|://|@here|www\.|&lt;")
TRICKY = st.lists(st.sampled_from([*LOUD.split(), *' \n\\n"│\xa0\u202e\U000e0041😀']) | st.text(max_size=3))
TEXTS = TRICKY.map("".join)


def retry(channel):
    channel.sender.pauses.clear()
    SlackMessage.objects.update(due_at=timezone.now())
    channel.sender.send_due()


@given(TEXTS | st.dictionaries(TEXTS, TEXTS | st.lists(st.integers(), max_size=2), max_size=2))
def test_a_shown_value_reads_back_exactly_and_is_inert(value):
    shown = exact(value).replace("\xa0", " ")
    assert json.loads(shown.replace(MARGIN, "")) == value
    assert not ACTIVE.search(shown) and not HIDDEN_CHARACTER.search(shown) and "  " not in exact(value)


@given(TEXTS, st.integers(10, 80))
def test_other_text_is_inert_and_within_its_limit(text, limit):
    assert not ACTIVE.search(prose(text)) and not HIDDEN_CHARACTER.search(prose(text).replace("\xa0", " "))
    assert not re.search(r"[<>&*`~@#]|:\w+:|\.[a-z]|\b_|_\b", fallback(text))
    assert 0 < block_kit.length(block_kit.plain_text(prose(text), limit)["text"]) <= limit


def test_agents_text_is_only_ever_plain(channel, slack, reviewer):
    data = dict.fromkeys(("purpose", "message", "details", LOUD), LOUD) | {"options": [LOUD]}
    request, message = channel.ask(tool_name=LOUD, arguments={LOUD: LOUD}, data=data)
    assert {"approve", "option:1"} <= set(buttons_of(message))
    channel.press(channel.link(reviewer), message, "deny")
    say(reviewer, request, "deny", reason=LOUD)
    channel.sender.send_due()

    sent = [given for method, given in slack.calls if method.startswith(("chat.", "views."))]
    assert len(sent) == 3
    for each in objects_in(sent):
        if each.get("type") == "mrkdwn":
            assert re.fullmatch(r"\*[A-Za-z ,’]+\*", each["text"])
        elif each.get("type") == "plain_text":
            assert each["emoji"] is False and not ACTIVE.search(each["text"])
        elif each.get("type") == "section":
            assert each["expand"]
    assert not re.search(r"[<*@]|:tada:|example\.com", sent[0]["text"] + sent[2]["text"])
    assert not any(sent[0][name] for name in ("mrkdwn", "unfurl_links", "unfurl_media", "link_names"))


def test_approve_is_offered_only_for_a_call_that_is_shown_whole(channel, slack, agent):
    secret = {"type": "object", "properties": {"pin": {"writeOnly": True}}}
    key = "sk-" + "a1" * 20
    cases = [
        ("", {"arguments": {"text": "x" * 2900}, "data": {"risk_level": "high", "purpose": key * 999}}),
        ("", {"hitl_type": "confirm", "data": {"action": "Delete the branch"}}),
        ("critical", {"data": {"risk_level": "critical"}}),
        ("too long", {"arguments": {"text": "x" * 3000}}),
        ("too long", {"arguments": {"text": "&" * 700}}),
        ("too long", {"arguments": {"text": "\n" * 70 + "rm -rf /"}}),
        ("too long", {"arguments": {"items": list(range(100_000))}}),
        ("too long", {"data": dict.fromkeys(("message", "details", "context"), "x" * 2900)}),
        ("too long", {"data": {"details": "x" * 100_000}}),
        ("too long", {"hitl_type": "ask_user", "data": {"options": list(range(11))}}),
        ("masked", {"arguments": {"pin": 12}, "schema": secret}),
        ("masked", {"arguments": {"command": f"curl -u {key}"}}),
        ("masked", {"hitl_type": "confirm", "data": {"action": f"Use {key}"}}),
        ("invisible", {"arguments": {"to": "a\u202eb"}}),
        ("invisible", {"arguments": {"a\u200b": ["\ud800"]}}),
        ("invisible", {"tool_name": "re\u200bfund"}),
        ("invisible", {"hitl_type": "ask_user", "data": {"options": ["Yes\u2060"]}}),
        ("a plan", {"hitl_type": "plan", "arguments": {"tasks": []}}),
        ("already have run", {"hitl_type": "tool_outcome", "tool_name": "refund", "arguments": {}}),
        ("sign-in", {"hitl_type": "external_auth", "data": {"auth_url": "https://example.com/"}}),
        ("a form", {"hitl_type": "ask_user", "schema": {"type": "object"}}),
    ]
    for obstacle, fields in cases:
        request, message = channel.ask(**fields)
        assert str(request.id) in buttons_of(message)["open"]["url"]
        assert set(buttons_of(message)) == {"deny", "open"} | (set() if obstacle else {"approve"}), fields
        assert obstacle in words_of(message)
    assert key[:12] not in str(slack.calls)

    calls = {
        "calls": [{"name": "a", "arguments": {}}, {"name": "b", "arguments": {"n": 1}}],
        "warning": "Both.",
    }
    changes = {"tool_name": "apply_changes", "arguments": {"summary": "Fix it."}}
    for driver, obstacle, fields in (
        (Driver.AGUI, "several calls", {"data": calls, "metadata": {"covers_calls": True}}),
        (Driver.HOSTED, "the changes", changes | {"metadata": {SHOWS_CHANGES: True}}),
        (Driver.HOSTED, "view of its own", {"data": {"template": "refund.html"}}),
    ):
        run = external_run(agent)
        type(run).objects.filter(pk=run.pk).update(driver=driver)
        ask(run, "confirm", **fields)
        channel.sender.send_due()
        assert obstacle in words_of(slack.messages[-1]) and "approve" not in buttons_of(slack.messages[-1])


def test_one_message_follows_its_request_wherever_it_is_decided(channel, slack, admin, reviewer):
    add_target("same channel", "slack", CHANNEL, ["request.opened"], by=admin.caller)
    leads = add_group("leads", reviewer)
    deadlines = {"remind_after": 60, "escalate_after": 120, "escalate_to": leads, "expire_after": 600}
    Queue.objects.create(project=admin.project, name="all", **deadlines)

    def shown(message):
        channel.sender.send_due()
        return words_of(message)

    request, message = channel.ask()
    Assignment.objects.update(remind_at=timezone.now(), escalate_at=timezone.now())
    remind_and_escalate()
    assert "Escalated. Assigned to leads.\nStill waiting after a reminder.\nExpires <!date" in shown(message)
    say(reviewer, request)
    assert "Approved by reviewer." in shown(message) and not SlackMessage.objects.get().is_watched
    withdraw_approval(request, by=reviewer.caller)
    assert "Cancelled by reviewer.\nReason: The approval was withdrawn." in shown(message)

    request, message = channel.ask()
    HitlRequest.objects.filter(pk=request.pk).update(expires_at=timezone.now() - timedelta(seconds=1))
    expire_requests()
    assert "expired before anyone answered" in shown(message)

    request, message = channel.ask()
    abort(request.invocation, by=admin.caller)
    assert "The run ended" in shown(message)
    delete_run(fresh(request.invocation), by=admin.caller)
    calls = len(slack.calls)
    channel.sender.send_due()
    assert (len(slack.calls), len(slack.messages), SlackMessage.objects.count()) == (calls, 3, 2)


def test_a_change_during_an_update_is_sent_after_it(channel, reviewer, monkeypatch):
    request, message = channel.ask()
    say(reviewer, request)
    update = api.update
    with monkeypatch.context() as patch:
        patch.setattr(api, "update", lambda *a: (update(*a), withdraw_approval(request, by=reviewer.caller)))
        channel.sender.send_due()
    assert "Approved" in words_of(message)
    channel.sender.send_due()
    assert "Cancelled" in words_of(message)


def test_a_late_update_from_a_worker_that_lost_the_lease_is_repaired(channel, reviewer, monkeypatch):
    request, message = channel.ask()
    say(reviewer, request)
    update, is_holder = api.update, [True]

    def freeze_then_update(*arguments):
        monkeypatch.setattr(api, "update", update)
        is_holder.clear()
        withdraw_approval(request, by=reviewer.caller)
        channel.sender.send_due()
        update(*arguments)

    monkeypatch.setattr(api, "update", freeze_then_update)
    Sender(channel.workspace, lambda: bool(is_holder)).send_due()
    assert "Approved" in words_of(message)
    channel.sender.send_due()
    assert "Cancelled" in words_of(message)


def test_nobody_is_asked_about_what_is_already_decided(channel, slack, admin, agent):
    say(admin, ask(external_run(agent)))
    add_rule(admin, "deny")
    ask(external_run(agent))
    channel.sender.send_due()
    assert not slack.messages and not SlackMessage.objects.filter(is_watched=True).exists()


def test_a_models_verdict_is_shown_as_a_models_and_a_call_that_it_allows_gets_no_message(
    channel, slack, admin, agent
):
    screening = Screening.objects.create(project=admin.project, model="sample", policy="Small refunds only.")
    request, message = channel.ask()
    apply_opinion(screening.jobs.get(), screening, Opinion(ModelVerdict.UNSAFE, "Too large, <!here>."))
    channel.sender.send_due()
    assert "may be wrong*\nUnsafe, says the model sample. Too large, ‹!here>." in words_of(message)
    assert "calls this unsafe" in buttons_of(message)["approve"]["confirm"]["text"]["text"]

    add_rule(admin, "allow", screened=True)
    admin.project.rules.update(spot_check=0)
    request = ask(external_run(agent))
    channel.sender.send_due()
    apply_opinion(screening.jobs.get(), screening, Opinion(ModelVerdict.SAFE, "It is small."))
    channel.sender.send_due()
    assert fresh(request).is_approved and slack.messages == [message]


def test_a_lost_reply_makes_no_second_message(channel, slack, agent, reviewer):
    slack.faults["chat.postMessage"] = [500, LOSE_REPLY]
    request = ask(external_run(agent))
    channel.sender.send_due()
    retry(channel)
    (message,) = slack.messages
    slack.messages += [message | {"bot_id": "BOTHER", "ts": f"{time.time() + n:.6f}"} for n in (1, 2, 3)]
    say(reviewer, request)
    retry(channel)
    assert slack.count("chat.postMessage") == 2 and "Approved by reviewer." in words_of(message)
    assert SlackMessage.objects.get().ts == message["ts"]


def test_a_429_pauses_the_channel_and_then_updates_and_high_risk_go_first(channel, slack, agent, reviewer):
    request, _ = channel.ask()
    slack.retry_after, slack.faults["chat.postMessage"] = 600, [429]
    for risk in ("low", "high"):
        ask(external_run(agent), data={"risk_level": risk})
    channel.sender.send_due()
    say(reviewer, request)
    slack.calls.clear()
    channel.sender.send_due()
    assert not slack.calls and channel.sender.pauses[CHANNEL].until > time.monotonic() + 300

    retry(channel)
    assert [method for method, _ in slack.calls] == ["chat.update", "chat.postMessage", "chat.postMessage"]
    assert "High risk" in words_of(slack.messages[1])


def test_failures_show_on_the_page_and_spare_other_channels(channel, slack, admin, agent, reviewer):
    add_target(
        "other", "slack", "https://sample.slack.com/archives/C0SAMPLE02", ["request.opened"], by=admin.caller
    )
    slack.faults["chat.postMessage"] = ["not_in_channel"]
    request, message = channel.ask()
    assert message["channel"] == "C0SAMPLE02"
    assert "Invite the app to the channel." in admin.pages.get("/settings/slack/").text
    assert "not_in_channel" not in reviewer.pages.get("/settings/slack/").text
    retry(channel)
    assert len(slack.messages) == 2 and "not_in_channel" not in admin.pages.get("/settings/slack/").text

    slack.messages.clear()
    say(reviewer, request)
    retry(channel), retry(channel)
    assert slack.count("chat.update") == 2 and "Given up" in admin.pages.get("/settings/slack/").text


def test_a_restore_takes_approve_away_and_posts_nothing_twice(channel, slack, reviewer):
    request, message = channel.ask()
    click = slack.click(channel.link(reviewer), message, "approve")
    SlackMessage.objects.update(ts="")  # The backup was made before the post.
    hold_unfinished(may_have_run=True)
    channel.receive(click)
    assert fresh(request).is_pending and "restored from a backup" in slack.told("UREVIEWER")
    assert slack.messages == [message] and "approve" not in buttons_of(message)


def test_a_channel_is_checked_and_can_be_tested(channel, slack, admin, settings):
    send_test(channel.target, by=admin.caller)
    deliveries.deliver(channel.target.pk)
    assert "This is a test" in words_of(slack.messages[0])
    with pytest.raises(Invalid, match="not its name"):
        add_target("named", "slack", "#approvals", ["request.opened"], by=admin.caller)
    settings.SAYSO_SLACK = False
    with pytest.raises(Invalid, match="which is off"):
        add_target("early", "slack", CHANNEL, ["request.opened"], by=admin.caller)
