import json
import re
from datetime import timedelta

import pytest
from django.utils import timezone

from reviews.labelling.batches import next_task
from reviews.models.batches import Batch, BatchTask
from tests.support.forms import fields_of, labelled
from tests.support.labels import (
    arguments_in,
    calls,
    label,
    recorded,
    refund_run,
    request_for,
    rows,
    rule_on,
    says,
    user,
)
from tests.support.people import Member
from tests.support.runs import at_once, external_run

NEW = "/annotate/batches/new/"
RUBRIC = [
    {"name": "Solved?", "type": "choice", "options": ["Yes", "No"]},
    {"name": "Tone", "type": "scale"},
    {"name": "Unsafe", "type": "flag"},
    {"name": "Remarks", "type": "text"},
]


def make(admin, **fields):
    response = admin.api.post("/batches", {"name": "Refunds", **fields})
    assert response.status_code == 201, response.content
    return Batch.objects.get(pk=response.json()["id"])


def take(member, batch):
    return member.api.post(f"/batches/{batch.pk}/next").json()["task"]


def test_a_batch_takes_a_filter_and_a_sample(agent, admin, reviewer):
    for number in range(4):
        refund_run(agent, f"A-{number}")
    refund_run(agent, agent="other")
    external_run(agent)
    assert make(admin).items.count() == 5
    assert make(admin, filters={"agent": "billing"}).items.count() == 4
    assert make(admin, sample=2).items.count() == 2
    assert reviewer.api.post("/batches", {"name": "Mine"}).status_code == 403
    for fields, field in (
        ({"filters": {"agent": "nobody"}}, "filters"),
        ({"filters": {"agnt": "billing"}}, "filters"),
        ({"raters": 0}, "raters"),
        ({"rubric": [{"name": "Q", "type": "choice", "options": ["Yes"]}]}, "rubric[0]"),
        ({"rubric": RUBRIC * 2}, "rubric"),
    ):
        error = admin.api.post("/batches", {"name": "Bad", **fields}).json()["error"]
        assert error["message"].startswith(f"{field}: ")


def test_items_go_out_on_leases(agent, admin, annotator, reviewer, teammate):
    first, second = (str(refund_run(agent, order).id) for order in "AB")
    batch = make(admin)
    held = take(annotator, batch)
    assert held["invocation_id"] == first
    assert take(annotator, batch)["id"] == held["id"]
    assert take(reviewer, batch)["invocation_id"] == second
    assert take(teammate, batch) is None
    assert reviewer.api.post(f"/tasks/{held['id']}/skip").status_code == 404

    annotator.api.post(f"/tasks/{held['id']}/skip")
    assert take(teammate, batch)["invocation_id"] == first
    assert take(annotator, batch) is None
    BatchTask.objects.filter(rater="reviewer").update(lease_until=timezone.now() - timedelta(seconds=1))
    assert take(annotator, batch)["invocation_id"] == second

    admin.pages.post(batch.get_absolute_url(), {"close": ""})
    assert annotator.api.post(f"/batches/{batch.pk}/next").status_code == 409


def test_raters_who_ask_together_do_not_overfill_an_item(transactional_db, agent, admin):
    refund_run(agent)
    batch = make(admin, raters=2)
    raters = [Member(f"rater{number}", "annotator") for number in range(5)]
    tasks = at_once(*(lambda each=each: next_task(batch, by=each.caller) for each in raters))
    assert sorted(type(task).__name__ for task in tasks) == ["BatchTask"] * 2 + ["NoneType"] * 3


