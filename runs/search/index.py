"""Updates the search index in the background, so that indexing never slows a run.

Events and answers write nothing here. The sweep indexes runs that have ended or are idle, and a search first
indexes whatever else has changed.
"""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.db import IntegrityError, transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from runs.actions.due_rows import failures_of
from runs.masking.readers import Reader
from runs.models import Block, HitlRequest, Invocation, Message, Project, fast_sql
from runs.models.blocks import with_data
from runs.models.invocations import UNFINISHED
from runs.models.search import Facet, IndexProgress, Passage, add_passages, delete_passages
from runs.protocol import kinds, limits
from runs.protocol.strict_json import Json, storable
from runs.search import passages
from runs.search.passages import Part

ROWS_PER_STEP = 250
BLOCKS_AT_ONCE, CHARACTERS_AT_ONCE = 2_000, 2_000_000
METADATA_VALUES = 100
SWEEP_SECONDS, SWEEP_RUNS = 0.2, 100
SEARCH_SECONDS = 2.0
QUIET_FOR = timedelta(seconds=10)

_next_unfinished_check = 0.0


def index_later(run: Invocation) -> None:
    due = IndexProgress(invocation_id=run.id, is_due=True)
    IndexProgress.objects.bulk_create(
        [due], update_conflicts=True, update_fields=["is_due"], unique_fields=["invocation"]
    )


def index_quiet_runs() -> None:
    global _next_unfinished_check
    deadline = time.monotonic() + SWEEP_SECONDS
    is_done = _index_all("index ended run", _ended(), deadline, most=SWEEP_RUNS)
    if is_done and time.monotonic() > _next_unfinished_check:
        quiet = _unfinished().filter(active_at__lt=timezone.now() - QUIET_FOR)
        if _index_all("index quiet run", quiet, deadline, most=SWEEP_RUNS):
            _next_unfinished_check = time.monotonic() + QUIET_FOR.total_seconds()


def catch_up(project: Project | None = None) -> None:
    """Index what has changed in one project, or in all, for at most `SEARCH_SECONDS`."""
    deadline = time.monotonic() + SEARCH_SECONDS
    _index_all("index ended run", _ended(), deadline, project)
    _index_all("index unfinished run", _unfinished(), deadline, project)


def index_now(run: Invocation) -> None:
    known = fast_sql.row(IndexProgress, invocation=run.pk)
    is_done = known and (known.active_at, known.version, known.is_due) == (run.active_at, run.version, False)
    while not is_done:
        is_done = index_step(run)


def index_new_run(run: Invocation, messages: list[Message], blocks: list[Block], *, is_alone: bool) -> None:
    """Index a run in the transaction that stores it whole, without reading `store_transcript`'s rows back.

    `is_alone` says that its session is new too. A long run would hold the lock too long, and is left due.
    """
    is_long = len(blocks) > BLOCKS_AT_ONCE or sum(each.snapshot_size for each in blocks) > CHARACTERS_AT_ONCE
    if is_long or any(block.kind in kinds.merges for block in blocks):  # Those merges are the user's code.
        index_later(run)
        return
    with_data(block for block in blocks if block.message_index is None)
    reader = Reader()
    if is_alone:
        reader.secrets.read_new(run)
    with reader.reading():
        secrets, metadata = reader.masker_of(run.pk).size, run.metadata
        parts = passages.run_parts(run)
        parts += _parts(run, blocks, [each for each in messages if not each.block_id])
    if secrets:
        _delete_stale(run, secrets)
    progress = {"seq": run.seq, "messages": len(messages), "version": run.version, "secrets": secrets}
    fast_sql.insert([IndexProgress(invocation_id=run.pk, active_at=run.active_at, **progress)])
    add_passages(run.pk, [passage for part in parts for passage in passages.passages_of(part)])
    fast_sql.insert(_facets(run, parts, metadata))


def forget_index(run: Invocation) -> None:
    """Call it on a locked run before deleting any of its messages. The run is then indexed afresh."""
    delete_passages(run.passages.all())
    run.facets.all().delete()
    # The row stays, with a time that it never had, so an indexer that has read the old rows writes nothing.
    afresh = IndexProgress(
        invocation_id=run.id, secrets=-1, active_at=timezone.now() - QUIET_FOR, is_due=True
    )
    names = ["seq", "version", "messages", "secrets", "active_at", "is_due"]
    IndexProgress.objects.bulk_create(
        [afresh], update_conflicts=True, update_fields=names, unique_fields=["invocation"]
    )


def index_step(run: Invocation) -> bool:
    """Index one batch of what is new in a run. Return True if nothing is left."""
    known = fast_sql.row(IndexProgress, invocation=run.pk) or IndexProgress(invocation=run)
    reader = Reader()  # The index holds only masked text, so that nobody can find a secret by guessing.
    with reader.reading():
        return _index_step(run, known, reader.masker_of(run.pk).size)


