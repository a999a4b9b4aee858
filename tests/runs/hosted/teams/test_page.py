"""What the pages say of a team while it works, and after it was stopped."""

import re

from runs.actions.control import abort, steer
from runs.actions.leases import claim
from runs.hosted.driver import drive
from runs.models import Invocation
from tests.support.agents import pending, run_agent
from tests.support.model import Turn
from tests.support.plans import propose, task
from tests.support.run_page import transcript, words
from tests.support.runs import fresh, work


def at_its_first_task(crew, admin):
    crew(propose(task("first"), task("second", "first", agent="writer")), Turn("All done."))
    run = run_agent(admin, "crew")
    assert "Waiting" in state_on_page(admin, run)
    admin.api.post(f"/requests/{pending(run).hitl_id}/answer", {"decision": "approve"})
    drive(claim(run.id))
    assert (fresh(run).state, run.children.get().state) == ("suspended", "queued")
    return run


def state_on_page(member, run):
    return re.search('id="run-state">([^<]*)', member.pages.get(run.get_absolute_url()).text)[1]


def test_a_team_whose_members_work_is_running_and_once_aborted_none_of_its_tasks_is(crew, admin):
    run = at_its_first_task(crew, admin)
    assert state_on_page(admin, run) == "Running"
    listed = {state: admin.pages.get("/runs/", {"state": state}).text for state in ("running", "suspended")}
    assert re.search(f'id="run-{run.id}".*?badge running', listed["running"], re.DOTALL)
    assert str(run.id) not in listed["suspended"]

    abort(run, by=admin.caller)
    tasks = re.search(
        '<ul class="run-tasks">.*?</ul>', admin.pages.get(run.get_absolute_url()).text, re.DOTALL
    )
    assert words(tasks[0]) == "– Do first. scout aborted – Do second. writer not started after Do first."
    assert transcript(admin, run).count("propose_plan(") == 1


def test_guidance_to_all_or_to_a_name_reaches_tasks_that_start_later(crew, admin):
    run = at_its_first_task(crew, admin)
    for text, agent in (("For all.", "*"), ("For scouts.", "scout"), ("For the leader.", None)):
        steer(run, text, by=admin.caller, agent=agent)
    work()
    read = {
        each.agent: [
            body["content"] for body in each.messages.values_list("body", flat=True) if "For " in str(body)
        ]
        for each in Invocation.objects.all()
    }
    assert read == {
        "crew": ["Human guidance: For all.", "Human guidance: For the leader."],
        "scout": ["Human guidance: For all.", "Human guidance: For scouts."],
        "writer": ["Human guidance: For all."],
    }
