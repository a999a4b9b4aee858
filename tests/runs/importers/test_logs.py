"""The logs of Claude Code, Codex and Gemini CLI."""

import gzip
import io
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.utils import timezone
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runs.actions.retention import prunable
from runs.importers import uploads
from runs.importers.gathering import ReadRun, gather
from runs.importers.records import CUT_SHORT, Record, read_records
from runs.models import Invocation, Message, Session
from runs.models.blocks import with_data
from runs.models.uploads import Upload
from runs.protocol import limits
from runs.protocol.chat import check_message
from tests.support.import_samples import lines, outcomes, outline, places, values
from tests.support.labels import exported, label, report, rows

LOGS = Path(__file__).parents[2] / "support" / "logs"
START = datetime(2025, 3, 1, 8, tzinfo=UTC)


def recorded(name):
    return [json.loads(line) for line in (LOGS / f"{name}.jsonl").read_text("utf-8").splitlines()]


def line(number, parent, kind, content, reply=None, written=5, **more):
    message = {"role": kind, "content": content}
    if reply:
        usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": written}
        message |= {"id": reply, "model": "sample-model", "usage": usage}
    place = {"sessionId": "s1", "uuid": f"u{number}", "parentUuid": parent and f"u{parent}"}
    at = (START + timedelta(seconds=number)).isoformat()
    return {"type": kind, "timestamp": at, "message": message} | place | more


def use(call_id, name, **arguments):
    return [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}]


def answer(call_id, text, **more):
    return [{"type": "tool_result", "tool_use_id": call_id, "content": text, **more}]


TASK = use("t3", "Task", prompt="Count.", subagent_type="Explore", description="Count the beds")
CLAUDE = [
    {"type": "a-kind-of-next-year"},
    {"type": "file-history-snapshot", "snapshot": {}},
    line(1, None, "user", "Read both."),
    line(2, 1, "assistant", [{"type": "thinking", "thinking": "Two files."}], "r1", written=1),
    line(3, 2, "assistant", [{"type": "text", "text": "Reading."}], "r1", written=1),
    line(4, 3, "assistant", use("t1", "Read", file_path="a"), "r1", written=1),
    line(5, 4, "user", answer("t1", "beans")),
    line(6, 4, "assistant", use("t2", "Read", file_path="b"), "r1"),
    {"type": "progress", "uuid": "u7", "parentUuid": "u6", "sessionId": "s1"},
    line(8, 7, "user", answer("t2", "no such file", is_error=True)),
    line(9, 5, "assistant", "Beans.", "r2"),
    line(10, 9, "user", "Count the beds."),
    line(11, 10, "assistant", TASK, "r3"),
    line(14, 11, "user", answer("t3", "Four."), toolUseResult={"agentId": "a1"}),
    line(15, 14, "assistant", "Four beds.", "r4"),
    line(16, 9, "user", "No, water them."),
    line(17, 16, "assistant", "Watered.", "r5"),
    line(18, None, "system", None, subtype="compact_boundary", logicalParentUuid="u17"),
    line(19, 18, "user", "They were watered.", isCompactSummary=True),
    line(20, 19, "attachment", None, attachment={"type": "queued_command", "prompt": "Thanks."}),
    line(21, 20, "assistant", "Welcome.", "r6"),
]
CLAUDE_SUB_AGENT = [
    line(12, None, "user", "Count.", isSidechain=True, agentId="a1"),
    line(13, 12, "assistant", "Four.", "r7", isSidechain=True, agentId="a1"),
]
FIRST_EXCHANGE = ["user: Read both.", "assistant: Reading. Read Read", "tool: beans", "tool: no such file"]
SESSIONS = {
    "claude-code": (CLAUDE, CLAUDE_SUB_AGENT),
    "codex": (recorded("codex"), recorded("codex-sub-agent")),
    "gemini-cli": (recorded("gemini-cli"), recorded("gemini-cli-sub-agent")),
}


def load(member, *logs):
    found = [outcome for log in logs for outcome in outcomes(member, lines(*log))]
    assert not [each.problem for each in found if each.problem]
    return found


