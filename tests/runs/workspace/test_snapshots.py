"""Snapshots: what they keep, crashes, reverts, forks and pruning."""

import threading

import pytest
from django.db import OperationalError, connection
from django.urls import reverse
from django.utils import timezone
from pydantic import SecretStr

from runs.actions import control, retention
from runs.actions.leases import recover
from runs.agent import Agent, Workspace, tool
from runs.hosted import tool_calls
from runs.hosted.workspace import reverts, thread
from runs.models import AuditEntry, ChangeSet, Chunk, Invocation, WorkspaceSnapshot
from runs.protocol.errors import Conflict
from runs.starting import start_agent
from runs.workspace import cache, store
from tests.support import agents
from tests.support.agents import blocks_of, decide, pending, tool_messages
from tests.support.forms import confirmed
from tests.support.model import Turn
from tests.support.processes import until
from tests.support.runs import fresh, work
from tests.support.workspaces import ASK, apply, move_to_another_worker, shell, tree_of, write

LIST = shell(
    "find . -printf '%p %y %m %l\\n' | sort | cat -v; find . -type f -readable | sort | xargs -d '\\n' md5sum"
)
SHOW = shell("cat app.py; ls")


def steps_of(run):
    return list(run.snapshots.filter(kind__in=("step", "revert")).order_by("number"))


def revert(member, run, snapshot):
    return confirmed(member.pages, reverse("run_revert", args=[run.id]), {"snapshot": snapshot.number})


def test_another_worker_gets_exact_bytes_modes_links_and_ignored_files(coder, reviewer):
    make = r"""
        printf 'a\r\n\0\377' > raw.log; head -c 600000 /dev/urandom > large; chmod 600 large
        mkdir -p empty sealed/inner nested/.git; echo x > nested/.git/HEAD; echo x > sealed/inner/file
        echo x > locked; chmod 0 locked; chmod 500 sealed/inner; chmod 4755 app.py
        ln -s missing dangling; ln -s docs alias; echo x > $'odd\377'; rm old.log; mkdir old.log; mkfifo pipe
    """
    run = coder.run([shell(make), LIST], ASK, LIST)
    move_to_another_worker()
    decide(reviewer, pending(run), "respond", value="yes")
    made, here, _, there = tool_messages(run)
    assert "these were removed: pipe" in made
    assert here == there
    for line in (
        "./locked f 0 ",
        "./app.py f 4755 ",
        "./dangling l 777 missing",
        "./empty d 755 ",
        "./oddM-^? f",
    ):
        assert line in there
    assert len(steps_of(run)) == 1


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(coder):
    disguised = "touch -r app.py /tmp/was; printf ONE 1<> app.py; touch -r /tmp/was app.py"
    run = coder.run([shell("touch -d 2020-01-01 app.py"), shell(disguised)])
    assert [block.get("files_changed") for block in blocks_of(run, "tool_use")] == [
        None,
        {"snapshot": 2, "text": "app.py (changed)"},
    ]


def test_each_content_is_stored_once_and_each_session_has_its_own_copy(coder):
    first = coder.run(write("app.py", "mine"))
    chunks = Chunk.objects.count()
    assert coder.results(shell("cat app.py")) == ["one\ntwo\nthree\n"]
    assert Chunk.objects.count() == chunks
    coder.results(shell("cp app.py again.py"))
    assert Chunk.objects.count() == chunks + 1  # The list of its changes.
    cache.drop_unneeded_copies()
    assert not cache._slots
    follow_up = coder.run(SHOW, SHOW, shell("cat app.py"), session_id=first.session_id)
    assert tool_messages(follow_up) == ["mine"]


def test_deleting_a_follow_up_takes_its_changes_out_of_the_copy(coder, admin):
    first = coder.run(write("app.py", "first"))
    retention.delete_run(
        coder.run(SHOW, SHOW, write("app.py", "x"), session_id=first.session_id), by=admin.caller
    )
    assert tool_messages(coder.run(SHOW, SHOW, shell("cat app.py"), session_id=first.session_id)) == ["first"]


def test_a_step_whose_result_was_lost_runs_again_from_its_snapshot(coder, monkeypatch):
    finish, failures = tool_calls.finish, [OperationalError("The connection was lost.")]

    def fail_once(call, outcome):
        finish(call, outcome)
        if failures:
            raise failures.pop()

    monkeypatch.setattr(tool_calls, "finish", fail_once)
    run = coder.run(shell("echo more >> app.py; cat app.py"))
    assert tool_messages(run) == ["one\ntwo\nthree\nmore\n"]
    assert (run.tool_calls.get().starts, len(steps_of(run)), run.requests.count()) == (2, 1, 0)


