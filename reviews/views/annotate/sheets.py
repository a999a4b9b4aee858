"""The pages on which a run is labelled, or two are compared."""

from django.contrib import messages
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.crypto import salted_hmac

from reviews.datasets.examples import step_outcomes
from reviews.datasets.selection import grouped, load_judged
from reviews.labelling import chat
from reviews.labelling.batches import check_holder, progress_of
from reviews.labelling.pairs import export_limitation, in_order, sides_of
from reviews.labelling.rubric import questions_in
from reviews.labelling.sheet import entries_of, entry_of
from reviews.labelling.transcripts import Transcript, load_transcripts
from reviews.labelling.visibility import visible_to
from reviews.models.annotations import SETTLED, Annotation, AnnotationChange, Comparison
from reviews.models.batches import Batch, BatchTask, Kind, Progress, Unit
from reviews.views.annotate.saving import StillRating, is_settling, unit_of
from runs.api.base import find_invocation
from runs.models import Invocation
from runs.models.access import PEOPLE
from runs.protocol import strict_json
from runs.protocol.errors import Invalid, NotFound
from runs.protocol.strict_json import Json
from runs.views.pages import PageRequest, page

STEPS_PER_PAGE = 200
RATINGS = [0, 0.25, 0.5, 0.75, 1]


@page(PEOPLE, model=Invocation)
def run_page(request: PageRequest, run: Invocation) -> HttpResponse:
    try:
        return _label(request, run, None)
    except StillRating as refused:
        return _redirect_with_error(refused.task.get_absolute_url(), request, str(refused))


def _redirect_with_error(url: str, request: PageRequest, why: str) -> HttpResponse:
    messages.error(request, why)
    return redirect(url)


@page(PEOPLE, model=Invocation)
def pair_page(request: PageRequest, run: Invocation, other: str) -> HttpResponse:
    try:
        older, newer = in_order(run, find_invocation(request.caller, other))
        return _compare(request, older, newer, unit_of(request), None)
    except StillRating as refused:
        return _redirect_with_error(refused.task.get_absolute_url(), request, str(refused))
    except Invalid as refused:
        url = request.path if unit_of(request) == Unit.TURN else reverse("annotate_run", args=[run.id])
        return _redirect_with_error(url, request, f"Nothing to compare: {refused.cause}.")


@page(PEOPLE, model=BatchTask)
def task_page(request: PageRequest, task: BatchTask) -> HttpResponse:
    check_holder(task, request.caller)
    item = task.item
    if item.other and item.batch.unit:
        return _compare(request, item.invocation, item.other, item.batch.unit, task)
    return _label(request, item.invocation, task)


def _base_context(request: PageRequest, task: BatchTask | None, *runs: Invocation) -> Json:
    settling = task is None and is_settling(request, *runs)
    rater = SETTLED if settling else request.caller.name
    context: Json = {"task": task, "settling": settling, "rater": rater}
    if task:
        [progress] = progress_of([task.item.batch], request.caller.name)
        position = progress.mine + progress.skipped + (task.state == Progress.LEASED)
        context |= {"batch": task.item.batch, "progress": progress, "position": position}
    return context


def _label(request: PageRequest, run: Invocation, task: BatchTask | None) -> HttpResponse:
    context, [judged] = _base_context(request, task, run), load_judged([run])
    transcript, outcomes = judged.transcript, step_outcomes(judged, context["rater"])
    indexes = list(transcript.steps)
    start = request.GET.get("from", "")
    first = max(min(int(start), len(indexes)), 1) if start.isdecimal() and len(start) < 9 else 1
    later = indexes[first - 1 + STEPS_PER_PAGE :]
    entries = entries_of(transcript, indexes[first - 1] if first > 1 else 0, later[0] if later else None)

    own = {each.message_index: each for each in run.annotations.filter(rater=context["rater"])}
    others = run.annotations.exclude(rater=SETTLED).order_by("rater") if context["settling"] else []
    others_by_step = grouped([each for each in others if each.has_content], "message_index")
    steps = []
    for entry in entries:
        if entry.step:
            entry.own, entry.others = own.get(entry.step.index), others_by_step[entry.step.index]
            entry.outcome = outcomes[entry.step.index]
            steps.append(entry)

    if context["settling"]:
        open_steps = [each for each in steps if each.is_disputed and not (each.own and each.own.label)]
    elif task and task.item.batch.kind == Kind.CORRECTIONS:
        open_steps = [each for each in steps if each.step and each.step.was_refused and not each.correction]
    else:
        open_steps = [each for each in steps if not (each.own and each.own.label)]
    of_run = Batch.objects.filter(items__invocation=run).exclude(rubric=[]).distinct().order_by("-pk")
    batches = [task.item.batch] if task else list(of_run[:20])
    whole = own.get(None) or Annotation()
    opening = [entry_of(message, {}) for message in transcript.opening]
    context |= {
        "run": run,
        "instructions": [each for each in opening + entries if each.role in chat.INSTRUCTION_ROLES],
        "earlier": [each for each in opening if each.role not in chat.INSTRUCTION_ROLES],
        "tools": list(chat.schemas_by_name(transcript.tools(steps[0].step if steps else None))),
        "entries": [each for each in entries if each.role not in chat.INSTRUCTION_ROLES],
        "steps": steps,
        "start_at": next(iter(open_steps + steps), None),
        "previous_page": first > 1 and max(1, first - STEPS_PER_PAGE),
        "next_page": later and first + STEPS_PER_PAGE,
        "rubrics": [_rubric(batch, others_by_step[None]) for batch in batches if batch.rubric],
        "ratings": RATINGS,
        "whole": strict_json.dumps(
            [{"rating": whole.rating, "note": whole.note}]
            + [{"batch_id": batch.pk, "scores": whole.answers_to(batch)} for batch in batches]
        ),
        "others": [(each, _unasked_scores(each, batches)) for each in others_by_step[None]],
        "related": [] if task else _related(run),
    }
    return render(request, "annotate/run.html", context)