def _index_step(run: Invocation, known: IndexProgress, secrets: int) -> bool:
    # Text may contain a secret before it is marked as one, so each new secret restarts the indexing.
    seq, index, version = known.seq, known.messages, known.version
    if secrets != known.secrets:
        seq, index, version = 0, 0, -1
    has_requests = fast_sql.exists(HitlRequest, invocation=run.pk)
    new_requests = list(run.requests.filter(version__gt=version)) if has_requests else []
    changed = run.blocks.filter(last_seq__gt=seq).defer("created_at", "updated_at").order_by("last_seq")
    blocks = with_data(changed[:ROWS_PER_STEP])
    without_block = run.messages.filter(index__gte=index, block_id="").order_by("index")
    messages = list(without_block[:ROWS_PER_STEP])
    is_done = len(blocks) < ROWS_PER_STEP and len(messages) < ROWS_PER_STEP

    parts = passages.run_parts(run) if run.version != version else []
    parts += _parts(run, blocks, messages)
    parts += [passages.request_part(hitl_request) for hitl_request in new_requests]
    progress = {
        "seq": blocks[-1].last_seq if blocks else seq,
        "messages": messages[-1].index + 1 if messages else index,
        "version": run.version,
        "secrets": secrets,
        "active_at": run.active_at if is_done else None,
    }
    _store(run, known, progress, parts, run.metadata if run.version != version else None)
    return is_done


def _parts(run: Invocation, blocks: list[Block], without_block: list[Message]) -> list[Part]:
    input_message = {"role": "user", "content": run.input}
    of_messages = [passages.message_part(each) for each in without_block if each.body != input_message]
    return [*map(passages.block_part, blocks), *of_messages]


def facet_value(value: Any) -> str:
    """How a metadata value is compared: as text, in which 1.0 is 1."""
    text = value if isinstance(value, str) else passages.flatten(value)
    if text.endswith(".0") and text[:-2].lstrip("-").isdigit():
        text = text[:-2]
    return text[: limits.NAME_LENGTH]


def _ended() -> QuerySet[Invocation]:
    due = IndexProgress.objects.filter(is_due__in=[True])  # SQLite uses no index for a bare boolean.
    return Invocation.objects.filter(pk__in=due.values("pk")).exclude(state__in=UNFINISHED)


def _unfinished() -> QuerySet[Invocation]:
    return Invocation.objects.filter(state__in=UNFINISHED).exclude(indexed__active_at=F("active_at"))


def _index_all(
    job: str,
    runs: QuerySet[Invocation],
    deadline: float,
    project: Project | None = None,
    most: int | None = None,
) -> bool:
    """Returns whether none is left. Listing a backlog can use up the time, so one step is always taken."""
    failures = failures_of(job)
    # The project is checked here: in the query, it would make SQLite walk all of the project's runs.
    listed = most and most + len(failures)
    owners = dict(runs.values_list("pk", "project")[:listed])
    waiting = deque(run for run in failures.ready(list(owners)) if not project or owners[run] == project.pk)
    while waiting:
        run_id = waiting.popleft()
        with failures.caught(run_id), suppress(IntegrityError):  # It was deleted meanwhile.
            if (run := fast_sql.row(Invocation, id=run_id)) and not index_step(run):
                waiting.append(run_id)
        if time.monotonic() >= deadline:
            break
    return not waiting and len(owners) != listed


def _store(
    run: Invocation, known: IndexProgress, progress: Json, parts: list[Part], metadata: Json | None
) -> None:
    rows = [passage for part in parts for passage in passages.passages_of(part)]
    facets = _facets(run, parts, metadata)
    with transaction.atomic():
        IndexProgress.objects.bulk_create([IndexProgress(invocation_id=run.pk)], ignore_conflicts=True)
        # Of two processes that read the same progress, only the first writes.
        expected = {name: getattr(known, name) for name in progress}
        unchanged = IndexProgress.objects.filter(pk=run.pk, **expected)
        is_due = progress["active_at"] is None if run.has_ended else F("is_due")
        if not unchanged.update(**progress, is_due=is_due):
            return
        if progress["secrets"] != known.secrets:
            _delete_stale(run, progress["secrets"])
        elif known.version >= 0:
            delete_passages(run.passages.filter(key__in=[part.key for part in parts]))
        add_passages(run.pk, rows)
        Facet.objects.bulk_create(facets, ignore_conflicts=True)


def _facets(run: Invocation, parts: list[Part], metadata: Json | None) -> list[Facet]:
    pairs = [(Facet.TOOL, tool) for part in parts for tool in part.tools if tool]
    pairs += _metadata_values(metadata)
    distinct = {tuple(storable(text)[: limits.NAME_LENGTH] for text in pair) for pair in pairs}
    return [
        Facet(project_id=run.project_id, invocation_id=run.pk, name=name, value=value)
        for name, value in distinct
    ]


def _delete_stale(run: Invocation, secrets: int) -> None:
    """Delete the index rows of this session that were written before the current secrets were known."""
    in_session = IndexProgress.objects.filter(invocation__session=run.session_id)
    stale = list(in_session.exclude(secrets__in=(secrets, -1)).values_list("pk", flat=True))
    delete_passages(Passage.objects.filter(invocation__in=[run.pk, *stale]))
    Facet.objects.filter(invocation__in=[run.pk, *stale]).delete()
    IndexProgress.objects.filter(pk__in=stale).update(secrets=-1, active_at=None, is_due=True)


def _metadata_values(metadata: Json | None) -> Iterator[tuple[str, str]]:
    """Each plain value under its dotted key, the shallowest first. A list gives each of its items."""
    waiting, room = deque((metadata or {}).items()), METADATA_VALUES
    while waiting and room:
        name, value = waiting.popleft()
        if isinstance(value, dict):
            waiting.extend((f"{name}.{key}", item) for key, item in value.items())
        elif isinstance(value, list):
            waiting.extend((name, item) for item in value if not isinstance(item, dict | list))
        elif name and value is not None:
            room -= 1
            yield name, facet_value(value)
