"""What a reviewer sees of a coding agent's calls."""

import pytest

from agentsite.demo import coding_agent
from runs.models import Caller, State
from runs.models.requests import Risk
from tests.support.inbox import get, words
from tests.support.runs import ask, external_run, fresh
from tests.support.teams import say


def command(agent, text, **fields):
    return ask(external_run(agent), tool_name="Bash", arguments={"command": text}, **fields)


def page_of(reviewer, request):
    return get(reviewer, request.get_absolute_url())


def test_the_riskiest_part_sets_the_risk_and_shows_in_the_row(reviewer, agent):
    request = command(agent, "ls; " * 30 + "rm -r '<b>data' && pytest", data={"risk_level": "low"})
    assert request.risk == Risk.HIGH
    page = page_of(reviewer, request)
    row = words(get(reviewer, "/inbox/list/"))
    assert "Bash: rm -r '<b>data' (1 of 32 parts)" in row
    assert "billing · deletes" in row
    assert "reads ls deletes rm -r '<b>data' runs code pytest 12 more" in words(page)
    assert b"<b>data" not in page.content
    assert "interactive" not in words(page)


def test_a_stated_risk_is_kept_and_an_edit_can_raise_it(reviewer, agent):
    assert command(agent, "ls", data={"risk_level": "critical"}).risk == Risk.CRITICAL
    assert ask(external_run(agent), tool_name="editor", arguments={"command": "view"}).risk == Risk.UNSTATED
    request = command(agent, "ls")
    assert request.risk == Risk.LOW
    say(reviewer, request, arguments={"command": "ls; rm a"})
    assert fresh(request).risk == Risk.HIGH


def test_a_secret_command_is_not_listed_in_parts(reviewer, agent):
    schema = {"type": "object", "properties": {"command": {"type": "string", "writeOnly": True}}}
    page = words(page_of(reviewer, command(agent, "ls; rm hunter2-hunter2", schema=schema)))
    assert "hunter2" not in page.partition("What the command does")[2]
    assert "Bash: rm" not in page


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Edit", {"file_path": "a.py", "old_string": "a", "new_string": "b"}),
        ("MultiEdit", {"file_path": "a.py", "edits": [{"old_string": "a", "new_string": "b"}]}),
        ("replace", {"file_path": "a.py", "old_string": "a", "new_string": "b", "instruction": "Fix"}),
        ("apply_patch", {"command": coding_agent.PATCH}),
    ],
)
def test_edits_and_patches_show_as_diffs(reviewer, agent, tool, arguments):
    page = page_of(reviewer, ask(external_run(agent), tool_name=tool, arguments=arguments)).content.decode()
    assert '<span class="t-gd">-' in page
    assert '<span class="t-gi">+' in page
    assert "What the command does" not in page


def test_the_demos_coding_agent_asks_and_ends_once_it_is_answered(reviewer):
    project = reviewer.project
    coding_agent.allow_reading(Caller.system(project))
    coding_agent.ask(project)
    reading, patch, chain, interpreter = project.requests.order_by("created_at")
    assert (reading.via, chain.risk, interpreter.risk) == ("rule", Risk.HIGH, Risk.HIGH)
    assert "also approves whatever the agent types into it" in words(page_of(reviewer, interpreter))
    say(reviewer, patch)
    say(reviewer, chain, "deny", reason="Keep the data.")
    assert coding_agent.collect_answers(project)
    say(reviewer, interpreter, "deny", reason="No.")
    assert not coding_agent.collect_answers(project)
    assert (fresh(patch.invocation).state, fresh(chain).started_at) == (State.COMPLETED, None)