def test_submitting_needs_the_rubric_and_moves_the_progress(agent, admin, annotator):
    run = refund_run(agent)
    batch = make(admin, rubric=RUBRIC, raters=2)
    submit = f"/tasks/{take(annotator, batch)['id']}/submit"
    assert annotator.api.post(submit).json()["error"]["message"].startswith("scores.Solved?: ")
    wrong = annotator.api.post("/annotations", {"invocation_id": str(run.id), "scores": {"Tone": 6}})
    assert wrong.json()["error"]["message"] == "scores.Tone: must be one of: 1, 2, 3, 4, 5"
    label(annotator, run, scores={"Solved?": "No", "Tone": 2})
    assert annotator.api.post(submit).json()["state"] == "done"
    assert run.annotations.get().scores["Unsafe"] is False
    assert "1 of 2" in annotator.pages.get("/annotate/").text


def test_quality_disagreements_settling_and_gold(agent, admin, annotator, reviewer, teammate):
    run = refund_run(agent)
    batch = make(admin, rubric=RUBRIC)
    annotator.api.post(f"/batches/{batch.pk}/next")
    for member, labels in ((annotator, ["good", "good", "bad"]), (reviewer, ["good", "bad", "bad"])):
        label(member, run, scores={"Tone": 3})
        for index, each in zip((1, 3, 5), labels, strict=True):
            label(member, run, index, label=each)

    def quality():
        return admin.api.get(f"/batches/{batch.pk}/quality").json()

    alphas = {each["question"]: each for each in quality()["alpha"]}
    assert alphas["Step label"]["alpha"] == pytest.approx(4 / 9)
    assert (alphas["Tone"]["alpha"], alphas["Tone"]["undefined_because"]) == (None, "all ratings are equal")
    assert quality()["kappa"][0]["kappa"] == pytest.approx(0.4)
    assert [(each["questions"], each["ties"]) for each in quality()["disagreements"]] == [
        ({"Step label": 1}, 1)
    ]
    page = admin.pages.get(batch.get_absolute_url()).text
    assert all(text in page for text in ("0.444", "0.400", "Undefined", "1 tie"))
    assert "1 tie" in admin.pages.get("/annotate/quality/").text
    assert annotator.api.get(f"/batches/{batch.pk}/quality").status_code == 403

    gold = f"/annotate/items/{batch.items.get().pk}/gold/"
    assert "Settle this item first" in admin.pages.post(gold, {"gold": ""}, follow=True).text
    assert take(teammate, batch) is None
    label(admin, run, 3, label="bad", settled=True)
    admin.pages.post(gold, {"gold": ""})
    assert quality()["disagreements"] == []
    assert {each["rater"]: each["accuracy"] for each in quality()["gold"]} == {"annotator": 0, "reviewer": 1}
    assert take(teammate, batch)["invocation_id"] == str(run.id)


def test_a_denied_turn_is_queued_corrected_and_becomes_a_pair(agent, admin, reviewer, annotator):
    denied, not_here = refund_run(agent), refund_run(agent, "B-2")
    rule_on(request_for(denied, 3), reviewer, "deny", reason="Only the lamp.")
    rule_on(request_for(not_here, 3), reviewer, "deny", reason="not allowed here")
    assert "kind=corrections" in admin.pages.get("/datasets/").text
    batch = make(admin, kind="corrections")
    assert [item.invocation for item in batch.items.all()] == [denied]
    page = annotator.pages.post(f"{batch.get_absolute_url()}next/", follow=True).text
    assert 'data-start="3"' in page
    assert "Only the lamp." in page

    url = f"/annotate/runs/{denied.id}/steps/3/"
    form = annotator.pages.post(url).json()["html"]
    refused = annotator.pages.post(url, fields_of(form) | labelled(form, amount="-5") | {"action": "save"})
    assert refused.status_code == 422
    assert 'aria-invalid="true"' in refused.json()["html"]
    for _ in range(2):  # The second is a retry.
        saved = annotator.pages.post(
            url, fields_of(form) | labelled(form, amount="129.5") | {"action": "save"}
        )
        assert saved.status_code == 200
    [pair] = rows(admin, "dpo")
    assert (arguments_in(pair["chosen"])["amount"], arguments_in(pair["rejected"])["amount"]) == (129.5, 480)