def top_runs():
    return list(Invocation.objects.filter(parent=None).order_by("created_at"))


def statuses(run):
    return [block.data["status"] for block in with_data(run.blocks.filter(kind="tool_use").order_by("pk"))]


def read_runs(log):
    records = (Record(number, each) for number, each in enumerate(json.loads(json.dumps(log)), 1))
    found = [each.value for each in gather(records, None) if isinstance(each.value, ReadRun)]
    return {each.trajectory.source_key: each.trajectory for each in found if each.trajectory}


def test_claude_code_gives_a_run_for_each_branch_and_each_compaction(admin):
    first_outcome, *_ = load(admin, CLAUDE, CLAUDE_SUB_AGENT)
    first, branch, compacted = top_runs()
    shared = [*FIRST_EXCHANGE, "assistant: Beans."]
    delegation = ["user: Count the beds.", "assistant: Task", "tool: Four.", "assistant: Four beds."]
    assert outline(first) == shared + delegation
    assert outline(branch) == [
        *(f"({each})" for each in shared),
        "user: No, water them.",
        "assistant: Watered.",
    ]
    assert outline(compacted) == ["(user: They were watered.)", "user: Thanks.", "assistant: Welcome."]
    assert first.messages.get(index=1).body["reasoning_content"] == "Two files."
    assert statuses(first) == ["success", "failed", "success"]
    assert [run.usage["input_tokens"] for run in top_runs()] == [400, 100, 100]
    assert (first.usage["output_tokens"], first.model) == (20, "sample-model")
    assert [(run.created_at - START).seconds for run in top_runs()] == [1, 16, 20]
    assert first.ended_at == START + timedelta(seconds=15)
    skipped = {"a-kind-of-next-year": 1, "file-history-snapshot": 1, "progress": 1}
    assert first.metadata["import"]["skipped_lines"] == skipped
    assert "skipped 3 bookkeeping lines" in first_outcome.note
    child = first.children.get()
    assert (child.agent, outline(child)) == ("Explore", ["user: Count.", "assistant: Four."])
    assert Session.objects.count() == 1


def test_a_sidechain_in_the_sessions_own_file_nests_under_its_call(admin):
    side = [{key: value for key, value in each.items() if key != "agentId"} for each in CLAUDE_SUB_AGENT]
    load(admin, [*CLAUDE[:13], *side, line(14, 11, "user", answer("t3", "Four."))])
    (run,) = top_runs()
    assert outline(run.children.get()) == ["user: Count.", "assistant: Four."]


def test_an_api_error_fails_the_run_until_the_model_replies(admin):
    error = line(2, 1, "assistant", "API Error: 529", isApiErrorMessage=True)
    error["message"]["model"] = "<synthetic>"
    load(admin, [CLAUDE[2], error])
    assert (top_runs()[0].state, top_runs()[0].error) == ("failed", "API Error: 529")
    load(admin, [CLAUDE[2], error, line(3, 2, "assistant", "Done.", "r1")])
    (run,) = top_runs()
    assert (run.state, outline(run)[1:]) == ("completed", ["(assistant: API Error: 529)", "assistant: Done."])


def test_a_resumed_copy_extends_the_run_and_a_different_copy_is_a_run_of_its_own(admin):
    load(admin, CLAUDE[:11], [each | {"sessionId": "s2"} for each in CLAUDE[:12]])
    (run,) = top_runs()
    fork = [*CLAUDE[:11], line(30, 9, "user", "Weed."), line(31, 30, "assistant", "Weeded.", "r9")]
    assert "differs from" in load(admin, fork)[0].note
    assert outline(run)[-1] == "user: Count the beds."
    other = top_runs()[1]
    assert outline(other)[-3:] == ["(assistant: Beans.)", "user: Weed.", "assistant: Weeded."]
    assert other.usage == {"input_tokens": 100, "output_tokens": 5}
    assert {each.status for each in load(admin, fork, CLAUDE[:12], CLAUDE[:7])} == {"skipped"}


