"""A fork of a team with a fixed plan runs that plan only if it was cut before it."""

import pytest

from runs.agent import Task
from runs.models import Invocation
from tests.support.agents import run_agent
from tests.support.forms import fields_of
from tests.support.model import Turn
from tests.support.runs import work

WARNING = "all of its tasks and their tools run again"


@pytest.fixture
def run(crew, reviewer):
    crew(Turn("Summed up."), plan=[Task("pay", "Pay.", agent="scout")], approve_plan=False)
    return run_agent(reviewer, "crew")


def fork(member, run, query="", **changes):
    """The fork, and whether its form warned that the plan runs again."""
    page = member.pages.get(f"/runs/{run.id}/fork/{query}").text
    started = member.pages.post(f"/runs/{run.id}/fork/", fields_of(page) | changes)
    work()
    forked = Invocation.objects.get(id=started.url.split("/")[2])
    assert (forked.state, forked.output) == ("completed", "Summed up.")
    assert ("Earlier tools do not run again" in page) != (WARNING in page)
    return forked, WARNING in page


def test_after_the_results_no_task_runs_again(run, reviewer, model):
    edited, warned = fork(reviewer, run, **{"text-1": "Nothing was paid."})
    assert not warned and model.requests[-1]["messages"][-1]["content"] == "Nothing was paid."
    assert not fork(reviewer, edited)[1]
    assert not fork(reviewer, run, "?keep=3", message="Shorter, please.")[1]
    assert [child.parent for child in Invocation.objects.exclude(parent=None)] == [run]


def test_at_a_goal_the_plan_runs_and_the_form_says_so(run, reviewer):
    follow_up = run_agent(reviewer, "crew", "And the next.", session_id=run.session_id)
    for source, keep in [(run, 1), (follow_up, 4)]:
        forked, warned = fork(reviewer, source, f"?keep={keep}")
        assert warned and forked.children.count() == 1
    assert not fork(reviewer, follow_up)[0].children.exists()
