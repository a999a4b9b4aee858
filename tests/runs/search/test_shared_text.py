"""A transcript's text is stored in its messages only, and every reader still gets all of it."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection, transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runs.actions.events import emit
from runs.actions.locks import lock
from runs.actions.messages import add_transcript
from runs.actions.retention import delete_run
from runs.models import Block, Event, Invocation, Message, Passage
from runs.models.blocks import events_with_data, with_data
from runs.models.fulltext import parse_terms
from runs.models.search import with_text
from runs.protocol.events import BlockEvent
from runs.protocol.trajectory import ImportedMessage
from runs.protocol.transcript import blocks_of_turn
from runs.run_page.replay import rewind
from runs.search import filters, index
from runs.search.hits import find_hits
from tests.support.import_samples import imported
from tests.support.runs import ask, external_run

PADDING = " lorem ipsum" * 20
KEY = "sk-" + "Ab1" * 12


def call(arguments, id="c1"):
    return {"id": id, "type": "function", "function": {"name": "bash", "arguments": json.dumps(arguments)}}


def record(result="walrus", **fields):
    reply = {"content": "badger" + PADDING, "reasoning_content": "otter" + PADDING}
    messages = [
        {"role": "user", "content": "Look"},
        {"role": "assistant", **reply, "tool_calls": [call({"command": "ferret" + PADDING})]},
        {"role": "tool", "tool_call_id": "c1", "content": result + PADDING},
    ]
    return {"messages": messages, **fields}


def found(member, query):
    return list(filters.filter_runs(member.project, {"q": query}))


def indexed_words():
    """What the index itself holds, whether or not a passage leads to it."""
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SELECT unnest(tsvector_to_array(words)) FROM runs_passage")
        else:
            table = "fts5vocab(main, runs_passage_fts, instance)"
            cursor.execute(f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.words USING {table}")
            cursor.execute("SELECT term FROM temp.words")
        return {word for (word,) in cursor.fetchall()}


def append(run, *turns):
    with transaction.atomic():
        add_transcript(lock(run), turns)


@pytest.fixture(params=[index.BLOCKS_AT_ONCE, 0], ids=["indexed at once", "indexed in steps"])
def either_indexing(request, monkeypatch):
    monkeypatch.setattr(index, "BLOCKS_AT_ONCE", request.param)


def test_text_is_stored_once_and_shown_everywhere(admin, either_indexing):
    run = imported(admin, record())
    copies = [
        *Block.objects.values("snapshot"),
        *Event.objects.values("data"),
        *Passage.objects.values("text"),
    ]
    assert not [word for word in ("badger", "otter", "walrus") if word in str(copies)]
    assert str(copies).count("ferret") == 1  # Arguments are searched as plain text, not as JSON.

    shown = [admin.api.get(f"/invocations/{run.pk}/blocks"), admin.pages.get(f"/runs/{run.pk}/events/")]
    for word in ("badger", "otter", "ferret", "walrus"):
        assert all(word in response.text for response in shown)
        (hit,) = find_hits(found(admin, word), parse_terms(word))[run.pk]
        assert (word, True) in hit.pieces


TEXTS = st.builds(str.__mul__, st.text("ab é退\x00\ud800{\\\n", max_size=8), st.sampled_from([1, 40, 2000]))


@settings(max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(text=TEXTS, reasoning=TEXTS, result=TEXTS, are_parts=st.booleans())
def test_any_text_reads_back_whole_and_leaves_the_index_with_its_run(
    agent, text, reasoning, result, are_parts
):
    content = [{"type": "text", "text": text}] if are_parts else text
    calls = [call({"a": result}), call(None, "c2"), call({"b": text}, "c3")]
    turns = [
        ImportedMessage(
            {"role": "assistant", "content": content, "reasoning_content": reasoning, "tool_calls": calls}
        ),
        ImportedMessage({"role": "tool", "tool_call_id": "c1", "content": result}),
    ]
    open_calls = {}
    expected = [each for at, turn in enumerate(turns) for each in blocks_of_turn(turn, f"m{at}", open_calls)]
    run = external_run(agent)
    append(run, *turns)
    assert [each.data for each in with_data(run.blocks.order_by("first_seq"))] == [e.data for e in expected]
    assert [each.data for each in events_with_data(run.events.order_by("seq"))] == [e.data for e in expected]
    index.index_now(Invocation.objects.get(pk=run.pk))
    Invocation.objects.filter(pk=run.pk).delete()
    assert indexed_words() == set()


def test_a_block_that_changes_keeps_its_text_and_its_past(admin):
    run = imported(admin, record())
    loaded_before = list(run.events.filter(block_id="m1"))
    with transaction.atomic():
        emit(
            lock(run),
            [BlockEvent("m1", "delta", {"content": " marten"}), BlockEvent("m2", data={"content": "x"})],
        )
    assert events_with_data(loaded_before)[0].data == {"content": "badger" + PADDING}
    assert with_data(run.blocks.filter(block_id="m1"))[0].data == {"content": "badger" + PADDING + " marten"}
    assert rewind(run.blocks.filter(block_id="m2"), {run.pk: run.seq})[0].data["content"].startswith("walrus")
    index.index_now(Invocation.objects.get())
    assert (found(admin, "badger marten"), found(admin, "walrus")) == ([run], [])
    assert not {"walrus", "walru"} & indexed_words()


def test_appended_messages_date_their_blocks_and_end_an_earlier_call(agent):
    run, began = external_run(agent), datetime(2024, 5, 1, tzinfo=UTC)
    ended = began + timedelta(seconds=9)
    _, reply, result = record()["messages"]
    append(run, ImportedMessage({"role": "system", "content": "Hi"}), ImportedMessage(reply, at=began))
    append(run, ImportedMessage(result, at=ended))
    (block,) = with_data(run.blocks.filter(kind="tool_use"))
    assert (block.created_at, block.updated_at, block.data["status"]) == (began, ended, "success")
    assert block.data["arguments"] == {"command": "ferret" + PADDING}
    assert list(run.events.order_by("seq").values_list("at", flat=True)) == [began] * 4 + [ended] * 2


def test_secrets_stay_out_of_the_index_and_the_events(admin, annotator, either_indexing):
    schema = {"properties": {"command": {"writeOnly": True}}}
    tools = [{"type": "function", "function": {"name": "bash", "parameters": schema}}]
    marked = imported(admin, record("ferret", tools=tools))
    assert "ferret" not in indexed_words()
    shaped = imported(admin, record(f"stoat {KEY}"))
    assert found(admin, "stoat") == [shaped] and found(admin, KEY) == []
    assert "ferret" not in annotator.pages.get(f"/runs/{marked.pk}/events/").text
    events = annotator.pages.get(f"/runs/{shaped.pk}/events/").text
    assert "stoat" in events and KEY not in events


def test_a_secret_that_is_learnt_later_leaves_the_index(agent):
    run = external_run(agent)
    append(run, ImportedMessage({"role": "assistant", "content": "Use hunter22, badger" + PADDING}))
    assert found(agent, "hunter22") == [run]
    schema = {"properties": {"password": {"writeOnly": True}}}
    ask(Invocation.objects.get(), tool_name="log_in", arguments={"password": "hunter22"}, schema=schema)
    assert (found(agent, "hunter22"), found(agent, "badger")) == ([], [run])
    assert "hunter22" not in indexed_words()
    assert "hunter22" not in str([each.text for each in with_text(Passage.objects.all())])


def test_deleting_or_forgetting_a_run_takes_only_its_words(admin):
    deleted, forgotten, kept = (imported(admin, record(word)) for word in ("stoat", "mink", "weasel"))
    delete_run(deleted, by=admin.caller)
    with transaction.atomic():
        index.forget_index(lock(forgotten))
        Message.objects.filter(invocation=forgotten, role="tool").update(
            body={"content": "polecat" + PADDING}
        )
    assert {"stoat", "mink", "weasel"} & indexed_words() == {"weasel"}
    assert (found(admin, "polecat"), found(admin, "badger")) == ([forgotten], [kept, forgotten])
