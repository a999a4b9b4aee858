import json
import re

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from reviews.actions.answers import answer
from runs.actions import control
from runs.actions.locks import lock, lock_request
from runs.actions.messages import append_messages
from runs.actions.requests import spend_approval
from runs.models import Invocation, State
from runs.protocol.answers import Answer
from runs.protocol.events import BlockEvent
from runs.run_page.tree import element_id
from runs.run_page.window import WINDOW
from tests.support.run_page import block, call, child_of, delta, finish, patch, report, transcript, words
from tests.support.runs import ask, external_run

VIEWS = ["", "replay/", "steps/", "details/", "events/", "markdown/", "compare/", "jump/?to=error"]
VIEWS += ["block/?block=t", "fold/?block=t", "image/?block=t"]


@pytest.fixture
def run(agent):
    return external_run(agent)


def steps(count, first=0):
    return [event for number in range(first, first + count) for event in call(f"c{number}", step=number)]


def test_only_members_read_a_run(run, annotator, outsider, client):
    report(run, block("t", content="Hello.", image="data:image/png;base64,AAAA"))
    for view in VIEWS:
        url = f"/runs/{run.id}/{view}"
        assert annotator.pages.get(url, follow=True).status_code == 200, view
        assert outsider.pages.get(url).status_code == 404, view
        assert client.get(url).url.startswith("/login/"), view


def test_a_call_sits_with_its_result_and_its_decision(run, reviewer):
    asked = {"order_id": "A-1042", "amount": 480.0}
    report(run, block("call", "tool_use", name="refund", call_id="k", arguments=asked))
    request = ask(run, tool_call_id="k")
    report(run, block("meanwhile", content="One moment."))
    edit = Answer(decision="approve", arguments=asked | {"amount": 20}, reason="Only the lamp.")
    answer(request, edit, by=reviewer.caller)
    with transaction.atomic():
        spend_approval(lock_request(request))
    assert "outcome unknown" in transcript(reviewer, run)

    report(run, block("result", "tool_result", tool_use_id="k", content="Refunded 20."))
    assert re.search(
        "amount=480.00 amount=20 .*Refunded 20.*Edited and approved by reviewer.*Only the lamp.*One moment",
        transcript(reviewer, run),
    )


def test_a_denied_call_is_no_success_whatever_its_sender_says(run, reviewer):
    report(run, *call("c"))
    answer(ask(run, block_id="c"), Answer(decision="deny"), by=reviewer.caller)
    assert "⊘ refund" in transcript(reviewer, run).replace("look_up", "refund")


def test_a_request_without_a_block_stands_where_it_was_asked(run, reviewer):
    report(run, block("a", content="Before."))
    ask(run, "ask_user", data={"message": "Which region?"})
    report(run, block("b", content="After."))
    assert re.search("Before.*Which region.*Waiting for a decision.*After", transcript(reviewer, run))


def test_parallel_children_nest_apart_although_their_block_ids_are_the_same(run, reviewer):
    report(run, block("one", "sub_agent"), block("two", "sub_agent"))
    legal, finance = child_of(run, "legal", "one"), child_of(run, "finance", "two")
    for number in "12":
        report(finance, block(number, content=f"Cost {number}."))
        report(legal, block(number, content=f"Law {number}."))
    report(child_of(legal, "clerk", "missing"), block("1", content="Filed."))
    assert re.search(
        "legal Law 1. Law 2. .*clerk Filed. .*finance Cost 1. Cost 2.", transcript(reviewer, run)
    )
    own_page = transcript(reviewer, legal)
    assert "Filed." in own_page and "Cost" not in own_page


def test_a_run_with_only_messages_reads_like_any_other(run, reviewer):
    use = {"id": "k", "type": "function", "function": {"name": "look_up", "arguments": '{"order": 7}'}}
    bodies = [
        {"role": "user", "content": run.input},
        {"role": "assistant", "content": "Checking.", "tool_calls": [use]},
        {"role": "tool", "tool_call_id": "k", "content": "A lamp."},
    ]
    with transaction.atomic():
        append_messages(lock(run), bodies)
    control.steer(run, "Hurry.", by=reviewer.caller)
    page = transcript(reviewer, run)
    assert re.search(r"Checking. ✓ look_up\(order=7\) A lamp.*queued Hurry", page)
    assert page.count(run.input) == 1
    assert "A lamp." in reviewer.pages.get(f"/runs/{run.id}/fold/?block=m1-call0&result=m2").text


