"""Ordinary typing decides nothing, and a deliberate answer stays short. The page's clock is the test's."""

import random

import pytest
from playwright.sync_api import expect

from runs.models import HitlRequest
from tests.support.browser import wait_until_live
from tests.support.inbox import expect_open, ready
from tests.support.runs import ask, external_run, fresh
from tests.support.teams import refund, say

# Between them, these start with every key that a page knows.
OPENINGS = """a refund is not due|a |actually no|are you sure?|I think not|I am|A mistake|No! This is fraud
no way|staging please|skip the backup|don't do this|do it|d3 charts are broken|everything is fine|eBay order
e2e tests failed|refund half|wait a moment|w 1 day|2 items are missing|1st of May|10 is too much|3.50 only
just a second|keep a copy|ok|hold on|use a voucher|but why|can we talk|fine by me|go ahead|take a look
xml please|very odd|zero it|? not sure| a leading space|yes""".replace("\n", "|").split("|")
ENDINGS = ["", ".", " a", " for plan a", ", take option 2", " and a new one", " as I said", " - ask Sam"]
LAST_KEYS = [[], ["Enter"], ["Enter", "Enter"], ["Control+Enter"], ["Tab", "Enter"], ["Tab", "Space"]]
LAST_KEYS += [["Tab", "Tab", "Enter"], ["Tab", "Tab", "Tab", "Space", "Digit1"], ["Backspace", "KeyA"]]
LAST_KEYS += [["Shift+Tab", "Enter"], ["Tab", "Tab", "Control+Enter"]]

# Time passes only as each key comes up, by the next of `pauses`. Playwright's clock is too slow for this:
# it adds a start-up script to the browser for every step.
CLOCK = """() => {
    let now = performance.now(), last = 1e6;
    const timers = new Map(), { setTimeout: realTimeout, clearTimeout: realClear } = window;
    performance.now = () => now;
    window.setTimeout = (run, delay = 0) => {
        if (delay < 100) return realTimeout(run, delay);
        timers.set(++last, { run, at: now + delay });
        return last;
    };
    window.clearTimeout = (id) => timers.delete(id) || realClear(id);
    window.advance = (length) => {
        now += length;
        for (const [id, { run, at }] of timers) if (at <= now && timers.delete(id)) run();
    };
    addEventListener("keyup", ({ key }) => /Shift|Control/.test(key) || advance(window.pauses?.shift() ?? 0));
}"""
# Notes whatever would be sent or loaded, and stops it, so that one page serves for many sentences.
WATCH = """() => {
    document.body.style.opacity = 0; // Painting after each key would take most of the time.
    Object.assign(window, { acted: [], pressed: [] });
    document.addEventListener("submit", (event) => pressed.push(event.submitter?.value));
    const note = (event, what) => { acted.push(what); event.preventDefault(); };
    document.addEventListener("htmx:before:request", (event) => {
        const { request, sourceEvent } = event.detail.ctx;
        if (sourceEvent?.type !== "live") note(event, request.action);
    });
    navigation.addEventListener("navigate", (event) => {
        if (!event.destination.sameDocument) note(event, event.destination.url);
    });
}"""
# Puts the page back as it opened.
START = """(focusesButton) => {
    const form = document.querySelector("form[data-answer]");
    document.querySelectorAll("form").forEach((each) => each.reset());
    document.querySelectorAll("details.menu").forEach((each) => (each.open = false));
    form.dataset.mode = "read";
    form.dispatchEvent(new Event("input", { bubbles: true }));
    document.body.dispatchEvent(new PointerEvent("pointerdown", { bubbles: true }));
    const box = "awaitsText" in form.dataset && form.querySelector("[data-in=read] :is(input, textarea)");
    const button = focusesButton && form.querySelector("[name=do][data-in=read]");
    (box || button || form.closest("[tabindex]")).focus();
    pressed.length = 0;
}"""


def strokes(rng, number):
    """A sentence as keys, each with the milliseconds until the next."""
    opening = OPENINGS[number % len(OPENINGS)]
    keys = [*opening, *rng.choice(ENDINGS), *rng.choice(LAST_KEYS)]
    slowest = rng.choice([120, 250, 650])
    for position, key in enumerate(keys):
        # People stop to think anywhere but after a sentence's first letter, which would be a command.
        thinks = position and rng.random() < 0.15
        yield key, rng.randint(800, 4000) if thinks else rng.randint(30, slowest)


def type_like_a_person(page, keys):
    page.evaluate("(given) => (window.pauses = given)", [pause for _, pause in keys])
    page.keyboard.type("".join(key for key, _ in keys if len(key) == 1))
    for key, _ in keys:
        if len(key) > 1:
            page.keyboard.press(key)
    return page.evaluate("() => (advance(1000), acted.splice(0))")