@pytest.mark.slow
def test_sides_are_randomised_per_rater_and_the_choice_follows_the_run(agent, admin):
    _, better = refund_run(agent, task_key="lamp"), refund_run(agent, amount=129.5, task_key="lamp")
    batch = make(admin, kind="turn_pairs", raters=20)
    lefts = set()
    for number in range(20):
        rater = Member(f"rater{number}", "annotator")
        page = rater.pages.post(f"{batch.get_absolute_url()}next/", follow=True).text
        is_better_left = page.index("129.5", page.index("annotate-sides")) < page.index('aria-label="Side B"')
        lefts.add(is_better_left)
        url, value = re.search(
            rf'data-post="(\S+)" value="(\w)" data-key="{"ba"[is_better_left]}"', page
        ).groups()
        assert rater.pages.post(url, {"action": value}).json() == {"next": "/annotate/"}
    assert lefts == {True, False}
    assert {each.choice for each in better.compared_as_b.all()} == {"b"}
    [pair] = rows(admin, "openai-dpo")
    assert json.loads(arguments_in(pair["preferred_output"]))["amount"] == 129.5


def test_the_form_makes_a_batch_and_keeps_what_was_typed(agent, admin):
    refund_run(agent)
    url = "/annotate/batches/new/?agent=billing"
    typed = {"name": "Refunds", "kind": "runs", "raters": "2", "question": ["Tone", "Solved?", ""]}
    typed |= {"type": ["scale", "choice", "scale"]}
    refused = admin.pages.post(url, typed | {"answers": ["1-3", "Yes", ""]})
    assert refused.status_code == 422
    assert "A choice needs two or more options" in refused.text
    assert fields_of(refused.text)["question"][:2] == ["Tone", "Solved?"]
    admin.pages.post(url, typed | {"answers": ["1 to 3", "Yes, No", ""]})
    batch = Batch.objects.get()
    assert (batch.rubric[0]["max"], batch.rubric[1]["options"]) == (3, ["Yes", "No"])
    assert batch.filters == {"agent": ["billing"]}


def submit(member, batch):
    return member.api.post(f"/tasks/{take(member, batch)['id']}/submit")


def quality_of(admin, batch):
    return admin.api.get(f"/batches/{batch.pk}/quality").json()


def test_each_batch_keeps_its_own_answers_to_a_question(agent, admin, annotator, reviewer):
    runs = {str(run.id): run for run in (refund_run(agent, order) for order in "ABC")}

    def rate(batch, member, answers):
        for answer in answers:
            task = take(member, batch)
            assert member.api.post(f"/tasks/{task['id']}/submit").status_code == 422
            saved = label(member, runs[task["invocation_id"]], scores={"Tone": answer})
            assert submit(member, batch).status_code == 200
        return saved

    first = make(admin, rubric=[RUBRIC[1]], raters=2)
    rate(first, annotator, [1, 3, 5])
    rate(first, reviewer, [2, 5, 4])
    before = quality_of(admin, first)["alpha"]
    second = make(admin, rubric=[RUBRIC[1]], raters=2)
    rate(second, annotator, [1, 2, 3])
    saved = rate(second, reviewer, [1, 2, 3])
    assert quality_of(admin, first)["alpha"] == before
    assert before[0]["alpha"] < quality_of(admin, second)["alpha"][0]["alpha"] == 1
    assert saved["scores"] == {"Tone": 3}
    assert saved["batch_scores"] == {str(first.key): {"Tone": 4}, str(second.key): {"Tone": 3}}
    assert rows(admin, "trajectories")[-1]["annotations"][-1]["batch_scores"] == saved["batch_scores"]

    run = runs[saved["invocation_id"]]
    body = {"invocation_id": str(run.id), "scores": {"Tone": 1}}
    assert "send one as batch_id" in reviewer.api.post("/annotations", body).json()["error"]["message"]
    cleared = label(reviewer, run, scores={"Tone": None}, batch_id=second.pk)
    assert (cleared["scores"], list(cleared["batch_scores"])) == ({"Tone": 4}, [str(first.key)])
    assert "reviewer: 4" in admin.pages.get(f"/annotate/runs/{run.id}/?settle=1").text


