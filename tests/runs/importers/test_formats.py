import json

import pytest

from runs.models import Invocation, Message
from tests.support.import_samples import (
    ANSWER,
    ARGUMENTS,
    QUESTION,
    RESULT,
    SAMPLES,
    TOOL,
    bodies,
    call,
    chat,
    imported,
    outcomes,
)

ASK = {"role": "user", "content": QUESTION}


def pairs(run):
    """Each result's text, with the arguments of the call that it is drawn under."""
    blocks = {block.block_id: block for block in run.blocks.order_by("first_seq")}
    results = [block for block in blocks.values() if block.kind == "tool_result"]
    return [
        (each.snapshot["content"], blocks[each.parent_id].snapshot["arguments"] if each.parent_id else None)
        for each in results
    ]


def calling(*calls):
    return {"role": "assistant", "tool_calls": list(calls)}


def result(content, call_id=None, **more):
    return {"role": "tool", "tool_call_id": call_id, "content": content, **more}


@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_is_detected_and_gives_the_same_run(admin, name):
    run = imported(admin, SAMPLES[name])
    assert run.metadata["import"] == {"format": name, "file": "runs.jsonl", "line": 1}
    assert (run.driver, run.state, run.input, run.output) == ("imported", "completed", QUESTION, ANSWER)
    assert json.loads(json.dumps(bodies(run)).replace("call_1", "c1")) == chat()
    assert pairs(run) == [(RESULT, ARGUMENTS)]
    assert run.tools == ([TOOL] if "swe" not in name and name != "tau-bench" else None)
    drawn = set(run.blocks.values_list("block_id", flat=True))
    assert {message.block_id for message in run.messages.exclude(index=1)} == drawn
    assert [each.status for each in outcomes(admin, json.dumps(SAMPLES[name], indent=2), name)] == ["skipped"]


def test_another_project_imports_the_same_record_for_itself(admin, outsider):
    assert imported(admin, chat()).project != imported(outsider, chat()).project


def test_a_reused_id_pairs_with_the_nearest_unanswered_call(admin):
    one, two, three = (call("same", arguments={"n": n}) for n in (1, 2, 3))
    run = imported(
        admin, [ASK, calling(one), calling(two, three), *(result(text, "same") for text in "abcd")]
    )
    assert pairs(run) == [("a", {"n": 2}), ("b", {"n": 3}), ("c", {"n": 1}), ("d", None)]
    assert len({body["tool_call_id"] for body in bodies(run)[3:]}) == 4


def test_results_without_ids_pair_by_name_and_order_within_the_last_turn(admin):
    old, first, second = (call(None, name, {"n": name}) for name in ("old", "first", "second"))
    answers = [result("b", name="second"), result("a"), result("stray")]
    run = imported(admin, [ASK, calling(old), calling(first, second), *answers])
    assert pairs(run) == [("b", {"n": "second"}), ("a", {"n": "first"}), ("stray", None)]
    assert run.blocks.get(block_id="m1-call0").snapshot["status"] == "unknown"


@pytest.mark.parametrize(
    ("given", "shown"),
    [(ARGUMENTS, ARGUMENTS), (json.dumps(json.dumps(ARGUMENTS)), ARGUMENTS), (None, {}), ('{"cut', '{"cut')],
)
def test_arguments_are_stored_as_a_string(admin, given, shown):
    run = imported(
        admin, [ASK, {"role": "assistant", "function_call": {"name": "look_up", "arguments": given}}]
    )
    assert isinstance(bodies(run)[1]["tool_calls"][0]["function"]["arguments"], str)
    assert run.blocks.get().snapshot["arguments"] == shown


def test_reasoning_weights_and_metadata_are_kept(admin):
    reply = {"role": "assistant", "content": "No.", "reasoning": "Too risky.", "weight": 0, "latency": 3}
    run = imported(admin, {"messages": [ASK, reply], "id": 9, "metadata": {"split": "test"}, "reward": "0.5"})
    assert bodies(run)[1] == {
        "role": "assistant",
        "content": "No.",
        "reasoning_content": "Too risky.",
        "weight": 0,
    }
    assert run.blocks.get(kind="thinking").snapshot == {"content": "Too risky.", "source": {"latency": 3}}
    assert run.metadata.items() >= {"id": 9, "split": "test", "reward": 0.5}.items()


