"""Guarantee 6: a reconnected page equals a fresh page, transient events aside."""

import json
import random
from itertools import count

import pytest
from django.conf import settings
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from reviews.actions.answers import answer
from runs.actions import control
from runs.protocol.answers import Answer
from runs.protocol.events import BlockEvent
from runs.run_page.window import WINDOW
from tests.support.processes import until
from tests.support.run_page import block, call, child_of, delta, finish, patch, report
from tests.support.runs import ask, external_run, fresh

READ_DIGESTS = "[...document.querySelectorAll('[data-digest]')].map((part) => part.dataset.digest).join()"
# Every part in order, with its place and its own markup. Left out is what a page adds by itself.
READ_PAGE = """() => [...document.querySelectorAll("[data-digest]")].map((part) => {
  const own = part.cloneNode(true);
  own.querySelectorAll(".run-inside, .run-panel, time").forEach((each) => each.remove());
  const markup = [own, ...own.querySelectorAll("*")].map((each) =>
    [each.tagName, ...[...each.attributes].filter(({name, value}) => value && !name.includes("htmx"))
      .map(({name, value}) => `${name}=${value}`).sort()].join(" "));
  return [part.id, part.parentNode.id, own.textContent, markup];
})"""


class Activity:
    """Whatever may happen to a run and its children, in a seeded order."""

    def __init__(self, run, reviewer):
        self.run, self.reviewer = run, reviewer
        self.random, self.numbers = random.Random(6), count()
        self.blocks = {run: []}
        self.requests = []

    def happen(self, times):
        acts = [
            self.write,
            self.write,
            self.change,
            self.use_tool,
            self.ask,
            self.answer,
            self.delegate,
            self.steer,
        ]
        for _ in range(times):
            self.random.choice(acts)(self.random.choice(list(self.blocks)), f"b{next(self.numbers)}")

    def any_block(self, run):
        return self.random.choice([*self.blocks[run], None])

    def write(self, run, name):
        # A parent may also be a block that has yet to appear.
        parent = self.random.choice([None, self.any_block(run), f"b{int(name[1:]) + 2}"])
        report(run, block(name, parent=parent, content="Some *words*. ", status="streaming"))
        self.blocks[run].append(name)

    def change(self, run, name):
        name = self.any_block(run) or name
        changes = [delta(name, "More words. " * 40 + "\n\nNext"), patch(name, status="completed")]
        report(run, *self.random.sample([*changes, BlockEvent(name, "apply", {"content": "Anew."})], 2))

    def use_tool(self, run, name):
        report(run, *call(name, is_error=self.random.random() < 0.3))
        self.blocks[run].append(name)

    def ask(self, run, name):
        self.requests.append(ask(run, block_id=self.any_block(run) or ""))

    def answer(self, run, name):
        if self.requests:
            answer(self.requests.pop(0), Answer(decision="deny", reason=name), by=self.reviewer.caller)

    def delegate(self, run, name):
        report(run, block(name, "sub_agent"))
        self.blocks[child_of(run, f"helper-{name}", name)] = []

    def steer(self, run, name):
        control.steer(run, f"Mind {name}.", by=self.reviewer.caller)


def assert_equals_fresh(page, fresh_page):
    fresh_page.goto(page.url)
    expected = fresh_page.evaluate(READ_DIGESTS)
    try:
        until(lambda: page.wait_for_timeout(200) or page.evaluate(READ_DIGESTS) == expected)
    finally:
        assert page.evaluate(READ_PAGE) == fresh_page.evaluate(READ_PAGE)


def test_reconnected_page_equals_fresh(site, visit, redis, agent, reviewer):
    site.start()
    run = external_run(agent)
    activity = Activity(run, reviewer)
    page = visit(reviewer, run.get_absolute_url())
    page.evaluate("window.wasNeverReloaded = true")
    # With no script, this one shows only what the server drew.
    fresh_page = visit(reviewer, run.get_absolute_url(), java_script_enabled=False)
    page.get_by_label("Guidance").fill("Half a thought")

    # In embedded mode this process's notices reach nobody, so the heartbeat alone must bring the news.
    for _ in range(2):
        activity.happen(20)
        assert_equals_fresh(page, fresh_page)

    passing = {"block_id": "passing", "persistence": "transient", "data": {"content": "Warming up"}}
    site.api(agent).post(f"/invocations/{run.id}/events", json={"events": [passing]}).raise_for_status()
    expect(page.locator(".run-transient")).to_contain_text("Warming up")

    site.stop()
    expect(page.locator("#connection")).to_have_text("Reconnecting")
    activity.happen(40)
    # A gap that no cursor shows: the page has lost something that it once had.
    page.locator("#slot-transcript > div").first.evaluate("(part) => part.remove()")
    site.start()
    assert_equals_fresh(page, fresh_page)

    if redis:
        redis.kill()
    try:
        activity.happen(10)
        assert_equals_fresh(page, fresh_page)
    finally:
        if redis:
            redis.start()
    expect(page.get_by_label("Guidance")).to_have_value("Half a thought")

    finish(run, output="Done.")
    assert_equals_fresh(page, fresh_page)
    assert page.evaluate("window.wasNeverReloaded")


def test_a_page_that_follows_past_its_window_equals_fresh(site, visit, agent, reviewer):
    site.start()
    run = external_run(agent)
    page = visit(reviewer, run.get_absolute_url())
    fresh_page = visit(reviewer, run.get_absolute_url(), java_script_enabled=False)
    # Enough text that catching up takes several messages.
    report(
        run, *(block(f"t{number}", content=f"Line {number}. " + '"é" ' * 300) for number in range(2 * WINDOW))
    )
    expect(page.get_by_text(f"Line {2 * WINDOW - 1}.").first).to_be_in_viewport()
    assert_equals_fresh(page, fresh_page)

    with page.expect_websocket(
        lambda socket: f"/runs/{run.id}/?from=7&cursor={run.id.hex[:12]}." in socket.url
    ):
        page.goto(f"{run.get_absolute_url()}?from=7")


def test_members_get_the_same_frames_and_outsiders_none(site, agent, reviewer, outsider):
    site.start()
    run = external_run(agent)

    def socket(member):
        name = settings.SESSION_COOKIE_NAME
        cookie = {"Cookie": f"{name}={member.pages.cookies[name].value}"}
        url = f"ws://127.0.0.1:{site.port}/ws/runs/{run.id}/"
        return connect(url, origin=site.url, additional_headers=cookie, proxy=None, open_timeout=60)

    def until_frame(viewer, text):
        return next(message for message in viewer if text in message)

    with pytest.raises(InvalidStatus):
        socket(outsider)
    with socket(reviewer) as one, socket(reviewer) as other:
        assert all(json.loads(viewer.recv())["whole"] for viewer in (one, other))
        report(run, block("t", content="For both."))
        assert until_frame(one, "For both.") == until_frame(other, "For both.")
        fresh(run).delete()
        until_frame(one, "deleted")
