import email
import email.policy
import json
import re
from unittest.mock import Mock

import pytest
from aiosmtpd.controller import Controller
from django.utils import timezone
from standardwebhooks.webhooks import Webhook

from reviews.actions.answers import answer
from reviews.models.groups import Group
from reviews.models.notifications import Delivery, NotificationEvent, Target
from reviews.notifications import deliveries
from reviews.notifications.content import inert
from reviews.notifications.targets import add_target
from runs.actions.control import abort
from runs.protocol.answers import Answer
from tests.support.processes import free_port, until
from tests.support.receiver import Receiver
from tests.support.runs import ask, external_run

pytestmark = pytest.mark.django_db(transaction=True)

LOGIN = {"type": "object", "properties": {"password": {"type": "string", "writeOnly": True}}}


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


class Mailbox:
    def __init__(self):
        self.mail = []

    async def handle_DATA(self, server, session, envelope):
        self.mail.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@pytest.fixture
def mailbox():
    box, port = Mailbox(), free_port()
    box.address = f"mailto://127.0.0.1:{port}?from=sayso@example.com&to=team@example.com"
    controller = Controller(box, hostname="127.0.0.1", port=port, ready_timeout=60)
    controller.start()
    yield box
    controller.stop()


def deliver_now(target):
    Target.objects.update(rests_until=timezone.now())
    Delivery.objects.update(due_at=timezone.now())
    deliveries.deliver(target.pk)


def test_webhooks_are_signed_masked_and_never_hold_up_an_answer(site, admin, agent, receiver):
    _, secret = add_target("ledger", "webhook", receiver.url, NotificationEvent.values, by=admin.caller)
    receiver.is_open.clear()
    site.start()
    run = external_run(agent)
    request = ask(run, tool_name="log_in", arguments={"password": "hunter22"}, schema=LOGIN)
    until(lambda: receiver.posts)

    denial = {"decision": "deny", "reason": "hunter22 is old"}
    assert site.api(admin).post(f"/requests/{request.hitl_id}/answer", json=denial).status_code == 200
    abort(run, by=admin.caller)
    receiver.is_open.set()
    until(lambda: Delivery.objects.filter(status="sent").count() == 3)

    news = [Webhook(secret).verify(body, headers) for headers, body in receiver.posts]
    assert list(dict.fromkeys(each["type"] for each in news)) == [
        "request.opened",
        "request.resolved",
        "run.ended",
    ]
    assert (news[-2]["data"]["outcome"], news[-2]["data"]["by"]) == ("denied", "owner")
    assert "hunter22" not in json.dumps(news)


def test_a_failing_webhook_is_retried_under_one_id_then_given_up(admin, agent, receiver):
    target, _ = add_target("ledger", "webhook", receiver.url, [NotificationEvent.OPENED], by=admin.caller)
    receiver.status = 500
    ask(external_run(agent))
    deliveries.deliver(target.pk)
    deliveries.deliver(target.pk)
    assert len(receiver.posts) == 1
    for _ in range(10):
        deliver_now(target)
    assert len(receiver.posts) == len(deliveries.RETRY_SECONDS) + 1
    assert "It answered 500." in admin.pages.get("/settings/notifications/").content.decode()

    receiver.status = 204
    admin.pages.post(f"/settings/notifications/deliveries/{Delivery.objects.get(status='failed').pk}/")
    deliveries.deliver(target.pk)
    assert Delivery.objects.get().status == "sent"
    assert len({headers["webhook-id"] for headers, _ in receiver.posts}) == 1


