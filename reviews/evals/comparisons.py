"""Queues an eval's changed turns for annotators, each beside the turn that it would replace.

A comparison is between two runs, so each candidate's turn becomes a fork with that one message. The fork
refers to the original's messages instead of copying them, and is deleted with the original.
"""

import hashlib
import json
from collections.abc import Iterator
from itertools import islice
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from reviews.evals.cases import Case, without_instructions
from reviews.evals.selection import load_cases
from reviews.labelling import chat
from reviews.labelling.candidates import MAX_PAIRS
from reviews.labelling.pairs import sides_of
from reviews.labelling.transcripts import Transcript, load_transcript
from reviews.models.batches import Batch, BatchItem, Kind, Unit
from reviews.models.evals import Eval, EvalCase, EvalTrial, Outcome
from runs.actions.audit import audit
from runs.actions.locks import announce, lock
from runs.actions.messages import add_transcript, store_prompt
from runs.actions.replies import BeforeWrite, nothing
from runs.models import Caller, Driver, Invocation, Message, ModelCall, Prompt, Session, State
from runs.models.access import ADMINS
from runs.models.invocations import EVAL_CANDIDATE
from runs.models.masking import unmasked
from runs.protocol.errors import Conflict, Invalid, NotFound
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import ImportedMessage
from runs.search.index import index_later

GUIDELINES = (
    "One side is what the agent did, and the other is what a candidate model would do in its place. "
    "Later evals count your choice, so choose **Both bad** if neither should happen."
)


def changed_trials(evaluation: Eval) -> QuerySet[EvalTrial]:
    """Those that can be compared, which takes the original run."""
    trials = EvalTrial.objects.filter(case__evaluation=evaluation, outcome=Outcome.CHANGED)
    return trials.filter(case__snapshot=None)


def queue_changed(evaluation: Eval, *, by: Caller, before_write: BeforeWrite = nothing) -> Batch:
    """Make a batch of the changed turns that are neither judged nor in an open batch."""
    by.require(ADMINS, "make a batch")
    with unmasked():
        pairs = dict.fromkeys(islice(_pairs(evaluation, by), MAX_PAIRS))
    if not pairs:
        raise Conflict(
            "There is nothing to queue. Each changed turn is judged or in an open batch already, or cannot "
            "be shown beside its original."
        )
    before_write()
    with transaction.atomic():
        batch = Batch.objects.create(
            project=by.project,
            name=f"{evaluation}: {evaluation.model}",
            kind=Kind.TURN_PAIRS,
            guidelines=GUIDELINES,
            created_by=by.name,
        )
        BatchItem.objects.bulk_create(BatchItem(batch=batch, invocation_id=a, other_id=b) for a, b in pairs)
        Eval.objects.filter(pk=evaluation.pk).update(batch=batch)
        audit("batch.created", batch.name, by=by, items=len(pairs))
        announce(by.project.pk, "batches")
    return batch


def _pairs(evaluation: Eval, by: Caller) -> Iterator[tuple[UUID, UUID]]:
    changed = changed_trials(evaluation)
    for case_id in list(changed.order_by("case").values_list("case", flat=True).distinct()):
        rows = list(EvalCase.objects.filter(pk=case_id))
        if not rows or not (case := load_cases(evaluation, rows).get(rows[0].key)) or not case.run:
            continue
        turns = {_digest(case, trial.reply): trial.reply for trial in changed.filter(case=case_id)}
        for digest, turn in turns.items():
            if case.judgement.outcome_of(turn) != Outcome.CHANGED:
                continue
            try:
                candidate = _candidate_run(evaluation, case, digest, turn, by)
            except (Invalid, NotFound):
                continue
            if not BatchItem.objects.filter(other=candidate, batch__closed_at=None).exists():
                yield case.run.id, candidate.id


def _digest(case: Case, turn: Json) -> str:
    """The same for the same calls at the same step, in any eval, so that nobody judges them twice."""
    calls = sorted(
        json.dumps([call.name, call.arguments], sort_keys=True) for call in case.judgement.calls_of(turn)
    )
    text = chat.message_text(turn).split() if case.judgement.compares_text or not calls else []
    return EVAL_CANDIDATE + hashlib.sha256(json.dumps([case.key, calls, text]).encode()).hexdigest()


def _candidate_run(evaluation: Eval, case: Case, digest: str, turn: Json, by: Caller) -> Invocation:
    """Raises `Invalid`, and stores nothing, if raters would not be shown these two turns."""
    assert case.run and case.message_index is not None
    transcript, now = load_transcript(case.run), timezone.now()
    step = transcript.steps[case.message_index]
    run = Invocation(
        project=by.project,
        forked_from=case.run,
        source_digest=digest,
        driver=Driver.IMPORTED,
        state=State.COMPLETED,
        agent=case.run.agent,
        model=evaluation.model,
        title=f"A candidate's turn from eval {evaluation.pk}",
        metadata={"eval": evaluation.pk, "message_index": step.index},
        is_sample=case.run.is_sample,
        started_by=by.user,
        started_by_name=by.name,
        created_at=now,
        ended_at=now,
    )
    own_system = step.model_call.prompt.system if step.model_call else ""
    system = case.filled(evaluation.instructions) or case.redactor.masker.text(own_system)
    prompt = Prompt(system=system, tools=transcript.tools(step))
    context = _context(case, transcript, step.index, with_instructions=not evaluation.instructions)
    call = ModelCall(step=1, model=evaluation.model, prompt=prompt, context=context, ended_at=now)

    message, bodies = Message(index=0, role="assistant", body=turn), transcript.bodies | {str(run.id): [turn]}
    if sides_of(transcript, Transcript(run, [message], [call], [], bodies), Unit.TURN)[0].start != step.index:
        raise Invalid("the two runs differ at another turn")
    return _store(run, call, turn, case.run)


@transaction.atomic
def _store(run: Invocation, call: ModelCall, turn: Json, original: Invocation) -> Invocation:
    if stored := lock(original).forks.filter(source_digest=run.source_digest).first():
        return stored
    run.session = Session.objects.create(project=run.project)
    run.save(force_insert=True)
    add_transcript(run, [ImportedMessage(turn)])
    call.invocation, call.reply = run, run.messages.get()
    call.prompt = store_prompt(run.project_id, call.prompt.system, call.prompt.tools)
    call.save()
    index_later(run)
    return run


def _context(case: Case, transcript: Transcript, index: int, *, with_instructions: bool) -> list[Json]:
    """All of the original's messages before the step. Two runs are compared from the first that differs, so
    a summary that the step was given in their place cannot be used."""
    first = next(iter(transcript.steps.values()))
    if first.model_call:
        start = first.index
        earlier = [
            {"message": case.redactor.masker.message(item["message"])} if "message" in item else item
            for item in first.model_call.context
        ]
    else:
        own, earlier = transcript.own, []
        start = 0 if with_instructions else len(own) - len(without_instructions(own))
    return [*earlier, {"invocation": str(transcript.run.id), "start": start, "stop": index}]
