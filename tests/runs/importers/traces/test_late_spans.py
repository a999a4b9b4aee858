"""Spans come late, twice and in any order."""

import io
import json

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from reviews.actions.restores import hold_unfinished
from reviews.labelling.transcripts import load_transcript
from runs.importers.files import import_file
from runs.models import Invocation, Session, Trace
from runs.search.index import catch_up
from tests.support import labels
from tests.support.traces import (
    ASKED,
    brief,
    chat,
    everything,
    refund_spans,
    said,
    send,
    span,
    text,
    top_run,
    wait,
)

SPANS = refund_spans()
BATCHES = st.tuples(
    st.permutations(SPANS), st.lists(st.sampled_from(SPANS), max_size=2), st.integers(1, 3)
).map(
    lambda drawn: [
        [*drawn[0][at : at + drawn[2]], *drawn[1][at : at + 1]] for at in range(0, len(SPANS), drawn[2])
    ]
)
few = settings(max_examples=8, phases=[Phase.generate], suppress_health_check=list(HealthCheck))


def start_again():
    Session.objects.all().delete()
    Trace.objects.all().delete()


@few
@given(BATCHES, st.integers(0, 9))
def test_the_order_of_batches_does_not_change_the_run(agent, batches, pause_after):
    start_again()
    send(agent, *SPANS)
    expected = everything(top_run())
    start_again()
    ids = set()
    for number, batch in enumerate(batches):
        send(agent, *batch)
        ids |= set(Invocation.objects.filter(parent=None).values_list("id", flat=True))
        if number == pause_after:
            wait(minutes=6)
            catch_up()
    assert everything(top_run()) == expected
    assert (len(ids), Session.objects.count()) == (1, 1)


def test_a_run_that_was_reordered_can_be_replayed_searched_and_moved(agent, admin):
    for batch in (SPANS[2:6], [chat(20, 1, 12, None, None)], SPANS):
        send(agent, *batch)
        catch_up()
    run = top_run()
    for at in (*range(0, 13, 2), 99):
        assert admin.pages.get(f"{run.get_absolute_url()}replay/", {"at": at}).status_code == 200
    assert str(run.id) in admin.pages.get("/runs/", {"q": "tomorrow"}).text

    for index in (7, 8):
        labels.label(admin, run, index, correction={"role": "assistant", "content": "Better."})
    rows, records = labels.rows(admin, "dpo"), labels.rows(admin, "trajectories")
    start_again()
    list(import_file(io.BytesIO(json.dumps(records).encode()), "runs.json", by=admin.caller))
    assert labels.rows(admin, "dpo") == rows
    assert len(rows) == 1


def steps_of(run):
    transcript = load_transcript(run)
    return {index: (step.body, transcript.given(step)) for index, step in transcript.steps.items()}


@pytest.mark.slow
@few
@given(BATCHES, st.integers(0, 6))
def test_labelled_steps_never_move_and_no_late_step_is_lost(agent, admin, batches, label_after):
    start_again()
    labelled = {}
    for number, batch in enumerate(batches):
        send(agent, *batch)
        for run in Invocation.objects.all() if number >= label_after and not labelled else ():
            for index, step in steps_of(run).items():
                labels.label(admin, run, index, label="good")
                labelled[run.id, index] = step
    runs = Invocation.objects.in_bulk()
    assert {(id, index): steps_of(runs[id])[index] for id, index in labelled} == labelled

    def calls():
        every = [call for run in Invocation.objects.all() for call in run.model_calls.all()]
        in_order = sorted(every, key=lambda call: call.started_at)
        return [[*map(brief, call.messages_given()), brief(call.reply.body)] for call in in_order]

    found = calls()
    start_again()
    send(agent, *SPANS)
    assert found == calls()


def test_a_label_stays_with_its_prompt_when_an_earlier_turn_says_the_same(agent, admin):
    done = text("assistant", "Done.")
    send(agent, chat(3, 1, 5, [text("user", "Second task.")], done))
    labels.label(admin, top_run(), 1, label="good")
    before = labels.rows(admin, "sft")
    send(agent, chat(2, 1, 0, [text("user", "First task.")], done))
    assert [words for _, words in said(top_run())] == ["Second task.", "Done.", "First task.", "Done."]
    assert labels.rows(admin, "sft") == before


def test_a_page_that_shows_moved_steps_cannot_label_them(agent, annotator):
    send(agent, chat(3, 1, 5, [text("user", "Second task.")], text("assistant", "Two.")))
    url = f"/annotate/runs/{top_run().id}/"
    assert 'data-query="?attempt=0"' in annotator.pages.get(url).text
    send(agent, chat(2, 1, 0, [text("user", "First task.")], text("assistant", "One.")))
    change = {"change": '{"message_index": 1, "label": "bad"}', "key": "k"}
    refused = annotator.pages.post(f"{url}save/?attempt=0", change)
    assert (refused.status_code, "Reload the page" in refused.text) == (409, True)
    assert not top_run().annotations.exists()
    assert annotator.pages.post(f"{url}save/?attempt=1", change | {"key": "l"}).status_code == 200


def test_a_run_shows_while_it_arrives_and_ends_without_its_root(agent, admin):
    send(agent, *SPANS[:2])
    run = top_run()
    assert (run.state, said(run)[-1]) == ("running", ("tool", {"total": 48}))
    page = admin.pages.get(run.get_absolute_url()).text
    assert "run-abort" not in page
    assert "run-say" not in page
    assert admin.api.post(f"/invocations/{run.id}/pause").status_code == 409
    assert hold_unfinished(may_have_run=True).paused_runs == 0
    wait(minutes=4)
    assert top_run().state == "running"
    wait(minutes=2)
    assert (top_run().state, "before its root span" in top_run().error) == ("aborted", True)

    send(agent, *SPANS[2:-1])
    assert (top_run().state, top_run().error) == ("running", None)
    wait(minutes=6)
    assert (top_run().state, top_run().output) == ("completed", "Try tomorrow.")
    assert not Trace.objects.exclude(due_at=None).exists()


@pytest.mark.parametrize(("flags", "state"), [(0x301, "completed"), (0x101, "running")])
def test_a_span_whose_parent_is_in_another_service_is_a_root(agent, flags, state):
    send(agent, chat(3, 2, 0, ASKED, text("assistant", "Hello.")), span(2, 1, 0, 2, flags=flags))
    assert top_run().state == state
