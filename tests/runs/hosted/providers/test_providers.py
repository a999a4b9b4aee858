"""What each provider demands or sends, as a local server that does the same, met by a whole hosted run."""

import json
import re

import pytest

from agentsite.demo.model_server import Handler
from runs.actions import control
from runs.actions.messages import append_messages
from runs.agent import Agent, tool
from runs.hosted.providers import workarounds
from runs.starting import start_agent
from tests.support.agents import blocks_of, decide, pending, run_agent
from tests.support.model import Turn
from tests.support.runs import fresh, work
from tests.support.wire import Events, Status, call, delta, finish, in_order

LOOKUP = call("lookup", '{"order": "A-5"}', id="p1", index=0)
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 600_000}}


@pytest.fixture
def looked_up():
    return []


@pytest.fixture
def declare(host, model, looked_up):
    def lookup(order: str) -> str:
        looked_up.append(order)
        return "shipped " * (300 if order.startswith("long") else 1)

    def declare(gated=False, **options):
        tools = [tool(lookup, requires_permission=gated)]
        host(Agent("clerk", "Help.", tools, ask_user=False, confirm=False, **options))

    workarounds.learnt.clear()  # A port may be one that an earlier test's server had.
    return declare


@pytest.fixture
def start(declare, reviewer):
    def start(input="Where is my order?", **options):
        declare(**options)
        return run_agent(reviewer, "clerk", input)

    return start


def event(name, **fields):
    return {"type": f"response.{name}", **fields}


def passage(text, phase):
    done = event("output_item.done", item={"type": "message", "phase": phase})
    return [event("output_text.delta", delta=text), done]


COMPLETED = event("completed", response={})
STOP = {"message": "This conversation was stopped.", "code": "misalignment_policy_violation"}
FINAL_ERRORS = {
    "a safety stop in the stream": ("chat", Events(LOOKUP, {"error": STOP}), "stopped this conversation"),
    "a safety stop as a status": ("chat", Status(403, **STOP), "Review what the agent has done"),
    "a safety stop that names the context": (
        "chat",
        Status(500, "The context window holds a violation", "bio_policy"),
        "bio_policy",
    ),
    "a safety stop behind a gateway": (
        "chat",
        Events(
            {"error": {"code": 502, "message": "Failed", "metadata": {"raw": json.dumps({"error": STOP})}}}
        ),
        "misalignment_policy_violation",
    ),
    "a safety stop in a choice": (
        "chat",
        Events({"choices": [{"index": 0, "finish_reason": "error", "error": STOP}]}),
        "misalignment_policy_violation",
    ),
    "a failed response": ("responses", Events(event("failed", response={"error": STOP})), "stopped this"),
    "an error event": ("responses", Events({"type": "error", **STOP}), "stopped this"),
    "no credit": (
        "chat",
        Events({"error": {"message": "Quota", "type": "insufficient_quota"}}),
        "out of credit",
    ),
    "an unknown code": (
        "chat",
        Events({"error": {"message": "Bad image", "code": "invalid_image"}}),
        "Bad image",
    ),
    "a gateway's cause": (
        "chat",
        Events(
            {"error": {"code": 400, "message": "Provider returned error", "metadata": {"raw": "no seats"}}}
        ),
        "Provider returned error: no seats",
    ),
}


@pytest.mark.parametrize(("api", "error", "cause"), FINAL_ERRORS.values(), ids=FINAL_ERRORS)
def test_an_error_that_is_not_temporary_is_not_retried_and_no_call_runs(
    api, error, cause, model, start, looked_up
):
    model.script = in_order(error, Events(LOOKUP, finish()), Turn("Done."))
    run = start(api=api)
    assert (run.state, len(model.requests), looked_up) == ("failed", 1, [])
    assert cause in run.error and "OPENAI_API_KEY" not in run.error


@pytest.mark.parametrize("error", [{"code": "server_error"}, {"type": "overloaded_error"}, {"code": 502}])
def test_a_temporary_error_in_the_stream_is_retried(error, model, ask):
    model.script = in_order(Events({"error": {"message": "Later", **error}}), Turn("Whole."))
    assert ask().message["content"] == "Whole."


