import pytest

from runs.actions.control import abort, pause, resume, retry, steer
from runs.agent import Agent, Task, Team
from runs.models import Invocation
from runs.protocol.errors import Invalid
from tests.support.agents import blocks_of, decide, pending, run_agent, tool_messages
from tests.support.model import Turn
from tests.support.plans import DIAMOND, propose, task
from tests.support.runs import fresh, work

DONE = Turn("All done.")
BAD_PLANS = [
    ([task("a", "b"), task("b", "a")], "cycle"),
    ([task("a", agent="nobody")], "unknown agent 'nobody'. These exist: scout, writer, human"),
    ([task("a", "ghost")], "depends on 'ghost', which is not in the plan"),
    ([task("a"), task("a")], "Two tasks have the id 'a'"),
    ([task(f"t{number}") for number in range(51)], "1 to 50 tasks"),
    ([{"id": "a"}], "is required"),
]


def briefs(run):
    return [child.input for child in run.children.order_by("created_at")]


def test_a_simple_goal_is_routed_with_its_reason(crew, admin):
    crew(Turn(calls=[("route", {"agent": "writer", "task": "Write it.", "reason": "It is only writing."})]))
    run = run_agent(admin, "crew")
    assert (run.state, run.output, run.requests.count()) == ("completed", "Finished: Write it.", 0)
    assert blocks_of(run, "plan")[0]["reason"] == "It is only writing."


def test_nothing_runs_before_approval_and_tasks_get_their_dependencies_results(crew, admin):
    crew(propose(*DIAMOND), DONE)
    run = run_agent(admin, "crew", "The goal.")
    assert (run.state, briefs(run)) == ("suspended", [])
    decide(admin, pending(run), "approve")
    assert (fresh(run).state, fresh(run).output) == ("completed", "All done.")
    assert briefs(run)[3] == (
        "Do bottom.\n\nThis is part of a larger goal:\nThe goal.\n\n"
        "Result of 'left':\nFinished: Do left.\n\nResult of 'right':\nFinished: Do right."
    )
    left, right = run.children.order_by("created_at")[1:3]
    assert right.created_at < left.ended_at
    assert {item["status"] for item in blocks_of(run, "plan")[0]["items"]} == {"completed"}
    assert "## bottom (writer): completed" in tool_messages(run)[0]


@pytest.mark.parametrize(("tasks", "cause"), BAD_PLANS)
def test_a_bad_plan_goes_back_to_the_model_or_the_editor(crew, admin, tasks, cause):
    crew(propose(*tasks), propose(task("a")), DONE)
    run = run_agent(admin, "crew")
    assert cause in tool_messages(run)[0]
    with pytest.raises(Invalid, match=cause):
        decide(admin, run.requests.get(), "approve", arguments={"tasks": tasks})


def test_a_model_that_only_gives_bad_plans_fails_the_run(crew, admin):
    crew(propose(task("a", "a")))
    run = run_agent(admin, "crew")
    assert (run.state, run.steps) == ("failed", 5)


def test_the_edited_plan_is_the_one_that_runs(crew, admin):
    crew(propose(task("a"), task("b")), DONE)
    run = run_agent(admin, "crew")
    decide(admin, pending(run), "approve", arguments={"tasks": [task("c", agent="writer")]})
    assert [(child.agent, child.input[:5]) for child in run.children.all()] == [("writer", "Do c.")]
    assert "The reviewer changed the plan" in tool_messages(run)[0]


def test_a_plan_can_be_sent_back_and_then_denied(crew, admin, model):
    crew(propose(task("a")), propose(task("b")))
    run = run_agent(admin, "crew")
    decide(admin, pending(run), "respond", value="Do b instead.")
    assert "Do b instead." in model.requests[-1]["messages"][-1]["content"]
    assert [tool["function"]["name"] for tool in model.requests[-1]["tools"]] == ["propose_plan"]
    decide(admin, pending(run), "deny", reason="not today")
    assert (fresh(run).state, briefs(run)) == ("aborted", [])
    assert fresh(run).error == "The plan was not approved (denied by owner): not today"


