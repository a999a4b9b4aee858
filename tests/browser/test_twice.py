"""Every form is double-clicked in Chromium. Each POST reaches the server twice, and its first reply is lost.

The forms are found in the URL table, so a new one fails this test until a step below sends it.
"""

import io
import re
from contextlib import contextmanager
from dataclasses import dataclass
from queue import Queue
from threading import Lock, Thread
from uuid import uuid4

import pytest
from django.apps import apps
from django.core.handlers.wsgi import WSGIHandler
from django.core.servers.basehttp import ThreadedWSGIServer
from django.test.testcases import QuietWSGIRequestHandler
from django.urls import resolve
from django.utils import timezone
from playwright.sync_api import expect

import reviews.urls
import runs.urls
from reviews.models.notifications import Delivery
from runs.actions.control import abort
from runs.agent import Agent
from runs.models import Invocation, Rule, State
from tests.support.agents import host, run_agent
from tests.support.browser import Visitors
from tests.support.evals import finish_evals
from tests.support.labels import label, refund_run
from tests.support.model import Turn
from tests.support.run_page import finish
from tests.support.runs import ask, external_run
from tests.support.teams import say
from tests.support.workspaces import Coder, apply, make_project, require_sandbox, write

# Where someone is in the inbox, and their sign-in. Neither is the effect of a form.
BOOKKEEPING = {"reviews.Claim", "sessions.Session"}
# Anyone may open these, so `page` does not guard them. A repeat signs in or out again, or is refused.
SIGNING_IN = {
    "login/",
    "login/link/<int:user_id>/<token>/",
    "logout/",
    "setup/<token>/",
    "demo/<int:user_id>/<token>/",
}
PASSWORD = "a long enough password"


def stored_rows():
    models = [each for each in apps.get_models(include_auto_created=True) if each._meta.managed]
    tables = {each._meta.label: each for each in models if each._meta.label not in BOOKKEEPING}
    return {name: list(model._base_manager.order_by("pk").values_list()) for name, model in tables.items()}


@dataclass
class Post:
    route: str
    statuses: tuple[int, int]
    changed_again: list[str]


class TwiceServer:
    """The real pages with no worker, so that only the forms change the database."""

    def __init__(self):
        self.django, self.posts, self.one_at_a_time = WSGIHandler(), Queue(), Lock()
        self.server = ThreadedWSGIServer(("127.0.0.1", 0), QuietWSGIRequestHandler)
        self.server.set_app(self.respond)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        Thread(target=self.server.serve_forever, daemon=True).start()

    def respond(self, environ, start_response):
        with self.one_at_a_time:
            if environ["REQUEST_METHOD"] != "POST":
                return self.django(environ, start_response)
            body = environ["wsgi.input"].read()
            lost = self.django(environ | {"wsgi.input": io.BytesIO(body)}, lambda *_: None)
            before = stored_rows()
            response = self.django(environ | {"wsgi.input": io.BytesIO(body)}, start_response)
            changed = [name for name, rows in stored_rows().items() if rows != before[name]]
            route = resolve(environ["PATH_INFO"]).route
            self.posts.put(Post(route, (lost.status_code, response.status_code), changed))
            return response


class Admin:
    """Someone who double-clicks everything."""

    def __init__(self, page):
        self.page = page

    def at(self, path, **typed):
        self.page.goto(path)
        return self.type(**typed)

    def type(self, **typed):
        for name, text in typed.items():
            self.page.locator(f"[name={name}]:visible").last.fill(text)
        return self

    @contextmanager
    def posting(self, *statuses):
        def is_the_post(response):
            # Claims and the rule editor's previews are posted without a press.
            is_unasked = re.search("/(claim|release)/$|/rules/", response.url)
            request = response.request
            return request.method == "POST" and (request.is_navigation_request() or not is_unasked)

        with self.page.expect_response(is_the_post) as reply:
            yield
        assert reply.value.status in statuses, (reply.value.url, reply.value.status)
        if reply.value.request.is_navigation_request() or "hx-redirect" in reply.value.headers:
            self.wait_for_the_next_page()

    def wait_for_the_next_page(self):
        expect(self.page.locator("html:not([data-pressed])")).to_be_attached()
        self.page.wait_for_load_state()

    def press(self, name, within="main", statuses=(200, 204, 302)):
        button = self.page.locator(within).get_by_role("button", name=re.compile(f"^{name}")).last
        self.page.evaluate("document.documentElement.dataset.pressed = ''")
        with self.posting(*statuses):
            button.dblclick()
        return self

    def confirm(self, name, within="main"):
        self.press(name, within, statuses=(428,))
        expect(self.page.locator("#confirmation li").first).to_be_visible()
        return self.press("(?!Cancel)", "#confirmation")

    def follow(self, link):
        self.page.get_by_role("link", name=link, exact=True).first.click()
        self.page.wait_for_load_state()
        return self


