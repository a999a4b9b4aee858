"""Start an eval, follow it, compare two, and read each case."""

from contextlib import suppress

from django.conf import settings
from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Case, F, OuterRef, QuerySet, Subquery, When
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.text import Truncator

from reviews.datasets.report import Unusable, counted
from reviews.datasets.selection import judged_runs
from reviews.evals import actions
from reviews.evals.comparisons import changed_trials, queue_changed
from reviews.evals.results import results_of, usage_of
from reviews.evals.selection import Job, NewEval, estimate, load_cases, warnings_about
from reviews.forms.evals import EvalForm, settings_from, values_like
from reviews.labelling.sheet import Entry, entry_of
from reviews.labelling.visibility import runs_being_rated
from reviews.models.evals import Eval, EvalCase, Outcome
from runs.models.access import ADMINS
from runs.models.masking import unmasked
from runs.protocol.errors import Conflict, Invalid
from runs.protocol.strict_json import Json
from runs.text import unmarked
from runs.views.confirmation import ask_first
from runs.views.form_base import read_number
from runs.views.pages import PageRequest, page, render_form

PER_PAGE = 50
RUNS_COUNTED_UNASKED = 200
MESSAGES_SHOWN = 200


@page(ADMINS)
def eval_list(request: PageRequest) -> HttpResponse:
    evals = actions.evals_of(request.caller.project).order_by("-pk")
    shown = Paginator(evals, 20).get_page(request.GET.get("page"))
    return render(
        request, "evals/list.html", {"page": shown, "rows": [(each, results_of(each)) for each in shown]}
    )


@page(ADMINS, methods=("GET", "POST"))
def new_eval(request: PageRequest) -> HttpResponse:
    """An eval starts only with the settings whose cases and tokens the page has shown."""
    caller, initial = request.caller, _initial_values(request)
    form, job = EvalForm(caller.project, request.POST or None, initial=initial), None
    context: Json = {}
    try:
        if form.is_valid():
            job = form.read(Job)
            if "start" in request.POST and request.POST.get("counted") == job.digest():
                return redirect(actions.start_eval(form.read(NewEval), by=caller))
            context["has_changed"] = "start" in request.POST
    except Invalid as refused:
        form.refuse(refused)
    if not form.is_bound:
        job = settings_from(initial, Job)
        if job.snapshot or judged_runs(caller.project, job.filters)[RUNS_COUNTED_UNASKED:].exists():
            job = None
    if job:
        try:
            selection = estimate(job, by=caller)
            context |= {
                "selection": selection,
                "warnings": warnings_about(selection),
                "counted": job.digest(),
            }
        except Invalid as refused:
            if form.is_bound and not form.errors:
                form.refuse(refused)
    return render_form(request, "evals/new.html", form, **context)


def _initial_values(request: PageRequest) -> Json:
    if like := read_number(request.GET, "like"):
        return values_like(actions.find_eval(like, by=request.caller))
    # The demo has nothing but samples.
    return {"model": settings.SAYSO_MODEL, "include": ["samples"] if settings.SAYSO_DEMO else []}


@page(ADMINS, model=Eval, methods=("GET", "POST"))
def eval_page(request: PageRequest, evaluation: Eval) -> HttpResponse:
    evaluation = actions.find_eval(evaluation.pk, by=request.caller)
    if request.method == "POST":
        return _act_on(request, evaluation)
    outcome = request.GET.get("outcome", "")
    cases = evaluation.cases.exclude(outcome="").exclude(invocation__in=runs_being_rated(request.caller))
    cases = cases.filter(outcome=outcome) if outcome in Outcome.values else cases
    shown = Paginator(_for_listing(cases), PER_PAGE).get_page(request.GET.get("page"))
    results = results_of(evaluation)
    context = {
        "evaluation": evaluation,
        "results": results,
        "usage": usage_of(evaluation),
        "warnings": warnings_about(evaluation.selection),
        "missing": max(0, evaluation.selection["cases"] - results.total),
        "has_changed_turns": changed_trials(evaluation).exists(),
        "has_failures": evaluation.cases.filter(trials__outcome=Outcome.FAILED).exists(),
        "others": actions.evals_of(evaluation.project).exclude(pk=evaluation.pk).order_by("-pk")[:50],
        "filters": [
            (name, ", ".join(value) if isinstance(value, list) else value)
            for name, value in evaluation.filters.items()
        ],
        "outcome": outcome,
        "page": shown,
        "rows": [_row(case) for case in shown],
    }
    return render(request, "evals/eval.html", context)