def test_a_failure_leads_to_a_replan_that_reruns_nothing(crew, admin):
    first = [task("a"), task("b", text="Break."), task("c", "a", "b")]
    crew(propose(*first), propose(task("a"), task("b"), task("c", "a", "b")), DONE)
    run = run_agent(admin, "crew")
    decide(admin, pending(run), "approve")
    assert [item["status"] for item in blocks_of(run, "plan")[0]["items"]] == [
        "completed",
        "failed",
        "skipped",
    ]
    shown = admin.pages.get(pending(run).get_absolute_url()).content.decode()
    assert "<del>Break.</del> <ins>Do b.</ins>" in shown and "✓ finished" in shown
    decide(admin, pending(run), "approve")
    assert fresh(run).state == "completed"
    assert [brief.partition("\n")[0] for brief in briefs(run)] == ["Do a.", "Break.", "Do b.", "Do c."]
    assert "Finished: Do a." in briefs(run)[3]


def test_replans_are_bounded_and_a_failed_team_says_so(crew, admin):
    broken = propose(task("a", text="Break."))
    crew(broken, broken, broken, Turn("It went well!"), max_replans=1)
    run = run_agent(admin, "crew")
    for _ in range(2):
        decide(admin, pending(run), "approve")
    assert (fresh(run).state, len(briefs(run))) == ("failed", 2)
    assert "The task 'a' failed" in fresh(run).error


def test_a_fixed_plan_asks_a_person_and_can_be_retried(crew, admin, model):
    steps = [
        Task("look", "Look.", agent="scout"),
        Task("sign", "Go ahead?", agent="human", depends_on=["look"]),
        Task("write", "Write.", agent="writer", depends_on=["sign"]),
    ]
    crew(DONE, plan=steps, approve_plan=False)
    run = run_agent(admin, "crew")
    question = pending(run)
    assert (question.hitl_type, question.node_id) == ("workflow_human", "sign")
    assert "Finished: Look." in question.data["context"]
    decide(admin, question, "deny")
    assert fresh(run).state == "failed"

    retry(run, by=admin.caller)
    work()
    decide(admin, pending(run), "respond", value="Yes, briefly.")
    assert (fresh(run).state, [child.agent for child in run.children.order_by("created_at")]) == (
        "completed",
        ["scout", "writer"],
    )
    assert "Yes, briefly." in briefs(run)[1]
    assert "tools" not in model.requests[-1]


def test_pause_guidance_and_abort_reach_a_team(crew, admin, model):
    crew(propose(task("a"), task("q", "a", agent="human")), DONE)
    run = run_agent(admin, "crew")
    pause(run, by=admin.caller)
    decide(admin, pending(run), "approve")
    assert briefs(run) == []
    steer(run, "Be brief.", by=admin.caller)
    resume(run, by=admin.caller)
    work()
    decide(admin, pending(run), "approve")
    assert model.requests[-1]["messages"][-1] == {"role": "user", "content": "Human guidance: Be brief."}

    other = run_agent(admin, "crew")
    abort(other, by=admin.caller)
    assert not Invocation.objects.exclude(state__in=("completed", "aborted")).exists()


def test_a_wrong_declaration_is_named():
    member = Agent("scout")
    with pytest.raises(ValueError, match="Team 'crew': These tasks wait for each other"):
        Team("crew", sub_agents=[member], plan=[Task("a", "Do.", agent="scout", depends_on=("a",))])
    with pytest.raises(ValueError, match="needs a fixed plan"):
        Team("crew", sub_agents=[member], approve_plan=False)


def test_another_agents_request_named_plan_is_an_ordinary_one(admin, agent):
    body = {"hitl_type": "plan", "arguments": {"tasks": 7}, "data": {"finished": 1}}
    url = agent.api.post("/requests", body).json()["url"]
    assert admin.pages.get(url[url.index("/inbox/") :]).status_code == 200
