import json
import time
from types import SimpleNamespace

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from runs.models import Invocation
from runs.models.fulltext import parse_terms
from runs.models.search import IndexProgress, Passage
from runs.search import filters, index
from runs.search.hits import find_hits
from tests.support.import_samples import chat, imported
from tests.support.runs import ask, external_run


def found(member, query):
    return list(filters.filter_runs(member.project, {"q": query}))


def hits(member, query):
    runs = found(member, query)
    return find_hits(runs, parse_terms(query))[runs[0].pk]


def report(agent, run, *events):
    assert agent.api.post(f"/invocations/{run.pk}/events", {"events": events}).status_code == 200


def say(agent, run, text, block_id="b", op="apply"):
    report(agent, run, {"block_id": block_id, "op": op, "data": {"content": text}})


@pytest.fixture(params=[0, filters.FEW_ROWS], ids=["common words", "rare words"])
def either_plan(request, monkeypatch):
    monkeypatch.setattr(filters, "FEW_ROWS", request.param)


def test_inputs_messages_arguments_and_results_are_found_at_their_step(admin, outsider, either_plan):
    run = imported(admin, chat())
    imported(outsider, chat())
    places = {"table": "", "A-1042": "?block=m2-call0", "monday": "?block=m3", "way": "?block=m4"}
    for query, step in places.items():
        assert found(admin, query) == [run]
        assert [hit.url for hit in hits(admin, query)] == [f"/runs/{run.pk}/{step}"]
    assert found(admin, "table monday") == found(admin, str(run.pk)) == [run]
    assert found(admin, "table tuesday") == found(admin, "brief") == []


def test_words_are_read_alike_on_both_databases(agent):
    run = external_run(
        agent, input="Refunded the CAFÉ: see src/app/fields.py, kim@example.com, 退款已经完成 \x00 \ud800"
    )
    matches = [
        "refund",
        "cafe",
        "fields.py",
        "app",
        "example.com",
        '"the café"',
        "exam*",
        "已经",
        "the",
        "kim@",
    ]
    misses = ['"café the"', "exam", "经已", "NOT kim", "' & !(", '"', "*", "text:kim", "\x00", "x" * 5000]
    assert [query for query in matches + misses if found(agent, query) == [run]] == matches


def test_the_hit_with_every_word_comes_first_and_marks_them(agent):
    run = external_run(agent, input=None)
    say(agent, run, "A lamp.", "one")
    say(agent, run, "filler " * 100 + "Refunding the lamps now.", "both")
    best, other = hits(agent, "refund lamp")
    assert [text for text, matched in best.pieces if matched] == ["Refunding", "lamps"]
    assert (best.url[-4:], other.url[-3:]) == ("both", "one")


def test_twelve_prefixes_are_found_but_few_may_be_short(admin):
    run = external_run(admin, input="one two three four five six seven eight nine ten eleven twelve")
    query = "o* tw* thr* fou* fiv* six* sev* eig* nin* ten* ele* twe*"
    assert str(run.pk) in admin.pages.get("/runs/", {"q": query}).text
    assert found(admin, query.replace("fou*", "fur*")) == []
    refusal = admin.pages.get("/runs/", {"q": query.replace("fou*", "fo*")})
    assert refusal.status_code == 422 and "three letters" in refusal.text


def test_a_search_sees_a_live_run_as_it_now_stands(agent):
    run = external_run(agent)
    say(agent, run, "A zep")
    assert found(agent, "zep") == [run]
    say(agent, run, "pelin", op="delta")
    assert (found(agent, "zep"), found(agent, "zeppelin")) == ([], [run])
    said = {"role": "tool", "tool_call_id": "c", "content": json.dumps({"note": "first\nGrüße"})}
    agent.api.post(f"/invocations/{run.pk}/messages", {"messages": [said]})
    assert found(agent, "grüße") == [run]


def test_long_runs_and_long_results_are_indexed_to_their_end(agent, monkeypatch):
    monkeypatch.setattr(index, "ROWS_PER_STEP", 2)
    run = external_run(agent)
    report(agent, run, *({"block_id": f"b{n}", "data": {"content": f"step{n}"}} for n in range(7)))
    say(agent, run, "hay " * 50_000 + "needle")
    index.index_now(Invocation.objects.get())
    assert found(agent, "step0 step6 needle") == [run]


def test_requests_are_found_and_their_secrets_are_not(agent, reviewer):
    run = external_run(agent)
    arguments = {"host": "db7", "password": "hunter22"}
    report(
        agent, run, {"block_id": "c", "kind": "tool_use", "data": {"name": "log_in", "arguments": arguments}}
    )
    assert found(agent, "db7") == [run]
    request = ask(
        run, tool_name="log_in", arguments=arguments, schema={"properties": {"password": {"writeOnly": True}}}
    )
    reviewer.api.post(f"/requests/{request.hitl_id}/answer", {"decision": "deny", "reason": "Wrong cluster"})
    assert hits(agent, "cluster")[0].url == f"/runs/{run.pk}/?request={request.pk}"
    assert found(agent, "hunter22") == []


@pytest.mark.parametrize(("seconds", "left"), [(0, [4, 3, 2]), (600, [3, 1, 0])])
def test_each_sweep_shrinks_a_backlog_and_lists_only_part_of_it(agent, monkeypatch, seconds, left):
    monkeypatch.setattr(index, "SWEEP_SECONDS", seconds)
    monkeypatch.setattr(index, "SWEEP_RUNS", 2)
    for _ in range(5):
        agent.api.post(f"/invocations/{external_run(agent).pk}/finish", {"state": "completed"})
    for count in left:
        index.index_quiet_runs()
        assert IndexProgress.objects.filter(is_due=True).count() == count


def test_events_and_answers_write_no_index_and_the_sweep_catches_up(agent, reviewer, monkeypatch):
    run, waiting = external_run(agent), external_run(agent, input="Still waiting")
    request = ask(run, "confirm", data={"action": "Go"})
    with CaptureQueriesContext(connection) as queries:
        say(agent, run, "Streaming")
        reviewer.api.post(f"/requests/{request.hitl_id}/answer", {"decision": "approve"})
    assert not [each for each in queries if "runs_passage" in each["sql"] or "runs_index" in each["sql"]]

    monkeypatch.setattr(index, "SWEEP_SECONDS", 600)
    monkeypatch.setattr(index, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 60))
    agent.api.post(f"/invocations/{run.pk}/finish", {"state": "completed"})
    Invocation.objects.filter(pk=waiting.pk).update(active_at=timezone.now() - index.QUIET_FOR)
    index.index_quiet_runs()
    assert {"Streaming", "Still waiting"} <= set(Passage.objects.values_list("text", flat=True))
    with CaptureQueriesContext(connection) as queries:
        index.catch_up(agent.project)
    assert len(queries) == 2