def _act_on(request: PageRequest, evaluation: Eval) -> HttpResponse:
    by = request.caller
    if "delete" in request.POST:
        effects = [
            "Its cases and the candidate's replies are deleted.",
            "Comparisons that it queued are kept.",
        ]
        back = evaluation.get_absolute_url()
        ask_first(request, f"Delete eval {evaluation.pk}?", effects, button="Delete the eval", back=back)
        actions.delete_eval(evaluation, by=by)
        messages.success(request, f"{evaluation} was deleted.")
        return redirect("evals")
    try:
        if "queue" in request.POST:
            batch = queue_changed(evaluation, by=by)
            messages.success(request, f"Queued {counted(batch.items.count(), 'comparison')} for annotators.")
        elif "resume" in request.POST:
            actions.resume_eval(evaluation, by=by)
        elif "stop" in request.POST:
            actions.stop_eval(evaluation, by=by)
    except Conflict as refused:
        messages.error(request, str(refused))
    return redirect(evaluation)


def _for_listing(cases: QuerySet[EvalCase]) -> QuerySet[EvalCase]:
    worst_first = Case(*(When(outcome=each, then=rank) for rank, each in enumerate(Outcome.values)))
    return cases.defer("snapshot_row").prefetch_related("trials").order_by(worst_first, "pk")


def _row(case: EvalCase) -> Json:
    trials = list(case.trials.all())
    worst = [trial for trial in trials if trial.outcome == case.outcome]
    candidate = worst and (worst[0].error or _in_one_line(entry_of(worst[0].reply, {})))
    original = _in_one_line(entry_of(case.judged["turn"], {}))
    return {
        "case": case,
        "original": original,
        "candidate": candidate,
        "worst": len(worst),
        "trials": len(trials),
    }


def _in_one_line(entry: Entry) -> str:
    return ", ".join(call.summary for call in entry.calls[:3]) or Truncator(unmarked(entry.text[:400])).chars(
        120
    )


@page(ADMINS, model=Eval)
def compare_evals(request: PageRequest, evaluation: Eval) -> HttpResponse:
    """On the cases that both have finished, since rates on different cases do not compare."""
    if not (other_id := read_number(request.GET, "with")):
        return redirect(evaluation)
    a, b = (actions.find_eval(each, by=request.caller) for each in sorted((evaluation.pk, other_id)))
    of_a, of_b = (each.cases.exclude(outcome="") for each in (a, b))
    shared_a, shared_b = of_a.filter(key__in=of_b.values("key")), of_b.filter(key__in=of_a.values("key"))
    results_a, results_b = results_of(a, shared_a), results_of(b, shared_b)
    differing = shared_b.alias(before=Subquery(of_a.filter(key=OuterRef("key")).values("outcome")))
    differing = differing.exclude(outcome=F("before")).exclude(
        invocation__in=runs_being_rated(request.caller)
    )
    shown = Paginator(_for_listing(differing), PER_PAGE).get_page(request.GET.get("page"))
    before = {case.key: case for case in _for_listing(of_a.filter(key__in=[case.key for case in shown]))}
    context = {
        "evals": (a, b),
        "shared": results_a.finished,
        "unshared": a.cases.count() + b.cases.count() - 2 * results_a.finished,
        "rates": list(zip(results_a.rates, results_b.rates, strict=True)),
        "page": shown,
        "rows": [(_row(before[case.key]), _row(case)) for case in shown if case.key in before],
    }
    return render(request, "evals/compare.html", context)


@page(ADMINS, model=EvalCase)
def case_page(request: PageRequest, case: EvalCase) -> HttpResponse:
    evaluation = actions.find_eval(case.evaluation_id, by=request.caller)
    if case.invocation_id in runs_being_rated(request.caller):
        raise Conflict("You are rating this case's run, so others' labels on it are hidden until you finish.")
    prompt: list[Json] = []
    with unmasked(), suppress(KeyError, Unusable):  # A case masks for itself. It may no longer be judged.
        prompt, _ = load_cases(evaluation, [case])[case.key].request(evaluation.instructions)
    entries = [entry_of(message, {}) for message in prompt[-MESSAGES_SHOWN:]]
    last_prompt = [each for each in entries[:-1] if each.role == "user"][-1:]
    trials = case.trials.all()
    same_outcome = evaluation.cases.filter(outcome=case.outcome, pk__gt=case.pk).order_by("pk").only("pk")
    context = {
        "evaluation": evaluation,
        "case": case,
        "prompt": entries,
        "prompt_length": len(prompt),
        "lead_in": entries[-1:] if entries and entries[-1].role == "user" else last_prompt + entries[-1:],
        "original": entry_of(case.judged["turn"], {}),
        "wanted": [entry_of(turn, {}) for turn in case.judged["wanted"]],
        "trials": [(trial, trial.reply and entry_of(trial.reply, {})) for trial in trials],
        "next_case": same_outcome.first(),
    }
    return render(request, "evals/case.html", context)