def test_anthropic_server_tools_thinking_errors_and_images(admin):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    turn = [
        {"type": "thinking", "thinking": "Search first.", "signature": "x"},
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "tables"}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": {"error_code": "unavailable"}},
        {"type": "text", "text": "The search failed."},
    ]
    orphan = [
        {"type": "tool_result", "tool_use_id": "gone", "content": "Late."},
        {"type": "text", "text": "So?"},
    ]
    said = [("user", [{"type": "text", "text": "Look."}, image]), ("assistant", turn), ("user", orphan)]
    run = imported(admin, {"messages": [{"role": role, "content": content} for role, content in said]})
    assert [body["role"] for body in bodies(run)] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "tool",
        "user",
    ]
    assert bodies(run)[0]["content"][1]["image_url"] == {"url": "data:image/png;base64,AAAA"}
    assert (run.input, bodies(run)[1]["reasoning_content"]) == ("Look.\n\n[image]", "Search first.")
    assert pairs(run) == [('{"error_code": "unavailable"}', {"query": "tables"}), ("Late.", None)]
    assert run.blocks.get(kind="tool_use").snapshot["status"] == "failed"


def test_sharegpt_calls_in_hermes_tags(admin):
    tagged = "".join(
        f'<tool_call>\n{{"name": "add", "arguments": {{"n": {n}}}}}\n</tool_call>' for n in (1, 2)
    )
    answers = "<tool_response>one</tool_response>\n<tool_response>two</tool_response>"
    said = [("Human", "Add."), ("gpt", f"Adding.\n{tagged}"), ("tool", answers)]
    run = imported(admin, {"conversations": [{"from": who, "value": text} for who, text in said]})
    assert pairs(run) == [("one", {"n": 1}), ("two", {"n": 2})]
    assert bodies(run)[1]["content"] == "Adding."


def test_trials_of_a_task_share_its_key_even_when_they_say_the_same(admin):
    first, second = (
        imported(admin, SAMPLES["tau-bench"] | trial) for trial in ({}, {"trial": 1, "task_id": 7.0})
    )
    assert first.task_key == second.task_key == "Be brief.: 7"
    assert first.session != second.session
    assert first.metadata["reward"] == 1


def test_swe_agent_demonstrations_observations_and_outcome(admin):
    demo = [{"role": role, "content": "Example.", "is_demo": True} for role in ("user", "assistant")]
    task = {"role": "user", "content": "We're solving this.\nISSUE:\nDivision fails"}
    steps = [{"role": "assistant", "content": "ls", "action": "ls"}, {"role": "user", "content": "main.py"}]
    info = SAMPLES["swe-agent"]["info"] | {"exit_status": "exit_cost"}
    run = imported(admin, {"history": [*demo, task, *steps], "info": info})
    assert [each.is_context for each in run.messages.order_by("index")] == [True, True, False, False, False]
    assert (run.input, run.title) == (task["content"], "Division fails")
    assert run.blocks.get(block_id="m4").actor["role"] == "environment"
    assert (run.state, run.usage) == ("failed", {"input_tokens": 90, "cost": 0.25})
    assert "exit_cost" in run.error


def test_atif_continuations_copied_context_and_embedded_sub_agents(admin):
    base = SAMPLES["atif"]
    first = imported(admin, base)
    helper = base | {"trajectory_id": "t2", "agent": {"name": "helper"}}
    handing_over = {"results": [{"subagent_trajectory_ref": [{"trajectory_id": "t2"}]}]}
    steps = [
        base["steps"][1] | {"is_copied_context": True},
        {"source": "user", "message": "Go on."},
        {"source": "agent", "message": "Asking.", "observation": handing_over},
    ]
    second = imported(
        admin, base | {"session_id": "errand-cont-1", "steps": steps, "subagent_trajectories": [helper]}
    )
    assert (second.session, second.input) == (first.session, "Go on.")
    assert first.usage == {"input_tokens": 90, "cost": 0.25}
    assert second.messages.get(index=0).is_context
    child = second.children.get()
    assert (child.agent, child.root, child.output) == ("helper", second, ANSWER)
    assert second.blocks.get(block_id=child.parent_block_id).kind == "sub_agent"


def test_the_corpus_imports_with_the_counts_of_its_manifest(admin, corpus):
    folder = corpus / "trajectories"
    for entry in json.loads((folder / "manifest.json").read_text())["files"]:
        found = outcomes(admin, (folder / entry["file"]).read_bytes())
        assert {each.status for each in found} == {"imported"}, entry["file"]
        runs = Invocation.objects.filter(pk__in=[each.run_id for each in found])
        said = [message.body for message in Message.objects.filter(invocation__in=runs)]
        counts = {
            "trajectories": len(runs),
            "user_messages": sum(body["role"] == "user" for body in said),
            "assistant_messages": sum(body["role"] == "assistant" for body in said),
            "tool_calls": sum(len(body.get("tool_calls", [])) for body in said),
            "tool_results": sum(body["role"] == "tool" for body in said),
        }
        assert counts == {name: entry["counts"][name] for name in counts}, entry["file"]
        assert {run.metadata["import"]["format"] for run in runs} == {entry["format"]}
        assert sum(run.metadata.get("reward") == 1 for run in runs) == entry["counts"].get("reward_1", 0)
