import pytest
from playwright.sync_api import expect

from tests.support.browser import assert_accessible
from tests.support.labels import arguments_in, calls, recorded, refund_run, result, rows, user
from tests.support.processes import until

pytestmark = pytest.mark.any_mode


def labels_of(run):
    steps = run.annotations.exclude(message_index=None).order_by("message_index")
    return list(steps.values_list("label", flat=True))


def test_twenty_keys_label_twenty_steps_and_nothing_is_lost(site, visit, agent, annotator, admin):
    turns = [
        [calls("refund", f"c{n}", order_id=f"A-{n}", amount=480), result("Done.", f"c{n}")] for n in range(20)
    ]
    run = recorded(agent, [user("Refund them all."), *(message for turn in turns for message in turn)])
    site.start()
    page = visit(annotator, f"/annotate/runs/{run.id}/")
    status, keys = page.locator("#saved"), "1231" * 5
    for key in keys:
        page.keyboard.press(key)
    expect(status).to_have_text("Saved · 20 of 20 steps labelled")
    expected = [{"1": "good", "2": "neutral", "3": "bad"}[key] for key in keys]
    assert labels_of(run) == expected

    page.keyboard.press("u")
    expect(status).to_have_text("Saved · 19 of 20 steps labelled")
    page.keyboard.press("f")
    page.keyboard.press("c")
    amount = page.get_by_label("amount")
    amount.fill("-1")
    page.keyboard.press("Control+Enter")
    expect(amount).to_have_attribute("aria-invalid", "true")
    assert_accessible(page)
    amount.fill("129.5")
    page.reload()
    expect(amount).to_have_value("129.5")  # The draft.
    amount.press("Control+Enter")
    expect(page.locator(".selected").get_by_text("Corrected")).to_be_visible()

    rating = page.get_by_label("Rating, 0 to 1")
    rating.fill("7")
    expect(page.locator("[data-name=rating] .error")).to_contain_text("less than or equal to 1")
    page.get_by_role("button", name="0.25").click()
    expect(status).to_contain_text("Saved")

    # The saves cannot get through, and the page is reloaded meanwhile.
    page.route("**/save/", lambda route: route.abort())
    page.get_by_role("link", name="1 refund").first.click()
    page.keyboard.press("3")
    page.get_by_label("Note").fill("Too much each time.")
    expect(status).to_contain_text("2 not saved yet: retrying")
    page.reload()
    expect(page.locator(".annotate-label").first).to_have_text("bad")
    expect(status).to_contain_text("2 not saved yet")
    page.unroute("**/save/")
    expect(status).to_have_text("Saved · 20 of 20 steps labelled")

    page = visit(annotator, f"/annotate/runs/{run.id}/#step-39")
    expect(page.locator(".annotate-label")).to_have_text(["bad", *expected[1:-1], "bad · first mistake"])
    expect(page.locator(".selected .annotate-correction")).to_contain_text("129.5")
    expect(page.get_by_label("Note")).to_have_value("Too much each time.")
    expect(page.get_by_label("Rating, 0 to 1")).to_have_value("0.25")
    page.get_by_text("History").click()
    expect(page.locator(".annotate-change", has_text="Too much each time.")).to_have_count(1)
    [pair] = rows(admin, "dpo")
    assert arguments_in(pair["chosen"]) == {"order_id": "A-19", "amount": 129.5}


