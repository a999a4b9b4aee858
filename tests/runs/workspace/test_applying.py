"""`apply_changes`: what is shown, who may approve it, and what is written."""

import errno
import os

import pytest
from django.urls import reverse

from reviews.actions.answers import answer, answer_all
from reviews.reports.backtest import backtest
from runs.actions import control
from runs.hosted.workspace import proposals
from runs.models import Rule, WorkspaceSnapshot
from runs.protocol.answers import Answer
from runs.protocol.errors import Invalid
from runs.workspace import applying
from runs.workspace.errors import Abandoned
from runs.workspace.folders import Folder
from tests.support.agents import decide, pending, tool_messages
from tests.support.runs import ask, external_run, fresh, work
from tests.support.workspaces import apply, make_project, shell, tree_of, write

EDIT = shell("echo new > app.py; echo new > docs/new.md; rm old.log")


def send(member, request, **fields):
    url = reverse("request_answer", args=[request.id])
    response = member.pages.post(url, {"do": "approve", "revision": request.revision, **fields})
    work()
    return response


def test_one_approval_writes_exactly_the_diff_that_it_shows(coder, reviewer, project):
    change = r"""
        sed -i s/two/2/ app.py; rm -r docs old.log; echo file > docs
        mkdir -p old.log bin empty; echo x > old.log/a
        printf '\0\1\2' > image; ln -s ../elsewhere link
        echo x > bin/run; chmod 4755 bin/run; echo x > .env
        echo x > $'odd\377\nname'; seq 20000 > long
    """
    before = tree_of(project)
    run = coder.run(shell(change), apply("Many kinds of change."))
    request = pending(run)
    files = reviewer.api.get(f"/requests/{request.hitl_id}/changes").json()["files"]
    assert {file["path"]: [file["change"], *file["marks"]] for file in files} == {
        ".env": ["added", "hidden"],
        "app.py": ["changed"],
        "bin/run": ["added", "executable"],
        "docs": ["changed"],
        "docs/guide.md": ["deleted"],
        "empty": ["added", "folder"],
        "image": ["added", "binary"],
        "link": ["added", "link", "leads outside"],
        "long": ["added", "too large to show"],
        "odd\\xff\nname": ["added"],
        "old.log": ["changed", "folder"],
        "old.log/a": ["added"],
    }
    assert files[1]["diff"] == " one\n-two\n+2\n three\n"
    page = reviewer.pages.get(request.get_absolute_url()).text
    for text in ("Many kinds of change.", "-two", "1 deleted", "It is a link to ../elsewhere", "U+000A"):
        assert text in page
    assert tree_of(project) == before

    send(reviewer, request)
    written = dict.fromkeys((".env", "old.log/a", os.fsdecode(b"odd\xff\nname")), (420, b"x\n"))
    assert tree_of(project) == written | dict.fromkeys(("bin", "empty", "old.log"), (0o755, None)) | {
        ".gitignore": before[".gitignore"],
        "app.py": (0o644, b"one\n2\nthree\n"),
        "bin/run": (0o755, b"x\n"),
        "docs": (0o644, b"file\n"),
        "image": (0o644, b"\0\1\2"),
        "link": "../elsewhere",
        "long": (0o644, "".join(f"{n}\n" for n in range(1, 20001)).encode()),
    }
    assert fresh(run).state == "completed" and fresh(request).result.startswith("Wrote to the real folder")