def test_openrouters_cause_is_part_of_the_error(model, start):
    refusal = Status(400, "Provider returned error", 400)
    refusal.reply[1]["error"]["metadata"] = {"raw": "the prompt is 200 tokens too long"}
    model.play(refusal)
    assert "the prompt is 200 tokens too long" in start().error


def test_a_fault_in_reading_the_stream_is_logged_and_not_retried(model, start, caplog):
    model.play(Events(delta(content="Par"), {"choices": ["not an object"]}))
    run = start()
    assert (run.state, len(model.requests)) == ("failed", 1)
    assert "Sayso could not read the reply" in run.error and "Traceback" in caplog.text
    assert run.model_calls.get().error and blocks_of(run, "text")[0]["status"] == "failed"


ORDER = '{"order": "B-6"}'
FRAGMENTS = {
    "a new id for each": [("lookup", "", "q1"), (None, '{"order"', "q2"), (None, ': "B-6"}', "q3")],
    "a new id and the name for each": [("lookup", '{"order"', "q1"), ("lookup", ': "B-6"}', "q2")],
    "an empty object first": [("lookup", "{}", "s1"), (None, ORDER, None)],
    "an empty object last": [("lookup", ORDER, "s1"), (None, "{}", None)],
    "all of it twice": [("lookup", ORDER, "w1")] * 2,
}


@pytest.mark.parametrize("fragments", FRAGMENTS.values(), ids=FRAGMENTS)
def test_a_call_in_odd_fragments_runs_once(fragments, model, start, looked_up):
    chunks = [call(name, arguments, id=call_id, index=0) for name, arguments, call_id in fragments]
    model.play(Events(*chunks, finish("tool_calls")), Turn("Done."))
    run = start()
    assert (run.state, looked_up) == ("completed", ["B-6"])
    assert [each["arguments"] for each in blocks_of(run, "tool_use")] == [{"order": "B-6"}]


def test_of_two_different_sets_of_arguments_neither_is_guessed(model, start, looked_up):
    model.play(Events(LOOKUP, call(None, ORDER, index=0), finish("tool_calls")), Turn("Done."))
    assert (start().state, looked_up) == ("completed", [])