def _rubric(batch: Batch, others: list[Annotation]) -> Json:
    questions = [
        {
            "question": question,
            "answers": [(str(answer), strict_json.dumps(answer)) for answer in question.answers],
            "others": [
                (each.rater, each.answers_to(batch)[question.name])
                for each in others
                if question.name in each.answers_to(batch)
            ],
        }
        for question in questions_in(batch.rubric)
    ]
    return {"batch": batch, "questions": questions}


def _unasked_scores(annotation: Annotation, batches: list[Batch]) -> Json:
    """Answers that no rubric on the page shows: sent through the API, imported, or of a deleted batch."""
    shown = {name for batch in batches for name in annotation.answers_to(batch)}
    return {name: value for name, value in annotation.scores.items() if name not in shown}


def _related(run: Invocation) -> list[Invocation]:
    trials = Q(project=run.project_id, task_key=run.task_key) if run.task_key else Q()
    source = Q(pk=run.forked_from_id) if run.forked_from_id else Q()
    related = Q(forked_from=run) | source | trials
    return list(Invocation.objects.filter(related).exclude(pk=run.pk).order_by("created_at")[:8])


def _compare(
    request: PageRequest, a: Invocation, b: Invocation, unit: str, task: BatchTask | None
) -> HttpResponse:
    context = _base_context(request, task, a, b)
    first, second = load_transcripts([a, b])
    sides = dict(zip("ab", sides_of(first, second, unit), strict=True))
    # The order is stable for each rater, but cannot be guessed.
    digest = salted_hmac("sides", f"{request.caller.name}{a.id}{b.id}", algorithm="sha256").digest()
    is_swapped = digest[0] % 2
    shown = [
        {"name": name, "value": value, "entries": entries_of(side.transcript, side.start, side.stop)}
        for name, value in zip("AB", "ba" if is_swapped else "ab", strict=True)
        if (side := sides[value])
    ]
    comparisons = Comparison.objects.filter(a=a, b=b, unit=unit)
    names = {side["value"]: side["name"] for side in shown} | {"tie": "Tie", "both_bad": "Both bad"}
    others = comparisons.exclude(rater=SETTLED).order_by("rater") if context["settling"] else []
    shared = [entry_of(message, {}) for message in first.opening] + entries_of(first, 0, sides["a"].start)
    last_prompt = [each for each in shared if each.role == "user"][-1:]
    query = f"?unit={unit}" + ("&settle=1" if context["settling"] else "")
    save_url = reverse("save_comparison", args=[a.id, b.id]) + query
    context |= {
        "save_url": reverse("finish_task", args=[task.pk]) if task else save_url,
        "unit": unit,
        "sides": shown,
        "limit": export_limitation(sides["a"], sides["b"]),
        "has_turns_to_compare": _has_turns_to_compare(first, second),
        "shared": shared,
        "lead_in": last_prompt + [each for each in shared[-1:] if each.role in ("assistant", "tool")],
        "choice": comparisons.filter(rater=context["rater"]).values_list("choice", flat=True).first(),
        "others": [(each.rater, names[each.choice]) for each in others],
    }
    return render(request, "annotate/pair.html", context)


def _has_turns_to_compare(a: Transcript, b: Transcript) -> bool:
    try:
        sides_of(a, b, Unit.TURN)
    except Invalid:
        return False
    return True


@page(PEOPLE, model=Invocation)
def whole_message(request: PageRequest, run: Invocation, index: int) -> HttpResponse:
    if (message := run.messages.filter(index=index).first()) is None:
        raise NotFound("The run has no such message.")
    return render(request, "annotate/text.html", {"entry": entry_of(message.body, {})})


@page(PEOPLE, model=Invocation)
def history(request: PageRequest, run: Invocation) -> HttpResponse:
    annotations = visible_to(request.caller, Annotation).filter(invocation=run)
    if not is_settling(request, run):
        annotations = annotations.filter(rater=request.caller.name)
    changes = AnnotationChange.objects.filter(annotation__in=annotations).select_related("annotation")
    own_turns = run.messages.filter(role="assistant", is_context=False).order_by("index")
    steps = own_turns.values_list("index", flat=True)
    numbers: dict[int | None, int] = {index: number for number, index in enumerate(steps, 1)}
    listed = [(each, numbers.get(each.annotation.message_index)) for each in changes.order_by("-id")[:100]]
    return render(request, "annotate/history.html", {"changes": listed})