def test_files_that_were_left_out_are_shown_again_and_written_ones_are_not(coder, reviewer, project):
    run = coder.run(EDIT, apply(), apply(leave_out=["./docs/"]), apply(), apply())
    assert "left out before" not in reviewer.pages.get(pending(run).get_absolute_url()).text
    assert "every change out" in send(reviewer, pending(run), leave_out=[0, 1, 2]).text
    assert send(reviewer, pending(run), leave_out=[3]).status_code == 422
    send(reviewer, pending(run), lists_files=1, leave_out=[1, 2])
    assert (project / "app.py").read_text() == "new\n"
    assert (project / "old.log").exists() and not (project / "docs/new.md").exists()
    assert "only in your copy: docs/new.md (added), old.log (deleted)" in tool_messages(run)[-1]

    for names, cause in [([], "must keep './docs/'"), (["./docs/", "old.lg"], "not among the changed files")]:
        with pytest.raises(Invalid, match=cause):
            decide(reviewer, pending(run), "approve", arguments={"summary": "x", "leave_out": names})
    for _ in ("old.log", "docs/new.md"):
        assert "1 left out before" in reviewer.pages.get(pending(run).get_absolute_url()).text
        send(reviewer, pending(run))
    assert tool_messages(run)[-3:] == [
        "Wrote to the real folder: old.log (deleted).",
        "Wrote to the real folder: docs/new.md (added).",
        "There is nothing to apply: the copy has no changes that can be written. Nobody was asked.",
    ]


def test_a_second_approver_sees_and_keeps_what_the_first_left_out(coder, admin, reviewer, teammate, project):
    admin.api.post("/rules", {"tool": "apply_changes", "effect": "ask", "approvals": 2})
    run = coder.run(EDIT, apply())
    send(reviewer, pending(run), lists_files=1, leave_out=[2])
    assert 'value="2" checked' in teammate.pages.get(pending(run).get_absolute_url()).text
    send(teammate, pending(run), lists_files=1, leave_out=[2])
    assert (project / "old.log").exists() and (project / "docs/new.md").exists()


def test_no_rule_scope_or_bulk_answer_approves_a_diff(coder, admin):
    admin.api.post("/rules", {"tool": "*", "effect": "allow"})
    request = pending(coder.run(EDIT, apply()))
    assert "no rule can judge a diff" in request.rule_note
    with pytest.raises(Invalid, match="no rule can judge a diff"):
        answer(request, Answer(decision="approve", scope="always"), by=admin.caller)
    assert "shows their diff" in answer_all({request: 0}, "approve", "", by=admin.caller)[request]
    assert admin.pages.get(reverse("inbox_bulk"), {"id": request.id}).status_code == 200
    assert fresh(request).is_pending
    decide(admin, request, "approve")
    rule = Rule.objects.get()
    assert backtest(rule).examined == 0
    rule.effect = "ask"
    assert backtest(rule).examined == 1


def test_another_agent_cannot_pose_as_a_workspace(agent, reviewer):
    request = ask(
        external_run(agent), tool_name="apply_changes", arguments={}, metadata={"shows_changes": True}
    )
    assert "It takes no arguments" in reviewer.pages.get(request.get_absolute_url()).text
    assert reviewer.api.get(f"/requests/{request.hitl_id}/changes").status_code == 404


def test_git_and_the_home_are_never_written_and_the_home_is_never_copied(coder, reviewer, project, settings):
    make_project(project, {".git/config": "", "vendor/.git/config": "", "data/home/sample.txt": "a sample"})
    settings.SAYSO_HOME = project / "data/home"
    before = tree_of(project)
    paths = [
        ".git/hooks/pre-commit",
        "docs/.GIT/config",
        "a/b/.git",
        ".git./x",
        "data/home/sample.txt",
        "app.py",
    ]
    run = coder.run([shell("ls data; rm -r vendor"), *(write(path, "x") for path in paths)], apply())
    assert tool_messages(run)[0] == "[It succeeded, with no output.]"
    assert "will never be written" in reviewer.pages.get(pending(run).get_absolute_url()).text
    send(reviewer, pending(run))
    assert tree_of(project) == before | {"app.py": (0o644, b"x")}


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("app.py", lambda path: path.write_text("theirs")),
        ("app.py", lambda path: path.chmod(0o600)),
        ("old.log", lambda path: path.write_text("theirs")),
        ("docs/new.md", os.mkfifo),
        ("docs", lambda path: path.symlink_to(path.rename(path.parent.parent / "outside"))),
    ],
)
def test_nothing_is_written_if_a_file_changed_since_the_copy(coder, reviewer, project, path, change):
    run = coder.run(EDIT, apply())
    change(project / path)
    before = tree_of(project.parent)
    send(reviewer, pending(run))
    assert tree_of(project.parent) == before
    assert tool_messages(run)[-1].startswith("Nothing was written. These changed in the real folder")
    assert path in tool_messages(run)[-1]