def test_a_silent_run_does_not_look_alive(run, reviewer):
    Invocation.objects.filter(id=run.id).update(silent_since=timezone.now())
    page = words(reviewer.pages.get(run.get_absolute_url()).text)
    assert "Silent" in page and "No report since" in page and "Running" not in page


def test_the_end_shows_the_result_once_or_the_error(agent, reviewer):
    said, unsaid, broken = (external_run(agent) for _ in range(3))
    report(said, block("t", content="All done."))
    finish(said, output="All done.")
    finish(unsaid, output={"refunded": 20})
    finish(broken, State.FAILED, error="The disk is full.")
    assert transcript(reviewer, said).count("All done.") == 1
    assert "Result refunded 20" in transcript(reviewer, unsaid)
    assert "The run failed. The disk is full." in transcript(reviewer, broken)


def test_a_long_run_is_read_a_window_at_a_time(run, reviewer):
    report(run, block("team", "sub_agent", agent="worker"))
    nested = [block(f"t{number}", parent="team", content=f"Line {number}.") for number in range(5000)]
    report(run, *nested[:2000], *call("bad", is_error=True), *nested[2000:])

    newest = transcript(reviewer, run)
    assert "Line 4999." in newest and "worker" in newest and newest.count("Line ") <= WINDOW
    finish(run)
    assert "Line 0." in transcript(reviewer, run)
    assert "Line 4999." in transcript(reviewer, run, **{"from": 999_999})

    linked = reviewer.pages.get(run.get_absolute_url(), {"block": "t2500"}).text
    assert "Line 2500." in linked and f'data-focus="{element_id(run.id, "t2500")}"' in linked
    a_result = reviewer.pages.get(run.get_absolute_url(), {"block": "bad-result"}).text
    assert f'data-focus="{element_id(run.id, "bad")}"' in a_result
    assert "no such block" in reviewer.pages.get(run.get_absolute_url(), {"block": "nope"}).text


def test_jumps_reach_other_windows_and_wrap_around(run, reviewer):
    def jump(to, start):
        return reviewer.pages.get(f"/runs/{run.id}/jump/", {"to": to, "from": start}).url

    assert jump("error", 0) == jump("decision", 0) == run.get_absolute_url()
    report(run, block("early", "error", message="No."), *call("quoting", result={"status": "failed"}))
    first = ask(run)
    report(run, *steps(WINDOW))
    report(run, *call("late", is_error=True))
    second = ask(run)
    report(run, *steps(WINDOW, WINDOW))
    assert [jump("error", start).split("=")[1] for start in (0, 1, 1000)] == ["early", "late", "early"]
    assert [jump("decision", start).split("=")[1] for start in (WINDOW, 1000)] == [
        str(second.id),
        str(first.id),
    ]
    page = reviewer.pages.get(jump("decision", WINDOW)).text
    assert f'id="r-{second.id.hex}"' in page
    assert "in another part of this run" in page and f"?request={first.id}" in page


def test_a_huge_result_loads_in_parts(run, reviewer):
    report(run, *call("c", result="row\n" * 2_500_000 + "the needle"))
    base = run.get_absolute_url()
    assert len(reviewer.pages.get(base).content) < 20_000
    fold = reviewer.pages.get(f"{base}fold/?block=c&result=c-result").text
    assert len(fold) < 30_000 and "Read all 10,000,010 characters" in fold
    found = reviewer.pages.get(f"{base}block/?block=c-result&find=needle").text
    assert len(found) < 150_000 and "<mark>needle</mark>" in found
    assert len(reviewer.pages.get(f"{base}block/?block=c-result&download").content) == 10_000_010


def test_the_number_of_queries_does_not_grow(agent, reviewer):
    def queries(size):
        run = external_run(agent)
        for number in range(size):
            report(run, *steps(10, number * 10), block(f"s{number}", "sub_agent"))
            ask(run, block_id=f"c{number * 10}")
            child = child_of(run, "helper", f"s{number}")
            report(child, block("t", content="A sentence that grows"))
            report(child, delta("t", "."))
        with CaptureQueriesContext(connection) as captured:
            transcript(reviewer, run, **{"from": 0})
        return len(captured)

    queries(1)  # The first visit also stores the open project.
    assert queries(2) == queries(12)