def test_codex(admin):
    load(admin, *SESSIONS["codex"])
    first, compacted = top_runs()
    assert (first.input, first.model) == ("Write a note and read it.", "gpt-5.5")
    assert [each for each in outline(first) if each.startswith("assistant")] == [
        "assistant: I will write the note. apply_patch",
        "assistant: exec_command exec_command",
        "assistant: The note says café.",
        "assistant: tool_search",
        "assistant: spawn_agent",
        "assistant: There is one file.",
    ]
    reply = first.messages.filter(role="assistant").earliest("index").body
    assert reply["reasoning_content"] == "Write it, then read it."
    assert "+café" in json.loads(reply["tool_calls"][0]["function"]["arguments"])["input"]
    assert statuses(first) == ["success", "success", "failed", "success", "success"]
    # Codex's own total for the session is 900,800 and 90.
    assert [list(run.usage.values()) for run in top_runs()] == [[900_600, 70], [200, 20]]
    assert "(user: Sample summary.)" in outline(compacted)
    assert (compacted.input, compacted.output) == ("Thanks.", "A note was written.")
    assert (first.children.get().input, first.children.get().output) == ("Count the files.", "One.")


def test_codex_with_older_counts_a_rollback_and_no_wrappers():
    log = [each for each in recorded("codex") if each["type"] != "token_usage_record"]
    assert [run.usage["input_tokens"] for run in read_runs(log).values()] == [900_600, 200]
    items = [each["payload"] for each in log[:30] if each["type"] == "response_item"]
    bare = [
        {"id": "old", "timestamp": "2025-08-01T10:00:00Z", "instructions": None},
        {"record_type": "state"},
    ]
    assert len(read_runs(bare + items)["old"].turns) == len(items)
    again = {"type": "message", "role": "user", "content": "Again."}
    rollback = {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}}
    *_, later = read_runs([*log, rollback, {"type": "response_item", "payload": again}]).values()
    assert [(turn.body["content"], turn.is_context) for turn in later.turns[-2:]] == [
        ("Done.", True),
        ("Again.", False),
    ]


def test_gemini_cli_and_its_older_single_object(admin, outsider):
    load(admin, *SESSIONS["gemini-cli"])
    (run,) = top_runs()
    assert (run.input, run.output) == ("Write a note and read it.", "There is one file.")
    assert outline(run)[4:8] == [
        "assistant: read_file read_file",
        "tool: café",
        "tool: File not found: /sample/project/missing.txt",
        "assistant: The note says café.",
    ]
    assert run.messages.get(index=2).body["reasoning_content"] == "Plan: Write it, then read it."
    assert statuses(run) == ["success", "success", "failed", "success"]
    assert run.usage == {"input_tokens": 500, "output_tokens": 75}
    assert (run.children.get().agent, run.children.get().input) == ("generalist", "Count the files.")

    header, *rest = recorded("gemini-cli")
    messages = {each["id"]: each for each in rest if "id" in each}
    (outcome,) = outcomes(outsider, json.dumps(header | {"messages": list(messages.values())}, indent=2))
    older = Invocation.objects.get(pk=outcome.run_id)
    assert (outline(older), older.usage, older.created_at) == (outline(run), run.usage, run.created_at)


def test_gemini_cli_starts_a_run_at_a_rewind_and_at_a_compaction():
    def said(name, kind):
        extra = {"model": "sample-model", "tokens": {"input": 7}} if kind == "gemini" else {}
        return [{"id": name, "type": kind, "content": name} | extra, {"$set": {}}]

    log = [{"sessionId": "s", "projectHash": "p"}, *said("q1", "user"), *said("a1", "gemini")]
    log += [*said("q2", "user"), *said("a2", "gemini"), {"$rewindTo": "q2"}, *said("q3", "user")]
    log += [*said("a3", "gemini"), {"id": "note", "type": "info", "content": "Compressed."}]
    log += [{"id": "summary", "type": "user", "content": [{"text": "summary"}]}]
    log += [{"$patch": {"removeIds": ["q1", "a1"], "orderIds": ["summary", "q3", "a3"]}}, *said("q4", "user")]
    runs = read_runs(log).values()
    assert [" ".join("~" * turn.is_context + turn.body["content"] for turn in run.turns) for run in runs] == [
        "q1 a1 q2 a2",
        "~q1 ~a1 q3 a3",
        "~summary ~q3 ~a3 q4",
    ]
    assert [run.usage.get("input_tokens") for run in runs] == [14, 7, None]