@pytest.mark.slow
def test_a_worker_that_froze_past_its_lease_changes_nothing(coder, reviewer, monkeypatch, worker):
    frozen, thaw = threading.Event(), threading.Event()

    def freeze_once(*arguments):
        draft = store.save_draft(*arguments)
        if not frozen.is_set():
            connection.close()
            frozen.set()
            thaw.wait(60)
        return draft

    monkeypatch.setattr(thread, "save_draft", freeze_once)
    coder.play(shell("echo $RANDOM$RANDOM >> app.py"), ASK, shell("wc -l < app.py"))
    run = start_agent("coder", by=reviewer.caller, input="Go.")
    working = worker()
    assert frozen.wait(60)
    move_to_another_worker()
    while fresh(run).attempt == 1:
        Invocation.objects.update(lease_until=timezone.now())
        recover(run)
    work()
    until(lambda: fresh(run).state == "suspended")
    thaw.set()
    working.result()
    until(lambda: not [each for each in threading.enumerate() if each.name == "tool-shell"])
    decide(reviewer, pending(run), "respond", value="yes")
    assert tool_messages(run)[-1] == "4\n" and len(steps_of(run)) == 1


@pytest.mark.slow
def test_sub_agents_on_two_workers_share_the_copy_and_lose_no_edit(
    coder, model, monkeypatch, reviewer, project
):
    member = Agent(name="member", instructions="Edit.", workspace=Workspace(project))
    agents.host(monkeypatch, Agent(name="lead", sub_agents=[member], workspace=Workspace(project)))

    def script(request):
        system, task, *rest = request["messages"]
        if system["content"] == "Edit.":
            return Turn("Done.") if rest else Turn(calls=[shell(f"echo {task['content']} >> app.py")])
        if not rest:
            return Turn(calls=[("delegate", {"agent": "member", "task": each}) for each in "ab"])
        return Turn(calls=[shell("cat app.py")]) if len(rest) == 3 else Turn("Done.")

    overtaken = []

    def let_the_sibling_overtake(*arguments):
        if not overtaken:
            overtaken.append(True)
            move_to_another_worker()
            work()
        return store.save_draft(*arguments)

    model.script = script
    monkeypatch.setattr(thread, "save_draft", let_the_sibling_overtake)
    assert tool_messages(agents.run_agent(reviewer, "lead"))[-1] == "one\ntwo\nthree\nb\na\n"


def test_a_revert_tells_the_model_and_can_be_undone(coder, reviewer, annotator, model):
    run = coder.run(
        write("app.py", "first\n"), shell("echo second > app.py; rm -r docs"), ASK, SHOW, ASK, SHOW
    )
    _, second = steps_of(run)
    assert annotator.pages.post(reverse("run_revert", args=[run.id]), {"snapshot": 3}).status_code == 403
    assert revert(reviewer, run, second).status_code == 302
    decide(reviewer, pending(run), "respond", value="yes")
    assert tool_messages(run)[-1] == "first\napp.py\ndocs\nold.log\n"
    told = [each["content"] for each in model.requests[-1]["messages"] if each["role"] == "user"][-1]
    assert "before step 2" in told and "docs/guide.md (added)" in told
    assert AuditEntry.objects.filter(action="run.reverted").count() == 1

    revert(reviewer, run, steps_of(run)[-1])
    titles = [reverts.title_of(each, run) for each in steps_of(run)[-2:]]
    assert titles == [f"revert {number} by {reviewer.caller.name}" for number in (1, 2)]
    with pytest.raises(Conflict, match="already as they were"):
        reverts.plan_revert(run, steps_of(run)[-2])
    decide(reviewer, pending(run), "respond", value="yes")
    assert tool_messages(run)[-1] == "second\napp.py\nold.log\n"
    with pytest.raises(Conflict, match="has ended"):
        reverts.plan_revert(run, second)


@pytest.mark.slow
def test_a_revert_withdraws_the_request_to_apply_and_its_approval(coder, reviewer, project):
    before = tree_of(project)
    for is_approved in (False, True):
        run = coder.run(write("app.py", "first\n"), [apply(), write("later", "x")], SHOW)
        request = pending(run)
        if is_approved:
            control.pause(run, by=reviewer.caller)
            decide(reviewer, request, "approve")
        revert(reviewer, run, steps_of(run)[0])
        assert (fresh(request).status, fresh(run).state) == ("cancelled", "paused")
        control.resume(run, by=reviewer.caller)
        with pytest.raises(Conflict, match="is working"):
            reverts.plan_revert(run, steps_of(run)[-1])
        work()
        skipped = "The files were reverted. This call did not run."
        assert tool_messages(run)[1:] == [skipped, skipped, "one\ntwo\nthree\napp.py\ndocs\nold.log\n"]
    assert tree_of(project) == before


