"""The real SDK's socket against the stand-in, in this process and in real workers."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from django.db import transaction
from django.utils import timezone
from playwright.sync_api import expect

from reviews.models.slack import SlackConnection
from reviews.notifications.slack import envelopes
from reviews.notifications.slack.lease import Lease, current_connection
from reviews.notifications.slack.socket_mode import Service
from runs.actions.locks import lock_request
from runs.models import AuditEntry
from tests.support.browser import assert_accessible, wait_until_live
from tests.support.processes import ROOT, until
from tests.support.runs import ask, at_once, external_run, fresh
from tests.support.slack import APP_TOKEN, BOT_TOKEN, words_of

# The worker imports this file of agents, which so can say what the process has loaded.
WATCHER = """
import json, pathlib, sys, threading, time

def watch():
    while not pathlib.Path("look").exists():
        time.sleep(0.05)
    names = [*sys.modules, *(each.name for each in threading.enumerate())]
    print("LOADED", json.dumps([each for each in names if each.startswith("slack")]), flush=True)

threading.Thread(target=watch, daemon=True).start()
from runs.agent import Agent
idle = Agent(name="idle")
"""


def test_one_process_holds_the_lease_until_it_expires_or_is_released(transactional_db, settings):
    leases = [Lease() for _ in range(4)]
    assert at_once(*(each.keep for each in leases)) == [None] * 4
    (holder,) = [each for each in leases if each.is_held()]
    heir = next(each for each in leases if each is not holder)

    SlackConnection.objects.update(lease_until=timezone.now())
    heir.keep()
    with pytest.MonkeyPatch.context() as patch:
        later = time.monotonic() + settings.SAYSO_LEASE_SECONDS
        patch.setattr(time, "monotonic", lambda: later)
        assert not holder.is_held()
        holder.keep()
    holder.release()
    assert heir.is_held() and not holder.is_held() and current_connection().is_held
    heir.release()
    holder.keep()
    assert holder.is_held()


@pytest.mark.slow
def test_the_socket_recovers_from_errors_drops_and_refreshes(
    channel, slack, admin, reviewer, settings, caplog
):
    service, user = Service(), channel.link(reviewer)

    def run_until(condition):
        def tick():
            service.keep_lease(), service.keep_connected(), service.send_due()
            return condition()

        return until(tick)

    settings.SAYSO_SLACK_BOT_TOKEN = f"{BOT_TOKEN}-revoked"
    slack.faults["apps.connections.open"] = [429]
    try:
        run_until(lambda: current_connection().error)
        assert "refused SAYSO_SLACK_BOT_TOKEN: invalid_auth" in admin.pages.get("/settings/slack/").text
        settings.SAYSO_SLACK_BOT_TOKEN = BOT_TOKEN
        run_until(lambda: current_connection().is_connected)
        assert "ratelimited" in current_connection().error and slack.count("apps.connections.open") == 2

        for count, disturb in enumerate((slack.drop, slack.ask_to_reconnect), 2):
            request, message = channel.ask(arguments={"text": "é" * 2500})
            disturb()
            run_until(lambda count=count: slack.connections == count and len(slack.sockets) == 1)
            click = slack.click(user, message, "approve")
            slack.send(click), slack.send(click)
            run_until(lambda message=message: "Approved by reviewer." in words_of(message))
            assert request.votes.count() == 1 and not slack.private

        SlackConnection.objects.update(holder="another")
        settings.SAYSO_LEASE_SECONDS = 0.001
        run_until(lambda: not slack.sockets)
    finally:
        service.hang_up()
    assert BOT_TOKEN not in caplog.text and APP_TOKEN not in caplog.text


def test_a_killed_worker_loses_no_click_and_another_takes_over(
    site, channel, slack, agent, reviewer, settings, monkeypatch
):
    """With PostgreSQL there are two workers. In embedded mode the one process starts again."""
    site.env["SAYSO_LEASE_SECONDS"] = "8"
    holder, user = site.start().worker, channel.link(reviewer)
    until(lambda: slack.sockets)
    heir = site.start_worker() if settings.SAYSO_SCALED else None
    request = ask(external_run(agent))
    (message,) = until(lambda: slack.messages)
    click = slack.click(user, message, "approve")

    if heir:
        with transaction.atomic():
            lock_request(request)  # The click is acknowledged, but cannot be applied yet.
            slack.send(click)
            holder.stop()
    else:
        holder.stop()
        monkeypatch.setattr(envelopes.clicks, "finish", lambda *_: None)
        envelopes.receive("interactive", click, channel.workspace, lambda _: None)
        assert fresh(request).is_pending
        heir = site.start().worker

    until(lambda: "Approved by reviewer." in words_of(message) and slack.connections > 1)
    slack.send(click)
    heir.stop(signal.SIGTERM)
    assert AuditEntry.objects.filter(action="request.answered").count() == 1
    assert (len(slack.messages), slack.most_at_once, slack.private) == (1, 1, [])
    assert not current_connection().is_held
    assert not any(token in each.output for each in site.processes for token in (BOT_TOKEN, APP_TOKEN))


@pytest.mark.any_mode
def test_a_member_links_in_the_browser(site, slack, visit, reviewer):
    site.start()
    page = visit(reviewer, "/settings/slack/")
    until(lambda: current_connection() and current_connection().is_connected)
    page.get_by_role("button", name="Link my Slack user").click()
    expect(page.locator("#slack")).to_contain_text("To Sample workspace")
    command = page.locator("#secret").inner_text().removeprefix("/sayso ")
    wait_until_live(page)
    assert "confirm that you are UME" in words_of(slack.send(slack.command("UME", command), "slash_commands"))
    confirm = page.get_by_role("button", name="Confirm: this is me")
    expect(confirm).to_be_visible()
    page.reload()
    confirm.click()
    expect(page.locator("#slack")).to_contain_text("Linked to sample.ume")
    assert_accessible(page)


@pytest.mark.any_mode
def test_while_slack_is_off_nothing_of_it_is_loaded_or_started(site, admin, agent):
    site.agents(WATCHER).start()
    request = ask(external_run(agent))
    assert site.api(admin).post(f"/requests/{request.hitl_id}/answer", json={"decision": "deny"}).is_success
    (site.folder / "look").touch()
    until(lambda: "LOADED" in site.worker.output)
    assert json.loads(site.worker.output.partition("LOADED")[2].splitlines()[0]) == []
    assert current_connection() is None


@pytest.mark.slow
@pytest.mark.any_mode
@pytest.mark.parametrize(
    ("bot", "app", "cause"), [(BOT_TOKEN, "", "Set both"), (APP_TOKEN, BOT_TOKEN, "starts with xoxb-")]
)
def test_wrong_tokens_are_named_but_not_shown(bot, app, cause):
    tokens = {"SAYSO_SLACK_BOT_TOKEN": bot, "SAYSO_SLACK_APP_TOKEN": app}
    command = [sys.executable, ROOT / "manage.py", "check"]
    ended = subprocess.run(command, env=os.environ | tokens, capture_output=True, text=True)
    assert ended.returncode and cause in ended.stderr and "sample" not in ended.stderr