def test_the_page_shows_and_stores_what_the_rater_left(site, visit, agent, annotator, admin):
    run = refund_run(agent)
    batch = admin.api.post("/batches", {"name": "Refunds"}).json()
    task = annotator.api.post(f"/batches/{batch['id']}/next").json()["task"]
    site.start()
    page = visit(annotator, f"/annotate/tasks/{task['id']}/#step-5")
    status, step = page.locator("#saved"), page.locator("#step-5")
    text = page.get_by_label("What it should have said")

    def expect_stored(label, outcome, kto):
        expect(step.locator(".annotate-outcome")).to_have_text(f"For training: {outcome}.")
        expect(status).to_have_text("Saved · 1 of 3 steps labelled")
        expect(step.locator(".annotate-label")).to_have_text(label)
        assert [(row["completion"][0]["content"], row["label"]) for row in rows(admin, "kto")] == kto

    def expect_good():
        expect_stored("good", "1 good turn", [("I refunded 480.", True)])

    def expect_corrected(words):
        expect_stored("bad", "1 good turn, 1 bad turn, 1 pair", [(words, True), ("I refunded 480.", False)])

    # A correction that changes nothing is refused, and leaves the label alone.
    page.keyboard.type("1c")
    text.press("Control+Enter")
    expect(step.get_by_text("it is the same as the turn")).to_be_visible()
    step.get_by_role("button", name="Cancel").click()
    expect_good()

    page.keyboard.press("c")
    text.fill("First.")
    text.press("Control+Enter")
    expect_corrected("First.")
    page.keyboard.press("1")
    expect_good()
    expect(step.get_by_text("Not used")).to_be_visible()
    page.keyboard.press("u")
    expect_corrected("First.")
    step.get_by_role("button", name="Remove").click()
    expect_good()
    page.keyboard.press("u")
    expect_corrected("First.")
    page.keyboard.press("u")
    expect_good()
    expect(step.get_by_text("First.")).to_have_count(0)

    # Text typed after an offline save outlives that save's arrival.
    page.keyboard.press("c")
    text.fill("Sent offline.")
    page.route("**/steps/5/", lambda route: route.abort())
    text.press("Control+Enter")
    expect(status).to_contain_text("1 not saved yet")
    text.fill("Typed later.")
    page.unroute("**/steps/5/")
    expect(status).to_contain_text("A correction is not saved yet")
    expect(text).to_have_value("Typed later.")
    text.press("Control+Enter")
    expect_corrected("Typed later.")

    # A refused rating holds back the submission, whether the refusal has come yet or not.
    rating = page.get_by_label("Rating, 0 to 1")
    page.route("**/save/", lambda route: route.abort())
    rating.fill("7")
    rating.press("Control+Enter")
    expect(status).to_contain_text("2 not saved yet")
    page.unroute("**/save/")
    expect(status).to_contain_text("Not saved: fix the marked field")
    rating.press("Control+Enter")
    expect(page.get_by_text("fix or clear the marked field")).to_be_visible()
    assert admin.api.get("/batches").json()["items"][0]["done"] == 0
    rating.fill("0.5")
    expect(status).to_have_text("Saved · 1 of 3 steps labelled")

    page.get_by_label("Note").fill("Just before leaving.")
    page.goto("/runs/")
    until(lambda: run.annotations.filter(note="Just before leaving.", rating=0.5).exists())


def test_from_a_batch_to_a_download(site, visit, agent, admin):
    first, second = refund_run(agent, task_key="lamp"), refund_run(agent, amount=129.5, task_key="lamp")
    site.start()
    page = visit(admin, "/annotate/batches/new/?agent=billing")
    page.get_by_label("Name").fill("Refund quality")
    page.get_by_label("Compare whole runs").check()
    expect(page.locator("#forecast")).to_contain_text("1 pair")
    page.get_by_label("Label runs and their steps").check()
    expect(page.locator("#forecast")).to_contain_text("2 runs with steps")
    page.get_by_label("Question 1", exact=True).fill("Tone")
    assert_accessible(page)
    page.get_by_role("button", name="Make the batch").click()
    expect(page.get_by_role("heading", name="Refund quality")).to_be_visible()
    assert_accessible(page)
    page.keyboard.press("n")

    expect(page.locator("#saved")).to_contain_text("0 of 3")
    page.keyboard.press("c")
    page.get_by_label("Call 1").select_option("refund")
    page.get_by_label("amount").fill("5")
    page.get_by_label("order_id").fill("A-1")
    page.get_by_role("button", name="Submit and next").click()
    expect(page.get_by_text("Save or cancel this correction first.")).to_be_visible()
    page.get_by_role("button", name="Save the correction").click()
    expect(page.locator(".selected").get_by_text("Corrected")).to_be_visible()
    page.keyboard.press("Control+Enter")
    expect(page.get_by_text("Answer this before you submit")).to_be_visible()
    page.get_by_role("group", name="Tone").get_by_role("button", name="4").click()
    page.keyboard.press("Control+Enter")
    expect(page.get_by_text("run 2 of 2")).to_be_visible()
    page.wait_for_load_state()
    page.keyboard.press("s")
    expect(page.get_by_text("Nothing is left for you")).to_be_visible()
    expect(page.locator("#batches")).to_contain_text("1 of 2")

    page.goto(f"/annotate/compare/{first.id}/{second.id}/")
    better = "a" if "129.5" in page.get_by_label("Side A").inner_text() else "b"
    page.keyboard.press(better)
    expect(page.get_by_role("button", name=f"{better.upper()} is better")).to_have_attribute(
        "aria-pressed", "true"
    )
    expect(page.locator("#saved")).to_have_text("Saved")
    assert_accessible(page)

    page.goto("/datasets/")
    page.get_by_label("DPOTrainer").check()
    expect(page.get_by_text("2 rows of dpo")).to_be_visible()
    assert_accessible(page)
    with page.expect_download() as download:
        page.keyboard.press("d")
    assert download.value.path().read_text().count("\n") == 2
    assert "synchronous iterators" not in site.web.output
