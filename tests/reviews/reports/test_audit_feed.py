"""`GET /audit`, the auditor's token, and sign-ins in the log."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Event

import pytest
from asgiref.sync import async_to_sync
from axes.models import AccessAttempt
from channels.testing import HttpCommunicator, WebsocketCommunicator
from django.core.management import call_command
from django.db import connection, transaction
from django.db.models import QuerySet
from django.test import Client
from django.utils import timezone
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentsite.asgi import application
from reviews.actions import audit_feed
from runs.actions import sign_ins
from runs.actions.audit import audit
from runs.models import AuditEntry
from runs.urls import socket_urlpatterns, waiting_urlpatterns
from tests.guarantees.test_8_no_self_approval_and_no_crossing import api_routes, filled, page_routes
from tests.support.people import Api, Member
from tests.support.runs import ask, external_run

PASSWORD = "a long enough password"


class Collector:
    def __init__(self, api, **query):
        self.api, self.query, self.seen = api, {"action": "sample"} | query, []

    def read_page(self):
        page = self.api.get("/audit", self.query).json()
        self.query["cursor"] = page["cursor"]
        self.seen += [each["subject"] for each in page["items"]]
        return page["next"]

    def catch_up(self):
        while self.read_page():
            pass
        return self.seen


def write(member, *subjects):
    for subject in subjects:
        audit("sample.written", subject, by=member.caller)


@pytest.fixture
def auditor_token(admin, capsys):
    call_command("token", "--auditor", "logs")
    return capsys.readouterr().out.strip()


def test_a_collector_follows_with_the_pages_filters(admin, outsider, reviewer, agent, auditor_token):
    collector = Collector(Api(auditor_token), limit=2)
    assert collector.catch_up() == []
    write(admin, "a", "b")
    write(outsider, "theirs")
    write(reviewer, "c")
    assert collector.catch_up() == collector.catch_up() == ["a", "b", "c"]
    today = timezone.now().date()
    for query, subjects in [
        ({"actor": "reviewer"}, ["c"]),
        ({"q": "B", "since": today - timedelta(days=1)}, ["b"]),
        ({"until": today - timedelta(days=2)}, []),
    ]:
        assert Collector(admin.api, **query).catch_up() == subjects
    run = external_run(agent)
    admin.api.post(f"/requests/{ask(run).hitl_id}/answer", {"decision": "approve"})
    entry = admin.api.get("/audit", {"run": run.id}).json()["items"][-1]
    assert (entry["action"], entry["detail"]["decision"]) == ("request.answered", "approve")

    assert [each.api.get("/audit").status_code for each in (reviewer, agent)] == [403, 403]
    assert outsider.api.get("/audit", {"cursor": collector.query["cursor"]}).status_code == 422
    for bad in ({"cursor": "x"}, {"since": "May"}, {"q": "x" * 201}, {"actor": "\0"}, {"limit": 0}):
        assert admin.api.get("/audit", bad).status_code == 422, bad


@settings(max_examples=8, suppress_health_check=list(HealthCheck))
@given(st.permutations(range(5)), st.sets(st.integers(0, 4)), st.integers(1, 3))
def test_in_whatever_order_ids_appear_each_is_read_once(admin, monkeypatch, order, reads, limit):
    monkeypatch.setattr(audit_feed, "BATCH", 2)
    collector = Collector(admin.api, limit=limit)
    collector.catch_up().clear()
    first = AuditEntry.objects.latest("pk").pk + 1
    for number in order:
        AuditEntry(pk=first + number, project=admin.project, action="sample.written", subject=number).save()
        if number in reads:
            collector.read_page()
    assert sorted(map(int, collector.catch_up())) == list(range(5))


def test_a_cursor_from_after_a_backup_still_gets_what_follows_the_restore(admin):
    write(admin, "kept")
    collector = Collector(admin.api)
    collector.catch_up()
    write(admin, *["lost"] * 5)
    collector.catch_up().clear()
    QuerySet(AuditEntry).filter(subject="lost").delete()
    write(admin, "new")
    assert collector.catch_up() == ["new"]


def closing_connection(work):
    try:
        return work()
    finally:
        connection.close()


@pytest.mark.only_mode("scaled")  # SQLite has one writer at a time.
def test_an_entry_that_commits_late_is_not_skipped(transactional_db, admin, agent):
    has_written, may_commit, collector = Event(), Event(), Collector(admin.api)
    asked = ask(external_run(agent))

    @transaction.atomic
    def commit_late():
        write(admin, "late")
        has_written.set()
        assert may_commit.wait(60)

    def write_many(name):
        for number in range(40):
            with transaction.atomic():
                write(admin, f"{name}{number}")
                connection.cursor().execute("SELECT pg_sleep(random() / 100)")

    def follow(reader):
        while not all(each.done() for each in writers):
            reader.read_page()
        return reader.catch_up()

    with ThreadPoolExecutor(6) as pool:
        late = pool.submit(closing_connection, commit_late)
        assert has_written.wait(60)
        write(admin, "early")
        # The open transaction holds up neither an answer nor the feed.
        assert admin.api.post(f"/requests/{asked.hitl_id}/answer", {"decision": "approve"}).status_code == 200
        assert collector.catch_up() == ["early"]
        may_commit.set()
        late.result()
        assert collector.catch_up() == ["early", "late"]
        assert AuditEntry.objects.get(subject="late").pk < AuditEntry.objects.get(subject="early").pk

        writers = [pool.submit(closing_connection, lambda name=name: write_many(name)) for name in "abcd"]
        other = pool.submit(closing_connection, lambda: follow(Collector(Api(admin.token), limit=7)))
        assert follow(collector) == other.result()
    stored = AuditEntry.objects.filter(action="sample.written").values_list("subject", flat=True)
    assert sorted(collector.seen) == sorted(stored) and len(stored) == 162


def test_an_auditors_token_reads_nothing_else(transactional_db, admin, auditor_token):
    # An agent's token of the same name owns this run.
    asked, auditor = ask(external_run(Member("logs", "agent"))), Api(auditor_token)
    for method, route in api_routes(admin):
        row_id = asked.hitl_id if "{hitl_id}" in route else asked.invocation_id
        status = auditor.send(method, filled(route, row_id), {}).status_code
        assert status == 200 if route == "/audit" else status in (401, 403), route
    for route in [*page_routes(), "/admin/", "/metrics"]:
        assert auditor.client.get(filled(route, asked.id)).status_code in (302, 401, 405), route

    bearer = (b"authorization", f"Bearer {auditor_token}".encode())
    headers = [(b"host", b"localhost"), (b"origin", b"http://localhost"), bearer]

    async def try_those_that_stay_open():
        for each in socket_urlpatterns:
            url = filled(f"/{each.pattern}".replace("<slug>", "default"), asked.invocation_id)
            socket = WebsocketCommunicator(application, url, headers)
            assert not (await socket.connect(60))[0], url
            await socket.disconnect()
        for each in waiting_urlpatterns:
            url = filled(f"/{each.pattern}".replace("<hitl_id>", asked.hitl_id), None)
            client = HttpCommunicator(application, "POST" if "agui" in url else "GET", url, headers=headers)
            assert (await client.get_response(60))["status"] == 403, url

    async_to_sync(try_those_that_stay_open)()


def logged(member):
    items = member.api.get("/audit", {"action": "user"}).json()["items"]
    return [(each["action"], each["subject"], each["detail"].get("cause")) for each in items]


@pytest.fixture
def log_in(settings, outsider):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    outsider.user.set_password(PASSWORD)
    outsider.user.save()
    return lambda name, password="wrong": Client().post("/login/", {"username": name, "password": password})


def test_sign_ins_are_logged_in_the_users_projects_without_what_was_typed(admin, outsider, log_in, caplog):
    log_in("outsider")
    for way_out in ("/logout/", "/admin/logout/"):
        log_in("outsider", PASSWORD).client.post(way_out)
    visit = [("user.signed_in", "outsider", None), ("user.signed_out", "outsider", None)]
    assert logged(outsider) == [("user.sign_in_failed", "outsider", "wrong name or password"), *visit, *visit]
    assert logged(admin) == []

    assert [log_in(PASSWORD).status_code for _ in range(6)] == [200] * 4 + [429] * 2
    assert logged(admin)[-1] == ("user.sign_in_failed", "an unknown name", "locked out")
    assert len(logged(outsider)) == 5
    stored = [list(model.objects.values()) for model in (AuditEntry, AccessAttempt)]
    assert "long" not in str(stored) + caplog.text


def test_a_flood_of_failures_is_bounded_and_hides_no_other(admin, log_in, monkeypatch):
    monkeypatch.setattr(sign_ins, "FAILURES_PER_SUBJECT", 3)
    monkeypatch.setattr(sign_ins, "FAILURES_PER_PROJECT", 5)
    for name in [*"abcdef", *["owner"] * 4]:
        log_in(name)
    assert [subject for _, subject, _ in logged(admin)] == ["an unknown name"] * 3 + ["owner"] * 2
    assert AuditEntry.objects.filter(detail__icontains="left out").count() == 2
    monkeypatch.setattr(sign_ins, "FAILURE_WINDOW", timedelta(0))
    log_in("g")
    assert len(logged(admin)) == 6