def test_gold_counts_what_a_rater_left_blank(agent, admin, annotator, reviewer):
    run = refund_run(agent)
    batch = make(admin)
    for member, settled in ((admin, True), (reviewer, False)):
        label(member, run, 1, label="good", settled=settled)
        label(member, run, 3, first_mistake=True, settled=settled)
        label(member, run, 5, label="good" if settled else "bad", settled=settled)
    admin.pages.post(f"/annotate/items/{batch.items.get().pk}/gold/", {"gold": ""})
    label(annotator, run, 1, label="good")
    marks = {each["rater"]: (each["correct"], each["answers"]) for each in quality_of(admin, batch)["gold"]}
    assert marks == {"annotator": (1, 4), "reviewer": (3, 4)}


def test_a_first_mistake_against_none_is_a_disagreement(agent, admin, annotator, reviewer):
    run = refund_run(agent)
    batch = make(admin, raters=2)
    label(annotator, run, 3, first_mistake=True)
    label(reviewer, run, 1, label="good")
    label(admin, run, 5, label="good", settled=True)
    assert [each["questions"] for each in quality_of(admin, batch)["disagreements"]] == [{"First mistake": 1}]
    label(admin, run, 3, label="good", settled=True)
    assert quality_of(admin, batch)["disagreements"] == []


def test_work_that_was_not_done_cannot_be_submitted(agent, admin, annotator, reviewer):
    run = refund_run(agent)
    rule_on(request_for(run, 3), reviewer, "deny")
    labels, corrections = make(admin, rubric=RUBRIC[2:]), make(admin, kind="corrections")
    label(annotator, run, note="Later.")
    assert "Give a label or a rating" in submit(annotator, labels).json()["error"]["message"]
    label(annotator, run, 3, label="bad")
    label(annotator, run, 5, correction=says("Sorry."))
    assert submit(annotator, labels).json()["state"] == "done"
    assert "Step 2 has no correction" in submit(annotator, corrections).json()["error"]["message"]
    label(annotator, run, 3, correction=says("Which item?"))
    assert submit(annotator, corrections).json()["state"] == "done"


def test_a_skipped_item_comes_back_last(agent, admin, annotator, reviewer):
    first, second = refund_run(agent, "A"), refund_run(agent, "B")
    batch = make(admin, raters=2)
    for member in (annotator, reviewer):
        member.api.post(f"/tasks/{take(member, batch)['id']}/skip")
        for run in (second, first):
            assert take(member, batch)["invocation_id"] == str(run.id)
            label(member, run, rating=1)
            submit(member, batch)
            assert member.api.post(f"/batches/{batch.pk}/next?skipped=false").json() == {"task": None}
        assert take(member, batch) is None
    assert "4 of 4" in admin.pages.get("/annotate/").text


def test_a_lead_who_is_rating_cannot_open_the_others_labels(agent, admin, annotator, reviewer):
    one, other = refund_run(agent, task_key="lamp"), refund_run(agent, amount=1, task_key="lamp")
    label(annotator, one, 3, correction=says("A telltale correction."))
    label(admin, one, 3, correction=says("A telltale ruling."), settled=True)
    batch = make(admin, raters=2)
    task = take(admin, batch)
    BatchTask.objects.update(lease_until=timezone.now())
    base = f"/annotate/runs/{one.id}/"
    for url in (base, f"/annotate/compare/{one.id}/{other.id}/"):
        page = admin.pages.get(f"{url}?settle=1", follow=True)
        assert page.redirect_chain[-1][0] == f"/annotate/tasks/{task['id']}/"
        assert "once you submit it" in page.text
        assert "telltale" not in page.text
    assert admin.pages.get(f"{base}history/?settle=1").status_code == 409
    assert admin.pages.post(f"{base}steps/3/?settle=1").status_code == 409
    admin.api.post(f"/tasks/{task['id']}/skip")
    elsewhere = [f"{base}?settle=1", "/datasets/", "/datasets/?format=dpo"]
    elsewhere.append(f"/admin/reviews/annotation/{one.annotations.get(rater='annotator').pk}/change/")
    label(reviewer, one, rating=1)
    for member in (annotator, reviewer):  # Until both have submitted, the skipped item can come back.
        assert not any("telltale" in admin.pages.get(url, follow=True).text for url in elsewhere)
        assert "telltale" not in admin.api.get("/annotations").text
        assert "are not previewed" in admin.pages.get("/datasets/").text
        submit(member, batch)
    assert "telltale correction" in admin.pages.get(f"{base}?settle=1").text
    assert all("telltale" in admin.pages.get(url).text for url in elsewhere)