def test_a_burst_becomes_one_email_in_which_agents_text_is_text(admin, agent, mailbox):
    target, _ = add_target("team", "apprise", mailbox.address, [NotificationEvent.OPENED], by=admin.caller)
    first = ask(external_run(agent))
    deliveries.deliver(target.pk)
    assert first.get_absolute_url() in mailbox.mail[0].get_body(["plain"]).get_content()

    burst = [ask(external_run(agent)) for _ in range(3)]
    ask(external_run(agent), "ask_user", data={"message": '<a href="https://evil.example">Pay</a>\r\nBcc: x'})
    answer(burst[0], Answer(decision="deny"), by=admin.caller)
    deliveries.deliver(target.pk)
    assert len(mailbox.mail) == 1
    deliver_now(target)
    (digest,) = mailbox.mail[1:]
    assert digest["Subject"] == "Sayso (default): 3 requests need an answer"
    assert not re.search("<a|https://evil", digest.get_body(["html", "plain"]).get_content())
    assert Delivery.objects.get(status="skipped").data["id"] == str(burst[0].id)


DISCORD = f"discord://123456789012345678/{'a' * 64}"
SMS = f"twilio://AC{'a' * 32}:{'b' * 32}@15551234567/15557654321"


@pytest.mark.parametrize(
    ("address", "field", "limit", "count"),
    [
        (DISCORD, "content", 2000, 14),
        (DISCORD, "content", 2000, 25),
        (SMS, "Body", 160, 1),
        (SMS, "Body", 160, 3),
    ],
)
def test_a_message_fits_its_service_and_accounts_for_every_request(
    admin, agent, monkeypatch, address, field, limit, count
):
    sent = []

    def post(url, data, **options):
        sent.append((json.loads(data) if isinstance(data, str) else data)[field])
        return Mock(status_code=200, headers={}, content=b"{}")

    monkeypatch.setattr("requests.post", post)  # These services have one fixed address.
    target, _ = add_target("chat", "apprise", address, [NotificationEvent.OPENED], by=admin.caller)
    run = external_run(agent)
    links = [
        ask(run, tool_name="refund", arguments={"why": "broken " * 30}).get_absolute_url()
        for _ in range(count)
    ]
    deliveries.deliver(target.pk)
    (text,) = sent
    assert len(text) <= limit and not Delivery.objects.exclude(status="sent").exists()
    shown = sum(link in text for link in links)
    if count == 1:
        assert shown == 1
    elif limit == 160:
        assert f"{count} requests need an answer" in text and text.endswith("/inbox/?project=default")
    else:
        assert shown > 5 and f"And {count - shown} more." in text


def test_chat_markup_is_made_inert():
    assert not re.search(
        r"[<>\[\]@*`\n\u202e]|://", inert("<!channel> @here [x](https://a.example) *b*\n`c`\u202e")
    )


def test_a_target_hears_only_what_it_asked_for(admin, agent, outsider, receiver):
    leads = Group.objects.create(project=admin.project, name="leads")
    add_target("risky", "webhook", receiver.url, [NotificationEvent.OPENED], min_risk=3, by=admin.caller)
    add_target("leads", "webhook", receiver.url, [NotificationEvent.OPENED], group=leads, by=admin.caller)
    add_target("theirs", "webhook", receiver.url, [NotificationEvent.OPENED], by=outsider.caller)
    for risk in ("low", "high"):
        ask(external_run(agent), data={"risk_level": risk})
    assert [(each.target.name, each.data["risk"]) for each in Delivery.objects.all()] == [("risky", "high")]


def test_only_admins_set_targets_and_an_address_is_never_shown_again(admin, reviewer):
    form = {"name": "ledger", "kind": "webhook", "events": [NotificationEvent.OPENED], "min_risk": 0}
    good = form | {"address": "http://127.0.0.1:1/private-path"}
    assert reviewer.pages.post("/settings/notifications/", good).status_code == 403
    for kind in Target.Kind.values:
        refused = admin.pages.post(
            "/settings/notifications/", form | {"kind": kind, "address": "nonsense://"}
        )
        assert (refused.status_code, b"Address: This" in refused.content) == (422, True)
    assert b"whsec_" in admin.pages.post("/settings/notifications/", good).content
    stored = str(Target.objects.values().get()) + admin.pages.get("/settings/notifications/").content.decode()
    assert "private-path" not in stored and "whsec_" not in stored
