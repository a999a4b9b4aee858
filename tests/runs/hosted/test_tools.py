import asyncio
import sys
import threading

import pytest

from reviews.actions.rules import RuleDraft, create_rule
from runs.agent import Agent, ToolContext, ToolResult, tool
from runs.hosted import tool_calls
from runs.models import Event
from runs.starting import start_agent
from tests.support.agents import blocks_of, decide, run_agent, tool_messages
from tests.support.model import Turn
from tests.support.processes import until
from tests.support.runs import fresh


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_retries": 2}, "requires idempotent=True"),
        ({"risk": "spicy"}, "risk must be"),
        ({"timeout": 0}, "timeout must be a number above 0"),
        ({"retry_delay": "soon"}, "retry_delay must be a number"),
        ({"needs_permission": True}, "needs_permission"),
        ({"name": "two words"}, "name"),
    ],
)
def test_a_wrong_option_is_refused_where_it_is_declared(options, words):
    def ping() -> None: ...

    with pytest.raises((TypeError, ValueError), match=words):
        tool(**options)(ping)


def test_the_calls_of_a_turn_run_side_by_side(host, model, reviewer):
    both = threading.Barrier(2, timeout=60)

    def meet(name: str) -> str:
        both.wait()
        return name

    host(Agent(name="pair", tools=[meet]))
    model.play(Turn(calls=[("meet", {"name": "a"}), ("meet", {"name": "b"})]), Turn("Done."))
    assert tool_messages(run_agent(reviewer, "pair")) == ["a", "b"]


def test_an_answer_does_not_wait_for_a_slow_sibling(host, model, reviewer, worker):
    paid = threading.Event()

    @tool(requires_permission=True)
    def pay() -> None:
        paid.set()

    def watch() -> bool:
        return paid.wait(60)

    host(Agent(name="pair", tools=[pay, watch]))
    model.play(Turn(calls=[("pay", {}), ("watch", {})]), Turn("Done."))
    run = start_agent("pair", by=reviewer.caller, input="Go.")
    working = worker()
    decide(reviewer, until(run.requests.first), "approve")
    working.result(60)
    assert tool_messages(run) == ["Done.", "true"]


def test_retries_back_off_and_keep_their_key(one_tool, monkeypatch):
    keys, waits = [], []
    retry_later = tool_calls.retry_later
    monkeypatch.setattr(tool_calls, "retry_later", lambda *a: waits.append(a[2]) or retry_later(*a))

    @tool(idempotent=True, max_retries=3, retry_delay=0.01, retry_backoff=3)
    def fetch(ctx: ToolContext) -> str:
        keys.append(ctx.idempotency_key)
        raise ConnectionError("refused")

    run = one_tool(fetch)
    assert (len(keys), len(set(keys)), waits) == (4, 1, pytest.approx([0.01, 0.03, 0.09]))
    assert tool_messages(run) == ["ConnectionError: refused (It was tried 4 times.)"]


def test_a_retry_that_succeeds_is_a_success(one_tool):
    answers = [lambda: 1 / 0, lambda: "fine"]

    @tool(idempotent=True, max_retries=1, retry_delay=0)
    def fetch() -> str:
        return answers.pop(0)()

    run = one_tool(fetch)
    (block,) = blocks_of(run, "tool_use")
    assert (tool_messages(run), block["status"], block["error"]) == (["fine"], "success", None)


def test_a_timeout_fails_an_idempotent_call_and_cancels_it(one_tool):
    cancelled = threading.Event()

    @tool(idempotent=True, timeout=0.05)
    async def hang() -> None:
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    run = one_tool(hang)
    assert (run.state, tool_messages(run)) == ("completed", ["hang timed out after 0.05 s."])
    assert cancelled.wait(60) and not run.requests.exists()


def test_after_any_other_timeout_a_person_decides_and_the_late_result_is_kept(one_tool, reviewer):
    go, starts = threading.Event(), []

    @tool(timeout=0.05)
    def wire_money() -> str:
        starts.append(1)
        go.wait(60)
        return "Sent."

    run = one_tool(wire_money)
    request = run.requests.get()
    assert (run.state, request.hitl_type, request.editable) == ("suspended", "tool_outcome", False)
    assert blocks_of(run, "tool_use")[0]["status"] == "unknown"
    go.set()
    assert until(lambda: fresh(request).data.get("late_result")) == "Sent."
    assert fresh(request).is_pending and blocks_of(run, "tool_result")[0]["late"]
    decide(reviewer, request, "respond", value="The bank has it.")
    assert "The bank has it." in tool_messages(run)[0] and "Sent." in tool_messages(run)[0]
    assert starts == [1]