@pytest.mark.parametrize("name", SESSIONS)
def test_a_longer_log_only_appends_wherever_it_was_cut(name):
    log = SESSIONS[name][0]
    whole = read_runs(log)
    for cut in range(1, len(log)):
        for key, run in read_runs(log[:cut]).items():
            assert [turn.body for turn in run.turns] == [
                turn.body for turn in whole[key].turns[: len(run.turns)]
            ]


@pytest.mark.parametrize("name", SESSIONS)
def test_a_log_that_is_imported_as_it_grows_keeps_its_labelled_steps(admin, outsider, name):
    log, sub_agent = SESSIONS[name]
    data, before = lines(*log).encode(), {}
    for cut in (len(data) * sixth // 6 for sixth in range(2, 7)):
        assert "failed" not in [each.status for each in outcomes(admin, data[:cut])]
        now = {each.pk: (each.invocation_id, each.index, each.body) for each in Message.objects.all()}
        assert now.items() >= before.items()
        before = now
        run = top_runs()[0]
        if not run.annotations.exists() and (step := run.messages.filter(role="assistant").first()):
            label(admin, run, step.index, label="good")
    assert run.annotations.count() == 1
    load(admin, sub_agent)
    assert {each.status for each in load(admin, log, sub_agent, log[:12])} == {"skipped"}

    # The result is that of one import, even one that met the sub-agent's file first.
    load(outsider, sub_agent, log)

    def summary(member):
        runs = member.caller.project.invocations.order_by("created_at")
        return [
            (run.agent, bool(run.parent), run.input, run.output, run.usage, run.ended_at, statuses(run))
            for run in runs
        ]

    assert summary(admin) == summary(outsider)
    assert Session.objects.count() == 2
    for member in (admin, outsider):
        child = member.caller.project.invocations.get(parent__isnull=False)
        assert child.parent.blocks.get(block_id=child.parent_block_id).kind == "sub_agent"
        assert child.input in member.pages.get(child.parent.get_absolute_url()).text


def test_a_last_line_is_half_written_wherever_it_was_cut():
    last = '{"a": [true, null, -1.5e+3], "b": "\\ud83c\\udf31 café\\n"}'.encode()
    for cut in range(1, len(last)):
        for ending in (b"", b"\n"):
            *_, record = read_records(io.BytesIO(b"{}\n" + last[:cut] + ending))
            assert record.problem == CUT_SHORT, last[:cut] + ending
    assert next(read_records(io.BytesIO(b'{"a": 1,}'))).problem not in ("", CUT_SHORT)


def test_a_half_written_line_is_a_note_and_a_broken_one_is_an_error(admin):
    text = lines(*CLAUDE[:11])
    (outcome,) = outcomes(admin, text + '{"type": "user", "isMeta": tr')
    assert (outcome.status, outcome.problem) == ("imported", "")
    assert "line 12 is half written" in outcome.note
    strange = line(10, 9, "user", [{"type": "hologram", "beam": 1}])
    *failed, kept = outcomes(admin, text + '{"type": "us\n' + lines(strange, CLAUDE[12]))
    assert [each.problem[:30] for each in failed] == [
        "runs.jsonl:12: not valid JSON:",
        "runs.jsonl:13: message.content",
    ]
    assert Invocation.objects.get(pk=kept.run_id).metadata["import"]["unread_lines"] == [12, 13]


def training_rows(member):
    """The rows of the member's runs once every step is labelled good."""
    steps = Message.objects.filter(invocation__project=member.caller.project, role="assistant")
    for step in steps.filter(is_context=False):
        label(member, step.invocation, step.index, label="good")
    return [(row["prompt"], row["completion"]) for row in rows(member, "sft")]


@pytest.mark.parametrize(
    ("name", "lost", "kept"),
    [
        ("claude-code", '"id": "t1"', 0),
        ("claude-code", "Count the beds.", 1),
        ("codex", '"custom_tool_call_output"', 0),
        ("codex", "Thanks.", 6),
        ("gemini-cli", "Write a note and read it.", 0),
    ],
)
def test_steps_after_a_broken_line_give_no_rows_until_it_is_repaired(admin, outsider, name, lost, kept):
    log = SESSIONS[name][0]
    load(outsider, log)
    right = training_rows(outsider)
    outcomes(admin, "".join(lines(each)[:20] + "\n" if lost in lines(each) else lines(each) for each in log))
    damaged = training_rows(admin)
    assert len(damaged) == kept and all(row in right for row in damaged)
    assert "line of their log that could not be read" in json.dumps(report(admin, "sft"))
    last = admin.caller.project.invocations.filter(parent=None).latest("created_at")
    assert "An unreadable line of the log" in admin.pages.get(last.get_absolute_url()).text
    load(admin, log)
    assert sorted(map(json.dumps, training_rows(admin))) == sorted(map(json.dumps, right))


@pytest.mark.parametrize("cuts", [[5], [6], [7], [5, 6, 7]])
def test_a_reply_that_was_imported_in_parts_gives_no_row_and_is_whole_in_later_prompts(admin, outsider, cuts):
    load(outsider, CLAUDE[:15])
    load(admin, *(CLAUDE[:cut] for cut in [*cuts, 15]))
    assert training_rows(admin) == training_rows(outsider)[1:]
    assert "only part of a reply" in json.dumps(report(admin, "sft"))
    (whole,), (grown,) = rows(outsider, "openai-sft"), rows(admin, "openai-sft")
    whole["messages"][1]["weight"] = 0
    assert grown == whole
    run = admin.caller.project.invocations.get(parent=None)
    assert "the rest of the reply above" in admin.pages.get(run.get_absolute_url()).text


def test_a_copy_that_differs_within_a_reply_has_the_whole_reply_as_its_step(admin):
    load(admin, CLAUDE[:6], [*CLAUDE[:5], line(30, 3, "assistant", use("t9", "Grep"), "r1")])
    assert sorted(map(outline, top_runs())) == [
        ["(user: Read both.)", "assistant: Reading. Grep"],
        ["user: Read both.", "assistant: Reading. Read"],
    ]


def test_the_parents_history_in_a_codex_sub_agents_file_is_context_and_costs_nothing(admin):
    parent, (header, *own) = SESSIONS["codex"]
    copied = parent[:30]
    header = header | {"payload": header["payload"] | {"subagent_history_start_ordinal": len(copied) + 1}}
    load(admin, parent, [each | {"ordinal": at} for at, each in enumerate([header, *copied, *own])])
    child = top_runs()[0].children.get()
    assert "(assistant: I will write the note. apply_patch)" in outline(child)
    assert [each for each in outline(child) if each.startswith("assistant")] == [
        "assistant: exec_command",
        "assistant: One.",
    ]
    (alone,) = read_runs(SESSIONS["codex"][1]).values()
    assert (child.input, child.usage, len(top_runs())) == ("Count the files.", alone.usage, 2)


@pytest.mark.parametrize("name", SESSIONS)
def test_an_unknown_line_is_skipped_unless_it_holds_a_message(name):
    log = SESSIONS[name][0]
    said = next(each for each in log if each.get("type") in ("assistant", "response_item", "gemini"))
    added = [{"type": "weather", "content": "Sunny."}, said | {"type": "oracle", "uuid": "new"}]
    found = gather((Record(number, each) for number, each in enumerate(log + added, 1)), None)
    (problem,) = [each.problem for each in found if each.problem]
    assert "'oracle' holds a message" in problem


def test_a_log_reads_the_same_however_it_was_saved(admin):
    logs = [log for log, _ in SESSIONS.values()]
    load(admin, *logs)
    joined = [each for log in logs for each in log]
    text = lines(*logs[0]) + "".join(lines(*log) for log in logs[1:])
    pretty = "\n".join(json.dumps(each, indent=2, sort_keys=True) for each in joined)
    for data in (
        text.replace("\n", "\r\n\r\n").encode("utf-16"),
        gzip.compress(text.encode()),
        pretty,
        json.dumps(joined),
    ):
        assert [each.status for each in outcomes(admin, data)] == ["skipped"] * 6


def test_a_sub_agent_whose_file_is_missing_has_a_page_and_no_training_row(admin):
    load(admin, CLAUDE[:15])
    (run,) = top_runs()
    label(admin, run, rating=1)
    assert "Count the beds" in admin.pages.get(run.children.get().get_absolute_url(), follow=True).text
    assert len(rows(admin, "sft", min_rating=1)) == run.messages.filter(role="assistant").count()


def test_a_rating_does_not_cover_the_steps_that_a_log_gains_afterwards(admin, outsider):
    load(admin, CLAUDE[:11])
    label(admin, top_runs()[0], rating=1)
    rated = rows(admin, "sft", min_rating=1)
    load(admin, CLAUDE[:15])
    label(admin, top_runs()[0], note="A note is no new rating.")
    assert len(rows(admin, "sft", min_rating=1)) == len(rated) > 0
    outcomes(outsider, exported(admin, "trajectories"))
    assert len(rows(outsider, "sft", min_rating=1)) == len(rated)
    label(admin, top_runs()[0], rating=1)
    assert len(rows(admin, "sft", min_rating=1)) > len(rated)


def test_a_run_that_moved_between_homes_still_grows(admin, outsider):
    load(admin, CLAUDE[:11])
    outcomes(outsider, exported(admin, "trajectories"))
    assert "added 1 message to" in load(outsider, CLAUDE[:12])[0].note


def test_pruning_counts_from_the_last_import(admin):
    load(admin, CLAUDE[:15])
    project, month_ago = admin.caller.project, timezone.now() - timedelta(30)
    assert top_runs()[0].ended_at < month_ago and not prunable(project, month_ago).exists()
    Invocation.objects.update(active_at=month_ago - timedelta(1))
    assert prunable(project, month_ago).count() == 1
    load(admin, CLAUDE_SUB_AGENT)
    assert not prunable(project, month_ago).exists()


def test_a_log_past_the_limit_is_cut_with_an_error(admin, monkeypatch):
    monkeypatch.setattr(limits, "LOG_BYTES", 3000)
    failed, kept = outcomes(admin, lines(*CLAUDE))
    assert "so the rest is not read" in failed.problem and kept.status == "imported"


def test_a_folder_and_an_upload(admin, outsider, tmp_path, capsys):
    files = {
        "s1.jsonl": lines(*CLAUDE),
        "s1/subagents/agent-a1.jsonl": lines(*CLAUDE_SUB_AGENT),
        "s1/subagents/agent-a1.meta.json": '{"agentType": "Explore"}',
        "empty.jsonl": lines({"type": "summary", "summary": "Elsewhere", "leafUuid": "x"}),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    call_command("import", str(tmp_path), "--json")
    printed = capsys.readouterr()
    assert json.loads(printed.out)["imported"] == 4 and "holds no conversation" in printed.err

    texts = {"a.jsonl": lines(*CLAUDE[:11]), "b.jsonl": files["s1.jsonl"]}
    attached = [SimpleUploadedFile(name, text.encode()) for name, text in texts.items()]
    outsider.pages.post("/runs/import/", {"files": attached})
    uploads.work_on(Upload.objects.get().pk)
    page = outsider.pages.get("/runs/import/").text
    assert "b.jsonl: added 4 messages to claude-code" in page and "with problems" not in page


@pytest.mark.parametrize("name", SESSIONS)
@settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck), max_examples=20)
@given(data=st.data())
def test_a_damaged_log_gives_errors_or_well_formed_messages(name, data):
    log = json.loads(json.dumps(SESSIONS[name][0]))
    spots = list(places(log))
    for _ in range(8):
        holder, key = spots[data.draw(st.integers(0, len(spots) - 1))]
        holder[key] = data.draw(values)
    for run in read_runs(log).values():
        for turn in run.turns:
            check_message(turn.body, "message")