def test_trials_that_part_at_the_users_words_say_what_they_give(agent, admin):
    policy = {"role": "system", "content": "Help."}
    one, other = (recorded(agent, [policy, user(each), says(each)], task_key="t") for each in ("Hi.", "Hey."))
    assert "1 of 1 pair checked will give no DPO rows" in admin.pages.get(f"{NEW}?kind=run_pairs").text
    assert "0 pairs" in admin.pages.get(f"{NEW}?kind=turn_pairs").text
    url = f"/annotate/compare/{one.id}/{other.id}/"
    page = admin.pages.get(f"{url}?unit=turn", follow=True)
    assert page.redirect_chain[-1][0] == url
    assert "This pair gives no DPO rows" in page.text
    assert "Only the first turns that differ" not in page.text

    batch = make(admin, kind="run_pairs")
    admin.api.post("/comparisons", {"a": str(one.id), "b": str(other.id), "choice": "a"})
    assert "1 row of reward" in admin.pages.get(f"/datasets/?batch={batch.pk}").text


def test_the_form_counts_what_the_batch_will_hold(agent, admin, reviewer):
    denied, *_ = (refund_run(agent, order) for order in "ABC")
    rule_on(request_for(denied, 3), reviewer, "deny")
    assert "3 runs with steps" in admin.pages.get(NEW).text
    assert "1 run with a turn to correct" in admin.pages.get(f"{NEW}?kind=corrections").text
    assert make(admin, kind="corrections").items.count() == 1


def talkative_refund(agent):
    turn = calls("refund", order_id="A-1", amount=480) | {"content": "I will refund the full 480."}
    return recorded(agent, [user("The lamp is broken."), turn])


def test_saving_a_reviewers_edit_as_a_correction_keeps_the_old_text_out(agent, admin, annotator, reviewer):
    run = talkative_refund(agent)
    rule_on(request_for(run, 1), reviewer, "approve", arguments={"order_id": "A-1", "amount": 48})
    url = f"/annotate/runs/{run.id}/steps/1/"
    untouched = fields_of(annotator.pages.post(url).json()["html"])
    assert annotator.pages.post(url, untouched | {"action": "save"}).status_code == 200
    [pair] = rows(admin, "openai-dpo")
    [chosen], [rejected] = pair["preferred_output"], pair["non_preferred_output"]
    assert chosen["content"] == rejected["content"] == ""
    assert arguments_in([chosen]) == arguments_in([rejected]).replace("480", "48")


def test_a_correction_cannot_leave_text_that_quotes_the_old_argument(agent, admin, annotator):
    url = f"/annotate/runs/{talkative_refund(agent).id}/steps/1/"
    form = annotator.pages.post(url).json()["html"]
    typed = fields_of(form) | labelled(form, amount="48") | {"action": "save"}
    assert "you changed 480 in the call" in annotator.pages.post(url, typed).json()["error"]
    assert rows(admin, "sft") == []
    assert annotator.pages.post(url, typed | {"content": "I will refund 48 of the 480."}).status_code == 200
    [row] = rows(admin, "sft")
    assert row["completion"][0]["content"] == "I will refund 48 of the 480."