@pytest.fixture
def server(transactional_db):
    twice = TwiceServer()
    yield twice
    twice.server.shutdown()
    twice.server.server_close()


def use_settings(me, reviewer):
    me.at("/settings/members/", username="second", password=PASSWORD).press("Add")
    me.confirm("Remove", "tr:has-text('second')")
    me.page.get_by_label("Member").select_option(reviewer.name)
    me.confirm("Give the right").confirm("Take the right away", f"tr:has-text('{reviewer.name}')")
    me.at("/settings/tokens/", name="pipeline").press("Create a token")
    secret = me.page.locator("#secret").inner_text()
    me.page.reload()
    expect(me.page.locator("#secret")).to_have_text(secret)
    expect(me.page.locator("tr:has-text('pipeline')")).to_have_count(1)
    me.confirm("Revoke", "tr:has-text('pipeline')")
    expect(me.page.locator("#notices p")).to_contain_text(["no longer works"])
    me.at("/settings/connect/", name="laptop").press("Make a token")

    me.at("/settings/queues/", name="leads").press("Add the group").press("Save").confirm("Delete")
    me.at("/settings/queues/new/", name="Money").press("Save the queue").follow("Money").confirm("Delete")
    me.at("/settings/notifications/", name="ledger", address="http://127.0.0.1:1/")
    me.page.get_by_label("Kind").select_option("webhook")
    me.press("Add the target").press("Send a test")
    Delivery.objects.update(status="failed")
    me.at("/settings/notifications/").press("Send again").confirm("Remove")
    me.at("/settings/slack/").press("Link my Slack user")
    me.at("/settings/agents/", name="remote", url="http://127.0.0.1:1/").press("Register")
    me.follow("Change remote").press("Save").follow("Change remote").confirm("Remove this agent")

    me.at("/rules/new/", name="Never", tool="drop_table")
    me.page.locator("[name=effect][value=deny]").check()
    me.press("Save the rule")
    me.follow("Never").press("Save the rule")
    Rule.objects.update(suspended_at=timezone.now(), suspended_by_request=uuid4())
    me.follow("Never").press("Resume the rule").follow("Never").confirm("Delete")


def use_inbox(me, admin, agent):
    run = external_run(agent)
    first, second, third, denied = (ask(run) for _ in range(4))
    me.at(first.get_absolute_url(), comment="Looks large.").press("Comment")
    me.press("Reassign").at(first.get_absolute_url()).press("Skip")
    me.at(first.get_absolute_url()).press("Approve")
    me.at(first.get_absolute_url()).press("Withdraw", "#detail")
    me.at("/inbox/")
    for each in (second, third):
        me.page.locator(f"[name=id][value='{each.id}']").check()
    me.page.locator("#bulk").get_by_role("button").first.click()
    me.press("Cancel", "#detail")
    me.page.locator("#bulk").get_by_role("button").first.click()
    me.press("Approve 2", "#detail")
    me.at(denied.get_absolute_url())
    with me.page.expect_response("**/claim/"):
        me.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    say(admin, denied, "deny", reason="Too much.")
    me.at(f"/settings/memory/lesson/{denied.id}/").press("Save")
    me.follow("Edit").confirm("Delete")


