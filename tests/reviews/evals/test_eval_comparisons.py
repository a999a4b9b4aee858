"""Changed turns go to annotators, whose verdicts count in later evals."""

from django.utils import timezone

from reviews.models.batches import Batch, BatchItem
from reviews.models.evals import EvalCase, EvalTrial
from runs.actions.retention import delete_run, prune
from runs.models import Invocation, Message
from tests.support.evals import counts, decided_refund, refunding, run_eval, three_decisions
from tests.support.labels import arguments_in, label, rows
from tests.support.run_page import finish
from tests.support.secrets import ok


def queue(admin, evaluation):
    return admin.api.post(f"/evals/{evaluation['id']}/comparisons")


def choose(member, item, choice, **more):
    body = {"a": str(item.invocation_id), "b": str(item.other_id), "unit": "turn", "choice": choice}
    ok(member.api.post("/comparisons", body | more))


def test_verdicts_count_later_and_only_they_make_training_rows(admin, agent, reviewer, annotator, model):
    runs = three_decisions(agent, reviewer)
    model.script = refunding(99)
    first = run_eval(admin, trials=2)
    before = {format: rows(admin, format, include="rewards") for format in ("sft", "kto", "dpo")}
    batch = ok(queue(admin, first))
    assert (batch["kind"], batch["size"]) == ("turn_pairs", 3)
    assert queue(admin, first).status_code == queue(admin, run_eval(admin)).status_code == 409

    task = ok(annotator.api.post(f"/batches/{batch['id']}/next"))["task"]
    page = annotator.pages.get(f"/annotate/tasks/{task['id']}/")
    shown = {side["entries"][0].calls[0].arguments["amount"] for side in page.context["sides"]}
    assert shown == {480, 99} and not page.context["limit"]

    denied, _, approved = (BatchItem.objects.get(invocation=run) for run in runs)
    label(admin, denied.other, 0, label="good")
    assert {format: rows(admin, format, include="rewards") for format in before} == before
    assert ok(admin.api.post("/batches", {"name": "all"}))["size"] == 3

    for item, outcomes in (
        (denied, {"tie": "repeated", "a": "repeated", "both_bad": "repeated", "b": "fixed"}),
        (approved, {"b": "kept", "a": "repeated", "both_bad": "repeated", "tie": "kept"}),
    ):
        for choice, outcome in outcomes.items():
            choose(annotator, item, choice)
            cases = EvalCase.objects.filter(evaluation=run_eval(admin)["id"])
            assert cases.get(invocation=item.invocation).outcome == outcome, choice
    (new,) = [row for row in rows(admin, "dpo") if row not in before["dpo"]]
    assert (arguments_in(new["chosen"])["amount"], arguments_in(new["rejected"])["amount"]) == (99, 480)

    choose(reviewer, denied, "both_bad")
    assert counts(run_eval(admin)) == {"changed": 2, "kept": 1}
    choose(admin, denied, "b", settled=True)
    assert counts(run_eval(admin)) == {"fixed": 1, "changed": 1, "kept": 1}
    model.script = refunding(98)
    assert counts(run_eval(admin)) == {"changed": 3}


def test_deleting_or_pruning_a_run_deletes_its_cases_and_candidates(admin, agent, reviewer, model):
    deleted, pruned = (decided_refund(agent, reviewer, "deny", order) for order in ("A-1", "A-2"))
    for run in (deleted, pruned):
        finish(run)
    cutoff = timezone.now()
    model.script = refunding(99)
    evaluation = run_eval(admin)
    ok(queue(admin, evaluation))
    delete_run(deleted, by=admin.caller)
    assert (Invocation.objects.count(), EvalCase.objects.count()) == (2, 1)
    Batch.objects.all().delete()
    list(prune(cutoff, by=admin.caller))
    assert not any(each.objects.exists() for each in (Invocation, Message, EvalCase, EvalTrial))
    assert "no longer judged: 2" in admin.pages.get(f"/evals/{evaluation['id']}/").text