@pytest.mark.parametrize("streamed", [[delta(reasoning_content="")], []], ids=["sent empty", "never sent"])
def test_deepseek_gets_empty_reasoning_back(streamed, model, start):
    def deepseek(request):
        turns = [each for each in request["messages"] if each["role"] == "assistant"]
        if not all("reasoning_content" in each for each in turns):
            return Status(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
        return Turn("Done.") if turns else Events(*streamed, LOOKUP, finish("tool_calls"))

    model.script = deepseek
    assert (start().output, len(model.requests)) == ("Done.", 2 if streamed else 3)


def test_openrouter_gets_its_reasoning_details_back(model, start):
    sealed = {"type": "reasoning.encrypted", "data": "b3BhcXVl", "id": "p1", "index": 1}
    text = {"type": "reasoning.text", "index": 0}
    details = [text | {"text": "Look "}, text | {"text": "it up."}, text | {"signature": "sig"}, sealed]
    model.play(
        Events(*(delta(reasoning_details=[each]) for each in details), LOOKUP, finish()), Turn("Done.")
    )
    start()
    whole = text | {"text": "Look it up.", "signature": "sig"}
    assert model.requests[1]["messages"][2]["reasoning_details"] == [whole, sealed]


def test_mistrals_thinking_parts_are_shown_and_go_back_as_parts(model, start, reviewer):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Two and two."}]}
    model.play(Events(delta(content=[thinking]), delta(content="Four."), finish()))
    run = start()
    assert (run.output, blocks_of(run, "thinking")[0]["content"]) == ("Four.", "Two and two.")
    run_agent(reviewer, "clerk", "Sure?", session_id=run.session_id)
    sent = {"role": "assistant", "content": [thinking, {"type": "text", "text": "Four."}]}
    assert model.requests[1]["messages"][2] == sent


def test_mistral_takes_guidance_after_a_tools_result(model, start, reviewer):
    def mistral(request):
        roles = " ".join(each["role"] for each in request["messages"])
        if "tool user" in roles:
            return Status(400, "Unexpected role 'user' after role 'tool'")
        return Turn("Done.") if "tool" in roles else Events(LOOKUP, finish())

    model.script = mistral
    run = start(gated=True)
    control.steer(run, "Be brief.", by=reviewer.caller)
    decide(reviewer, pending(run), "approve")
    assert fresh(run).output == "Done." and "Be brief." in model.requests[-1]["messages"][-1]["content"]
    assert run_agent(reviewer, "clerk", "More?", session_id=run.session_id).output == "Done."
    assert len(model.requests) == 4  # It was refused only once.
    assert run.messages.filter(role="assistant").count() == 2


@pytest.mark.parametrize("name", ["multi_tool_use.parallel", "look up", "", "x" * 100])
def test_a_malformed_tool_name_does_not_break_the_session(name, model, start):
    def openai(request):
        names = [
            each["function"]["name"] for said in request["messages"] for each in said.get("tool_calls", [])
        ]
        if not all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", each) for each in names):
            return Status(400, "Invalid 'messages[2].tool_calls[0].function.name'")
        return Turn("Done.") if names else Events(call(name, "{}", id="m1", index=0), finish())

    model.script = openai
    run = start()
    assert run.output == "Done."
    assert run.messages.get(index=1).body["tool_calls"][0]["function"]["name"] == name


def test_geminis_thinking_counts_as_output(model, start):
    usage = {"prompt_tokens": 100, "completion_tokens": 424, "total_tokens": 1096}
    model.play(Events(delta(content="Hi"), finish(), {"choices": [], "usage": usage}))
    assert start().usage == {"input_tokens": 100, "output_tokens": 996}


def test_a_summary_is_asked_for_without_options_about_tools_or_the_replys_form(model, start):
    turns = [Turn(calls=[("lookup", {"order": f"long {number}"})]) for number in range(4)]

    def openai(request):
        if "tools" in request:
            return turns.pop(0) if turns else Turn("Done.")
        if request.keys() & {"parallel_tool_calls", "tool_choice", "response_format"}:
            return Status(400, "'parallel_tool_calls' is only allowed when 'tools' are specified.")
        return Turn("Looked some up.")

    model.script = openai
    sampling = {
        "parallel_tool_calls": False,
        "tool_choice": "auto",
        "response_format": {"type": "json_object"},
    }
    run = start(context_tokens=2000, sampling=sampling | {"temperature": 0})
    assert run.output == "Done." and run.summaries.exists()
    assert all(request["temperature"] == 0 for request in model.requests)


@pytest.fixture
def show_image(declare, reviewer):
    def show(**options):
        declare(**options)
        run = start_agent("clerk", by=reviewer.caller, input="Hello")
        photo = {"role": "user", "content": [{"type": "text", "text": "What is this?"}, IMAGE]}
        append_messages(run, [photo, {"role": "assistant", "content": "A box."}], is_context=True)
        append_messages(run, [{"role": "user", "content": "Is it damaged?"}])
        work()
        return fresh(run)

    return show


def test_an_image_does_not_count_as_its_base64(model, show_image):
    run = show_image()
    assert (run.state, len(model.requests)) == ("completed", 1)
    assert IMAGE in model.requests[0]["messages"][2]["content"]


def test_a_summary_names_an_image_and_does_not_read_its_base64(model, show_image):
    assert show_image(context_tokens=1500).state == "completed"
    summary, _ = model.requests
    assert "[image]" in summary["messages"][1]["content"] and "AAAA" not in str(summary)


def test_responses_gets_its_own_kinds_of_parts(model, ask):
    model.play(Events(COMPLETED))
    file = {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AA=="}
    parts = [{"type": "text", "text": "See."}, IMAGE, {"type": "file", "file": file}]
    said = {"role": "assistant", "content": [{"type": "text", "text": "Seen."}]}
    ask([{"role": "user", "content": parts}, said], api="responses")
    image = {"type": "input_image", "image_url": IMAGE["image_url"]["url"], "detail": "auto"}
    assert [each["content"] for each in model.requests[0]["input"]] == [
        [{"type": "input_text", "text": "See."}, image, {"type": "input_file", **file}],
        "Seen.",
    ]


def test_commentary_is_shown_apart_from_the_answer_and_goes_back_with_its_phase(model, start, reviewer):
    model.play(Events(*passage("Checking.", "commentary"), *passage("Shipped.", "final_answer"), COMPLETED))
    run = start(api="responses")
    assert run.output == "Shipped."
    shown = [(each["content"], each["status"]) for each in blocks_of(run, "text")]
    assert shown == [("Checking.", "success"), ("Shipped.", "success")]
    run_agent(reviewer, "clerk", "Thanks.", session_id=run.session_id)
    sent = [(each["phase"], each["content"]) for each in model.requests[1]["input"] if "phase" in each]
    assert sent == [("commentary", "Checking."), ("final_answer", "Shipped.")]


def test_a_model_that_takes_tools_only_through_responses_works_with_no_option(model, start, looked_up):
    item = {"type": "function_call", "call_id": "c1", "name": "lookup", "arguments": ORDER}

    def openai(request):
        if request.get("messages"):
            return Status(400, "Function tools with reasoning_effort are not supported. Use /v1/responses.")
        if request["input"][-1]["type"] == "function_call_output":
            return Events(*passage("Shipped.", "final_answer"), COMPLETED)
        return Events(event("output_item.done", output_index=0, item=item), COMPLETED)

    model.script = openai
    run = start(sampling={"max_completion_tokens": 500, "reasoning_effort": "low"})
    assert (run.output, looked_up, len(model.requests)) == ("Shipped.", ["B-6"], 3)
    last = model.requests[-1]
    assert (last["max_output_tokens"], last["reasoning"]) == (500, {"effort": "low"})
    assert not last.keys() & {"max_completion_tokens", "reasoning_effort"}
    assert 'api="responses"' in start(api="chat").error


@pytest.fixture(params=["reports its context", "behind a proxy"])
def ollama(request, model, monkeypatch):
    """Answers with `turns`, and like Ollama reads at most 4,096 tokens without a word."""
    turns = []

    def reply(body):
        turn = (turns.pop(0) if turns else Turn("Done.")) if "tools" in body else Turn("Summary.")
        usage = {"prompt_tokens": min(4096, len(json.dumps(body["messages"])) // 4), "completion_tokens": 1}
        last = {"choices": [], "usage": usage, "system_fingerprint": "fp_ollama"}
        return Events(*(delta(**each) for each in turn.deltas()), finish(), last)

    def list_loaded(handler):
        is_served = handler.path == "/api/ps" and request.param == "reports its context"
        handler.send_json(
            200 if is_served else 404, {"models": [{"name": "scripted:latest", "context_length": 4096}]}
        )

    monkeypatch.setattr(Handler, "do_GET", list_loaded, raising=False)
    model.script = reply
    return turns


def test_a_reply_to_a_prompt_that_ollama_cut_is_not_acted_on(ollama, start, looked_up):
    ollama.append(Turn(calls=[("lookup", {"order": "A-1"})]))
    run = start("word " * 4000)
    assert (run.state, looked_up) == ("failed", [])
    assert "context length of 4,096" in run.error and "OLLAMA_CONTEXT_LENGTH" in run.error


def test_a_long_run_on_ollama_is_summarised_before_it_is_cut(ollama, model, start, looked_up):
    ollama += [Turn(calls=[("lookup", {"order": f"long {number}"})]) for number in range(12)]
    run = start()
    assert run.output == "Done." and run.summaries.exists()
    used = [each.messages_given() for each in run.model_calls.exclude(reply=None)]
    assert max(len(json.dumps(given)) // 4 for given in used) < 4096