def test_replay_shows_the_page_as_it_stood(run, reviewer):
    report(
        run, delta("t", "One"), delta("t", " two"), block("c", "tool_use", name="refund", status="waiting")
    )
    answer(ask(run, block_id="c"), Answer(decision="approve"), by=reviewer.caller)
    report(run, patch("c", status="success"), BlockEvent("t", "apply", {"content": "Rewritten."}))
    report(run, block("s", "sub_agent"))
    report(child_of(run, "legal", "s"), delta("t", "Fine"), delta("t", " by me."))
    finish(run)
    then = [transcript(reviewer, run, "replay/", at=at) for at in range(9)]
    assert "One" not in then[0]
    assert then[1].endswith("One") and then[2].endswith("One two")
    assert "Waiting for a decision" in then[3] and "Approved by reviewer" in then[4]
    assert "One two" in then[4] and "Rewritten." in then[5]
    assert then[7].endswith("Fine")
    assert then[8] == transcript(reviewer, run) == transcript(reviewer, run, "replay/", at=999)


def test_runs_without_messages_compare_by_their_blocks(agent, reviewer, outsider):
    left, right = external_run(agent), external_run(agent)
    report(left, *call("a"), block("t", content="Yes."), block("u", content="Bye."))
    report(right, *call("b"), block("t", content="No."), block("u", content="Bye."))
    url = f"/runs/{left.id}/compare/"
    page = words(reviewer.pages.get(url, {"with": right.id}).text)
    assert re.search("3 shared messages.*Yes. Assistant No. Assistant Bye.", page) and page.count("Bye.") == 1
    assert str(right.id) in reviewer.pages.get(url).text
    for other in ("nonsense", external_run(outsider).id):
        assert reviewer.pages.get(url, {"with": other}).status_code == 422


def test_markdown_and_raw_events(run, reviewer):
    report(run, *call("c", result="```\nfenced"))
    answer(ask(run), Answer(decision="deny", reason="Too much."), by=reviewer.caller)
    text = reviewer.pages.get(f"/runs/{run.id}/markdown/").text
    assert "````\n```\nfenced\n````" in text and "refund — Denied by reviewer: Too much." in text
    events = words(reviewer.pages.get(f"/runs/{run.id}/events/", {"after": 1}).text)
    assert json.dumps("```\nfenced") in events and "look_up" not in events


@pytest.mark.parametrize("query", ["?from=-1", "?from=1e9", "?block=t&of=x", "replay/?at=x", "jump/?to=x"])
def test_a_bad_address_names_its_fault(run, reviewer, query):
    response = reviewer.pages.get(f"/runs/{run.id}/{query}")
    assert response.status_code == 422 and "must be" in response.text


def test_opening_instructions_come_before_the_input_and_later_ones_stay_in_place(run, reviewer):
    Invocation.objects.filter(id=run.id).update(input="Where is my parcel?")
    system = {"id": "system", "role": "system", "name": "System"}
    report(
        run,
        BlockEvent("opening", data={"content": "Be brief."}, actor=system),
        block("reply", content="On its way."),
        BlockEvent("later", data={"content": "Wrap up."}, actor=system),
    )
    assert re.search(r"Be brief\..*Where is my parcel.*On its way.*Wrap up", transcript(reviewer, run))


def test_the_outline_shows_a_reply_without_its_markdown(run, reviewer):
    report(run, block("reply", content="Refunded **130.00** on `A-1042`.", status="completed"))
    outline = re.search(
        '<nav class="run-outline".*?</nav>', reviewer.pages.get(f"/runs/{run.id}/").text, re.DOTALL
    )
    assert "Refunded 130.00 on A-1042." in words(outline[0])


def test_a_waiting_run_says_since_when(run, reviewer):
    asked = ask(run)
    since = f'<dt>Waiting since</dt><dd><time datetime="{asked.created_at.isoformat()}">'
    assert since in reviewer.pages.get(f"/runs/{run.id}/").text