@pytest.mark.any_mode
@pytest.mark.timeout(1200)  # Thousands of real key presses.
def test_no_run_of_ordinary_typing_answers_or_leaves_a_request(site, visit, reviewer, agent):
    def alone(*arguments, **fields):
        return ask(external_run(agent), *arguments, **fields)

    approved = say(reviewer, alone())  # So that `u` has something to withdraw.
    question = alone("ask_user", data={"message": "Where to?"})
    form = alone("ask_user", schema={"properties": {"city": {"type": "string"}}})
    options = alone("ask_user", data={"message": "Which?", "options": ["eu", "us", "asia"]})
    decisions = [
        alone(),
        alone(tool_name="shell", arguments={"command": "ls"}, data={"risk_level": "high"}),
        alone("confirm", data={"action": "restart"}),
        alone("external_auth", data={"auth_url": "https://example.com/"}),
        alone("tool_outcome", tool_name="refund", arguments=refund(5), editable=False),
        alone("plan_review", arguments={"summary": "Tidy up", "tasks": ["look"]}),
    ]
    questions = [question, form, options]
    paths = {each.get_absolute_url(): each for each in [*decisions, *questions]}
    paths |= {each.invocation.get_absolute_url(): each for each in [*decisions[:3], *questions]}
    paths[f"/inbox/bulk/?id={decisions[0].id}&id={decisions[2].id}"] = None
    site.start()
    page = visit(reviewer, "/inbox/?view=history", viewport={"width": 1000, "height": 640})
    rng, number = random.Random(13), 0
    for path, request in paths.items():
        page.goto(path)
        ready(page)
        page.evaluate(CLOCK)
        page.evaluate(WATCH)
        for _ in range(15):
            keys = list(strokes(rng, number := number + 1))
            # Half the time, the focus was left on the button that answers.
            page.evaluate(START, request not in questions and rng.random() < 0.5)
            acted = type_like_a_person(page, keys)
            if request in questions and keys[-1][0] == "Control+Enter":  # That is how a reply is sent.
                assert set(page.evaluate("pressed")) <= {"reply", "form"}, (path, keys)
                acted = [url for url in acted if "/answer/" not in url]
            assert not acted, (path, keys)

        # The same watch does see a deliberate answer.
        page.evaluate(START, False)
        page.evaluate("document.activeElement.blur()")
        assert len(type_like_a_person(page, [("d", 200), ("3", 0)])) == 1, path
        assert page.evaluate("pressed") == ["deny:3"], path

    assert fresh(approved).is_approved
    assert HitlRequest.objects.filter(status="pending").count() == len(decisions) + len(questions)


def test_what_is_sent_is_what_is_on_the_screen(site, visit, reviewer, agent):
    run = external_run(agent)
    question = ask(run, "ask_user", data={"message": "Where to?", "risk_level": "critical"})
    dangerous = ask(run, tool_name="drop_table", arguments={"name": "orders"}, data={"risk_level": "high"})
    edited, discarded, doubted = ask(run), ask(run), ask(run)
    files = "\n".join(f"- logs/{number}.old" for number in range(81))
    long = ask(run, "confirm", data={"action": "Delete the logs", "details": files})
    options = ask(run, "ask_user", data={"message": "Which?", "options": ["eu", "us"]})
    site.start()
    page = visit(reviewer, "/inbox/")
    wait_until_live(page)
    notices, amount = page.locator("#notices"), page.get_by_label("amount", exact=True)

    def start(request, *keys):
        expect_open(page, request)
        ready(page)
        for key in keys:
            page.keyboard.press(key)

    page.keyboard.type("staging")
    page.reload()
    expect(page.get_by_label("Your answer")).to_be_focused()
    page.keyboard.type(" please")
    start(question, "Control+Enter")

    start(dangerous, "n", *"No! This is fraud", "Control+Enter")
    expect(notices).to_contain_text("nothing is chosen yet")
    start(dangerous, "Escape", "d", "3")

    start(edited, "e", *"130", "Escape", "Escape")
    expect(page.locator(".fields-change")).to_have_text("480.00 → 130")
    expect(page.locator(".fields-change")).to_be_visible()
    start(edited, "a")

    start(discarded, "e", *"130", "Escape", "z")
    expect(amount).to_be_hidden()
    start(discarded, "a")

    start(doubted, *"don't", "Control+Enter")
    expect(notices).to_contain_text("the first letter that you typed opened this box")
    start(doubted, "Escape", "Escape", "a")
    expect(notices).to_contain_text("leaves out your reason for denying")
    start(doubted, *"so")
    expect(notices).to_contain_text("the keys are off")
    assert fresh(doubted).is_pending
    start(doubted, "Escape", "a")

    expect_open(page, long)
    page.locator(".inbox-request").evaluate("pane => pane.scrollBy(0, 100)")
    start(long, "a")
    expect(notices).to_contain_text("there was more to see")
    assert fresh(long).is_pending
    start(long, "a")

    start(options, *"south, just once", "Control+Enter")
    expect(page.get_by_role("heading", name="All clear")).to_be_visible()
    assert [fresh(each).value for each in (question, options)] == ["staging please", "south, just once"]
    assert (fresh(dangerous).outcome, fresh(dangerous).reason) == ("denied", "not needed\nNo! This is fraud")
    assert [fresh(each).arguments["amount"] for each in (edited, discarded)] == [130, 480]
    assert all(fresh(each).is_approved for each in (edited, discarded, doubted, long))