def test_changes_to_other_files_do_not_stand_in_the_way(coder, reviewer, project):
    run = coder.run(shell("echo new > app.py; echo same > old.log; rm -r docs"), apply(), apply())
    make_project(project, {"old.log": "same\n", "docs/theirs.md": "theirs"})
    send(reviewer, pending(run))
    assert sorted(tree_of(project)) == [".gitignore", "app.py", "docs", "docs/theirs.md", "old.log"]
    assert "nothing to apply" in tool_messages(run)[-1]


def test_a_diff_that_does_not_fit_its_page_is_never_asked_about(coder, monkeypatch):
    monkeypatch.setattr(proposals, "PAGE_FILES", 5)
    files = shell(
        "mkdir build logs; touch build/{1..6}; for n in 1 2 3; do seq 9000 > logs/$n; done; echo > a"
    )
    run = coder.run(
        files, apply(leave_out=["logs"]), apply(leave_out=["build"]), apply(leave_out=["build", "logs"])
    )
    assert ["too much to review" in text for text in tool_messages(run)] == [False, True, True]
    assert pending(run).data["message"].startswith("Write 1 change to")


def during_writing(monkeypatch, path, act):
    """Call `act` once, just before `path` is written to the real folder."""
    put, acts = Folder.put, [act]

    def interrupted(folder, written, *arguments):
        if folder.is_durable and written == path and acts:
            acts.pop()()
        put(folder, written, *arguments)

    monkeypatch.setattr(Folder, "put", interrupted)


def test_a_folder_that_becomes_a_link_in_mid_write_leads_nowhere(coder, reviewer, project, monkeypatch):
    run, outside = coder.run(EDIT, apply()), project.with_name("outside")
    during_writing(
        monkeypatch, "docs/new.md", lambda: (project / "docs").symlink_to((project / "docs").rename(outside))
    )
    send(reviewer, pending(run))
    assert list(tree_of(outside)) == ["guide.md"]
    assert (project / "app.py").read_text() == "one\ntwo\nthree\n" and (project / "old.log").exists()
    assert tool_messages(run)[-1].startswith("Nothing was written.")


def test_a_write_that_fails_is_undone(coder, reviewer, project, monkeypatch):
    def fill_the_disk():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "docs/new.md")

    before, run = tree_of(project), coder.run(EDIT, apply(), apply())
    during_writing(monkeypatch, "docs/new.md", fill_the_disk)
    send(reviewer, pending(run))
    assert tree_of(project) == before
    assert (
        tool_messages(run)[-1]
        == "Nothing was written. docs/new.md could not be used: No space left on device."
    )
    assert pending(run).data["message"].startswith("Write 3 changes")


@pytest.mark.parametrize("then", ["resume", "abort", "edit"])
def test_a_crash_in_mid_write_is_finished_or_undone(coder, reviewer, project, monkeypatch, then):
    def crash():
        control.pause(run, by=reviewer.caller)
        raise Abandoned  # It leaves the call as a dead worker would.

    before, run = tree_of(project), coder.run(EDIT, apply())
    during_writing(monkeypatch, "docs/new.md", crash)
    send(reviewer, pending(run))
    assert (project / "app.py").read_text() == "new\n" and not (project / "docs/new.md").exists()
    revert = reviewer.pages.post(reverse("run_revert", args=[run.id]), {"snapshot": 2})
    assert "are being written" in revert.text
    if then == "edit":
        (project / "docs/new.md").write_text("theirs")
    (control.abort if then == "abort" else control.resume)(run, by=reviewer.caller)
    work()
    applying.finish_abandoned_writing()
    if then == "edit":
        assert tree_of(project) == before | {"docs/new.md": (0o644, b"theirs")}
    else:
        assert (project / "docs/new.md").read_text() == "new\n" and not (project / "old.log").exists()
    assert run.requests.count() == 1 and not WorkspaceSnapshot.objects.filter(kind="writing").exists()