def test_an_exception_is_a_result_whose_traceback_only_admins_read(one_tool, admin, reviewer, outsider):
    def divide() -> float:
        return 1 / 0

    run = one_tool(divide)
    (result,) = blocks_of(run, "tool_result")
    assert (run.state, result["is_error"]) == ("completed", True)
    assert tool_messages(run) == [result["content"]] == ["ZeroDivisionError: division by zero"]
    assert "return 1 / 0" in admin.pages.get(result["traceback_url"]).text
    assert [each.pages.get(result["traceback_url"]).status_code for each in (reviewer, outsider)] == [
        403,
        404,
    ]


def test_a_tool_that_exits_only_fails_its_call(one_tool):
    def leave() -> None:
        sys.exit(3)

    assert tool_messages(one_tool(leave)) == ["SystemExit: 3"]


def test_people_get_the_whole_output_and_the_model_a_cut(one_tool):
    def dump() -> str:
        return "x" * 50_000

    def listing() -> ToolResult:
        return ToolResult("a\nb\nc", truncated_output="3 files")

    run = one_tool(dump)
    assert len(blocks_of(run, "tool_result")[0]["content"]) == 50_000
    assert tool_messages(run) == [
        "x" * 20_000 + "\n[Truncated: these are the first 20,000 of 50,000 characters.]"
    ]
    run = one_tool(listing)
    assert (blocks_of(run, "tool_result")[0]["content"], tool_messages(run)) == ("a\nb\nc", ["3 files"])


@pytest.mark.parametrize("value", ["nul \x00 and \ud800", {"ratio": float("nan")}, b"\xff", object, {1, 2}])
def test_any_return_value_becomes_text(one_tool, value):
    run = one_tool(tool(lambda: value, name="give"))
    assert (run.state, blocks_of(run, "tool_use")[0]["status"]) == ("completed", "success")


@pytest.mark.parametrize("streams", [True, False])
def test_arguments_stream_only_when_asked(one_tool, streams):
    @tool(stream_arguments=streams, display_name="Write a file")
    def write(content: str) -> None: ...

    run = one_tool(write, content="line\n" * 40)
    block = run.blocks.get(kind="tool_use")
    assert Event.objects.filter(block_id=block.block_id, op="delta").exists() == streams
    (data,) = blocks_of(run, "tool_use")
    assert (data["display_name"], data["arguments"]) == ("Write a file", {"content": "line\n" * 40})


def test_a_required_purpose_goes_to_the_reviewer_and_not_to_the_tool(one_tool, model, reviewer):
    @tool(requires_permission=True, require_purpose=True)
    def shell(command: str) -> str:
        return command

    assert "arguments.purpose: is required" in tool_messages(one_tool(shell, command="ls"))[0]
    assert model.requests[0]["tools"][0]["function"]["parameters"]["required"] == ["purpose", "command"]
    run = one_tool(shell, command="ls", purpose="See the\nfiles.")
    request = run.requests.get()
    assert (request.data["purpose"], request.arguments) == ("See the files.", {"command": "ls"})
    decide(reviewer, request, "approve")
    assert tool_messages(run) == ["ls"]


def test_a_tool_draws_on_its_block_and_below_it(one_tool, model):
    def survey(ctx: ToolContext) -> str:
        for done in range(1, 2001):
            ctx.progress(done, 2000)
        ctx.table(["shop"], [["north"]])
        ctx.patch({"table.rows[1]": ["south"]})
        ctx.image(b"png")
        ctx.emit("text", content="a").append(content="b")
        ctx.artifact("report.md", "# Report")
        return f"{ctx.agent} in {ctx.project}"

    run = one_tool(survey)
    (block,) = blocks_of(run, "tool_use")
    assert block["progress"] == {"done": 2000, "total": 2000, "message": ""}
    assert (block["table"]["rows"], block["image"]) == ([["north"], ["south"]], "data:image/png;base64,cG5n")
    children = run.blocks.filter(parent_id=run.tool_calls.get().block_id).order_by("first_seq")
    assert [child.kind for child in children] == ["text", "artifact", "tool_result"]
    assert blocks_of(run, "text")[0]["content"] == "ab" and run.events.count() < 1000
    assert tool_messages(run) == ["solo in default"]
    assert model.requests[0]["tools"][0]["function"]["parameters"]["properties"] == {}


@pytest.mark.parametrize(("path", "words"), [("arguments.amount", "cannot change"), ("a..b", "malformed")])
def test_a_bad_patch_raises_in_the_tool(one_tool, path, words):
    def draw(ctx: ToolContext) -> None:
        ctx.patch({path: 1})

    assert words in tool_messages(one_tool(draw))[0]


def test_running_a_call_again_takes_as_many_approvals_as_running_it(one_tool, admin, reviewer, teammate):
    create_rule(RuleDraft(tool="wire_money", effect="ask", approvals=2), by=admin.caller)
    go = threading.Event()
    run = one_tool(tool(lambda: go.wait(60), name="wire_money", timeout=0.05))
    for member in (admin, teammate):
        decide(member, run.requests.get(), "approve")
    assert run.requests.get(hitl_type="tool_outcome").approvals_needed == 2
    go.set()
    until(lambda: run.tool_calls.get().late_result)
