"""Importing Sayso's own `trajectories`, with decisions and labels."""

from typing import Any, TypeVar
from uuid import UUID, uuid5

from django.db import IntegrityError, transaction
from pydantic import BaseModel

from reviews.datasets import record as shapes
from reviews.datasets.options import validate
from reviews.models.annotations import AnnotationChange, Comparison
from reviews.models.groups import Vote
from runs.actions.events import emit
from runs.actions.locks import announce
from runs.actions.messages import store_prompt
from runs.importers.format import Format
from runs.models import Caller, Driver, Invocation, Message, Project, Session, State, Status
from runs.models.access import ADMINS
from runs.models.invocations import ENDED
from runs.protocol import state_keys, strict_json
from runs.protocol.chat import check_message
from runs.protocol.errors import Invalid
from runs.protocol.events import BlockEvent
from runs.protocol.strict_json import Json
from runs.search.index import index_later

T = TypeVar("T")


def restore_run(given: Json, origin: Json, by: Caller) -> Invocation | None:
    """None if the project has the run already. Admins only, since a record holds others' decisions."""
    by.require(ADMINS, "import decisions and labels")
    strict_json.check_json(given, "")
    record = validate(shapes.Record, given)
    _check_messages(record)
    run_id = _local_id(Invocation, record.id, by.project)
    if Invocation.objects.filter(id=run_id).exists():
        return None
    try:
        with transaction.atomic():
            run = _store_run(record, given["run"], run_id, by.project)
            messages = Message.objects.bulk_create(
                Message(invocation=run, index=index, role=each.body["role"], **dict(each))
                for index, each in enumerate(record.messages)
            )
            emit(run, [BlockEvent(op="apply", **dict(block)) for block in record.blocks])
            for each in record.guidance:
                run.guidance.create(**dict(each))
            _store_model_calls(record, run, messages)
            _store_requests(record, run, messages)
            _store_judgements(record, given["comparisons"], run)
            run.save(update_fields=["driver_state"])
            index_later(run)
            announce(by.project.pk, "runs")
            return run
    except IntegrityError:
        if Invocation.objects.filter(id=run_id).exists():  # Another import of it came first.
            return None
        raise Invalid("the record holds the same request, reply or label twice") from None


def _check_messages(record: shapes.Record) -> None:
    for index, message in enumerate(record.messages):
        check_message(message.body, f"messages[{index}].body")
    for index, body in enumerate(record.history):
        check_message(body, f"history[{index}]")
    for index, each in enumerate(record.annotations):
        if each.correction is not None:
            check_message(each.correction, f"annotations[{index}].correction")


def _local_id(model: type[Invocation] | type[Session], given: UUID, project: Project) -> UUID:
    """The id is kept, unless another project of this home has it."""
    derived = uuid5(given, project.slug)
    owners = dict(model.objects.filter(id__in=[given, derived]).values_list("id", "project_id"))
    return derived if derived in owners or owners.get(given, project.pk) != project.pk else given


def _find_run(given: UUID | None, project: Project) -> Invocation | None:
    return project.invocations.filter(id=_local_id(Invocation, given, project)).first() if given else None


def _at(rows: list[T], position: int, field: str) -> T:
    if position >= len(rows):
        raise Invalid(f"refers to position {position}, which the record does not have", field=field)
    return rows[position]


def _without(record: BaseModel, *names: str) -> Json:
    return {name: value for name, value in record if name not in names}


def _store_run(record: shapes.Record, given: Json, run_id: UUID, project: Project) -> Invocation:
    fields = record.run
    session_id = _local_id(Session, fields.session_id, project)
    session, _ = Session.objects.get_or_create(id=session_id, project=project)
    parent, origin = _find_run(fields.parent_id, project), _find_run(fields.forked_from_id, project)
    # Values to replace: an imported run has ended, and the runs that it refers to may be missing.
    replaced: Json = {"driver": Driver.IMPORTED}
    if fields.state not in ENDED:
        replaced["state"] = State.ABORTED
    if parent is None:
        replaced["parent_id"] = None
    if origin is None:
        replaced["forked_from_id"] = None
    if project.invocations.exclude(source_digest="").filter(source_digest=fields.source_digest).exists():
        replaced["source_digest"] = ""
    local = {"parent_id": parent and parent.id, "forked_from_id": origin and origin.id}
    return Invocation.objects.create(
        **dict(fields) | {"session_id": session.id} | local | replaced,
        id=run_id,
        project=project,
        root_id=parent.tree_id if parent else None,
        driver_state={state_keys.AS_EXPORTED: {"run": {name: given[name] for name in replaced}}},
    )


def _store_model_calls(record: shapes.Record, run: Invocation, messages: list[Message]) -> None:
    prompts = [store_prompt(run.project_id, each.system, each.tools) for each in record.prompts]
    for number, call in enumerate(record.model_calls):
        where, index = f"model_calls[{number}]", call.reply_index
        context = [
            {"message": _at(record.history, item, f"{where}.given")}
            if isinstance(item, int)
            else {"invocation": str(run.id), **dict(item)}
            for item in call.given
        ]
        run.model_calls.create(
            **_without(call, "prompt", "given", "reply_index"),
            prompt=_at(prompts, call.prompt, f"{where}.prompt"),
            context=context,
            reply=None if index is None else _at(messages, index, f"{where}.reply_index"),
        )


def _store_requests(record: shapes.Record, run: Invocation, messages: list[Message]) -> None:
    as_exported: dict[str, Any] = run.driver_state[state_keys.AS_EXPORTED].setdefault("requests", {})
    for number, fields in enumerate(record.requests):
        replaced: Json = {"status": Status.CANCELLED} if fields.status == Status.PENDING else {}
        if run.project.requests.filter(hitl_id=fields.hitl_id).exists():
            replaced["hitl_id"] = f"{fields.hitl_id[:160]}~{run.id}"
        index = fields.message_index
        hitl_request = run.requests.create(
            **_without(fields, "json_schema", "message_index", "blocks_before", "votes", "screening")
            | replaced,
            screening=fields.screening and fields.screening.model_dump(),
            project=run.project,
            agent=run.agent,
            schema=fields.json_schema,
            after_seq=fields.blocks_before,
            message=None if index is None else _at(messages, index, f"requests[{number}].message_index"),
        )
        Vote.objects.bulk_create(Vote(request=hitl_request, **dict(vote)) for vote in fields.votes)
        if replaced:
            as_exported[hitl_request.hitl_id] = {name: getattr(fields, name) for name in replaced}


def _store_judgements(record: shapes.Record, given_comparisons: list[Json], run: Invocation) -> None:
    for number, fields in enumerate(record.annotations):
        if fields.message_index is not None:
            _at(record.messages, fields.message_index, f"annotations[{number}].message_index")
        annotation = run.annotations.create(project=run.project, **_without(fields, "history"))
        changes = [AnnotationChange(annotation=annotation, **dict(change)) for change in fields.history]
        AnnotationChange.objects.bulk_create(changes)
    for comparison, given in zip(record.comparisons, given_comparisons, strict=True):
        if other := _find_run(comparison.a_id, run.project):
            Comparison.objects.create(project=run.project, a=other, b=run, **_without(comparison, "a_id"))
        else:
            run.driver_state[state_keys.AS_EXPORTED].setdefault("comparisons", []).append(given)


FORMAT = Format("trajectories", lambda record: record.get("format") == shapes.MARK, restore_run)