def use_runs(me, admin, agent):
    run = external_run(agent)
    url = run.get_absolute_url()
    me.at(url, text="Hurry.").press("Send").press("Pause").at(url).press("Resume").at(url).confirm("Abort")
    me.at(f"{url}delete/").press("Delete")

    hosted = run_agent(admin, "support", "Hello.")
    url = hosted.get_absolute_url()
    me.at(f"{url}fork/?block={hosted.blocks.get(kind='text').block_id}", message="And?").press(
        "Start the fork"
    )
    me.at(url, text="One more thing.").press("Send")
    failed = Invocation.objects.filter(session=hosted.session).latest("created_at")
    finish(failed, State.FAILED, error="The model is down.")
    me.at(failed.get_absolute_url()).press("Retry")
    abort(failed, by=admin.caller)
    me.at(f"/sessions/{hosted.session_id}/delete/").press("Delete")
    me.at("/runs/").page.get_by_role("button", name="Start a run").click()
    me.type(input="Hello.").press("Start", "#start")

    finish(external_run(agent))
    me.at("/settings/retention/?days=0").press("Delete")
    me.at("/runs/import/").page.get_by_label("Files").set_input_files(
        {"name": "runs.json", "mimeType": "application/json", "buffer": b"[]"}
    )
    me.press("Import").confirm("Stop")


def use_screening(me):
    me.at("/settings/screening/", policy="Small refunds are safe.", model="judge").press("Turn screening on")
    me.press("Run on").page.locator("[name=policy]").fill("A draft.")
    me.press("Stop")
    expect(me.page.locator("#start-backtest")).to_be_visible()
    expect(me.page.locator("[name=policy]")).to_have_value("A draft.")
    me.confirm("Turn off")


def use_workspace(me, coder):
    require_sandbox()
    run = coder.run(write("app.py", "new"), apply())
    me.at(f"/runs/{run.id}/changes/").confirm("Revert to before this").confirm("Undo this revert")
    expect(me.page.locator(".changes-file")).to_contain_text("+new")
    me.page.go_back()  # Not to the question, which the browser would offer to send again.
    expect(me.page.get_by_role("heading", name="All changes")).to_be_visible()


def use_labels(me, admin, agent):
    first, second = (refund_run(agent, amount=amount, agent="shop") for amount in (1, 2))
    me.at(f"/annotate/runs/{first.id}/")
    for key in "1c":
        with me.posting(200):
            me.page.keyboard.press(key)
    me.at(f"/annotate/compare/{first.id}/{second.id}/").press("Tie")
    me.at("/annotate/batches/new/?agent=shop", name="Quality").press("Make the batch")
    batch = me.page.url
    me.press("Next").press("Skip").wait_for_the_next_page()
    for run in (first, second):
        label(admin, run, rating=1, settled=True)
    me.at(batch).press("Make gold").press("Close").confirm("Delete")
    label(admin, second, 1, label="good")
    me.at("/datasets/?format=kto", name="v1").press("Make the snapshot").confirm("Delete")
    me.at("/evals/new/").press("Start").press("Stop").press("Resume")
    finish_evals()
    me.at(me.page.url).press("Queue").confirm("Delete")


@pytest.mark.timeout(900)
def test_every_form_acts_once(
    server, browser, admin, reviewer, agent, model, monkeypatch, settings, tmp_path
):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    settings.SAYSO_SLACK = True  # There is no worker, so nothing connects.
    admin.user.is_superuser = True
    admin.user.set_password(PASSWORD)
    admin.user.save()
    host(monkeypatch, Agent(name="support"))
    model.play(Turn("Hello."))
    visit = Visitors(browser, server)
    try:
        me = Admin(visit(admin, "/runs/"))
        me.page.set_default_timeout(12000)
        use_settings(me, reviewer)
        use_inbox(me, admin, agent)
        use_screening(me)
        use_runs(me, admin, agent)
        use_labels(me, admin, agent)
        use_workspace(me, Coder(monkeypatch, model, admin, make_project(tmp_path)))
        me.at("/projects/new/", project="staging").press("Make the project")
        new = {"new_password1": PASSWORD * 2, "new_password2": PASSWORD * 2}
        me.at("/settings/password/", old_password=PASSWORD, **new).press("Change it")
    finally:
        visit.close()

    posts = list(server.posts.queue)
    assert not visit.errors
    assert [post for post in posts if post.changed_again or len(set(post.statuses)) > 1] == []
    pages = [*runs.urls.urlpatterns, *reviews.urls.urlpatterns]
    unguarded = {str(each.pattern) for each in pages if not hasattr(each.callback, "methods")}
    assert unguarded == SIGNING_IN | {"client/sayso-client.zip", "v1/traces"}
    forms = {str(each.pattern) for each in pages if "POST" in getattr(each.callback, "methods", ())}
    assert forms - {post.route for post in posts if post.statuses[0] < 400} == set()