def test_a_revert_that_was_planned_for_other_files_is_refused(coder, reviewer):
    run = coder.run(write("app.py", "first"), ASK, write("app.py", "second"), ASK)
    plan = reverts.plan_revert(run, steps_of(run)[0])
    decide(reviewer, pending(run), "respond", value="yes")
    with pytest.raises(Conflict, match="has moved on"):
        reverts.revert(plan, by=reviewer.caller)


@pytest.mark.slow
def test_a_revert_names_the_later_steps_and_asks_again_if_there_are_more(coder, reviewer):
    run = coder.run(write("app.py", "1"), write("app.py", "2"), ASK, write("app.py", "3"), ASK)
    url = reverse("run_revert", args=[run.id])
    asked = reviewer.pages.post(url, {"snapshot": steps_of(run)[0].number})
    assert "This also undoes what came after it: step 2." in asked.text
    decide(reviewer, pending(run), "respond", value="yes")
    again = reviewer.pages.post(url, dict(asked.context["fields"]))
    assert again.status_code == 428 and "came after it: step 2, step 4." in again.text
    assert len(steps_of(run)) == 3


def test_a_fork_gets_the_files_of_its_step_and_outlives_its_source(coder, reviewer, admin, model, project):
    source = coder.run(write("app.py", "first"), write("app.py", "second"), ASK)
    revert(reviewer, source, steps_of(source)[0])
    decide(reviewer, pending(source), "respond", value="yes")
    (project / "app.py").write_text("changed since")

    def fork(run, keep):
        reviewer.pages.post(reverse("run_fork", args=[run.id]), {"keep": keep, "message": "Show it."})
        return run.forks.latest("created_at")

    original = "one\ntwo\nthree\n"
    forks = [
        (fork(source, keep), text)
        for keep, text in enumerate([original, "first", "second", "second", original], 1)
    ]
    forks.append((fork(forks[2][0], 2), "first"))
    retention.delete_run(source, by=admin.caller)
    model.script = lambda request: (
        Turn(calls=[shell("cat app.py")]) if request["messages"][-1]["role"] == "user" else Turn("Done.")
    )
    work()
    assert [tool_messages(run)[-1] for run, _ in forks] == [text for _, text in forks]


def test_pruning_frees_what_only_that_run_used(coder, admin):
    kept = coder.run(write("a", "shared"))
    needed = set(Chunk.objects.values_list("digest", flat=True))
    deleted = coder.run(write("b", "shared"), shell("seq 150 | split -l1"))
    assert Chunk.objects.count() > len(needed) + store.FREE_CHUNKS
    retention.delete_run(deleted, by=admin.caller)
    assert set(Chunk.objects.values_list("digest", flat=True)) == needed
    move_to_another_worker()
    follow_up = coder.run(SHOW, SHOW, shell("cat a app.py"), session_id=kept.session_id)
    assert tool_messages(follow_up) == ["sharedone\ntwo\nthree\n"]
    list(retention.prune(timezone.now(), by=admin.caller))
    assert [model.objects.count() for model in (Chunk, ChangeSet, WorkspaceSnapshot)] == [0, 0, 0]


def test_pages_show_each_step_and_the_whole_diff_with_secrets_masked(coder, reviewer, annotator, outsider):
    @tool
    def sign_in(password: SecretStr) -> str:
        return "Signed in."

    coder.configure(tools=[sign_in])
    secret = "correct-horse-battery"
    run = coder.run(
        ("sign_in", {"password": secret}),
        write("app.py", "one\n<b>2</b>\nthree\n"),
        shell(f"echo {secret} > {secret}.txt; ln -s {secret} link"),
        apply(),
    )
    url, request = reverse("run_changes", args=[run.id]), pending(run)
    page = annotator.pages.get(run.get_absolute_url()).text
    assert "app.py (changed)" in page and url in page
    step, whole = annotator.pages.get(url, {"snapshot": 2}).text, annotator.pages.get(url).text
    assert "+&lt;b&gt;2&lt;/b&gt;" in step and "-two" in step and "It is a link" not in step
    assert "-two" in whole and "+********" in whole and "Revert to before" not in whole
    panel = reverse("request_panel", args=[request.id])
    shown = [
        page,
        whole,
        annotator.pages.get(panel).text,
        annotator.api.get(f"/requests/{request.hitl_id}/changes").text,
    ]
    assert (
        not [text for text in shown if secret in text] and "+********" in shown[2] and "+********" in shown[3]
    )
    assert f"+{secret}" in reviewer.pages.get(request.get_absolute_url()).text
    assert (
        outsider.pages.get(url).status_code == annotator.pages.get(url, {"snapshot": 99}).status_code == 404
    )

    decide(reviewer, request, "deny")
    reviewer.pages.post(reverse("run_fork", args=[run.id]), {"keep": 4, "text-1": "", "message": "Again."})
    assert secret not in annotator.pages.get(reverse("run_changes", args=[run.forks.get().id])).text
