import pytest

from tests.support.remote_agents import (
    APPROVAL_SCHEMA,
    DONE,
    REFUNDS,
    STARTED,
    add_rule,
    approval,
    call,
    interrupted,
    sse,
)

AS_A_FORM = APPROVAL_SCHEMA | {"required": ["approved", "reason"]}
ASKS_BY_FORM = sse(STARTED, *call(), interrupted(approval(responseSchema=AS_A_FORM)))
YES = {"approved": True, "reason": "Fine."}


@pytest.mark.parametrize("rule", [{"effect": "deny"}, {"effect": "ask", "approvals": 2}])
def test_a_form_cannot_approve_a_call_past_a_rule(rule, admin, play, remote, server):
    add_rule(admin, **rule)
    play(ASKS_BY_FORM, DONE)
    assert "can only be declined" in admin.pages.get(remote.pending[0].get_absolute_url()).text
    remote.decide("respond", status=422, value=YES)
    remote.decide("deny")
    assert server.posts[1]["resume"] == [{"interruptId": "i-c1", "status": "cancelled"}]


def test_a_form_approves_where_one_reviewer_is_enough(admin, play, remote, server):
    add_rule(admin, effect="ask")
    play(ASKS_BY_FORM, REFUNDS)
    remote.decide("respond", value=YES)
    assert server.posts[1]["resume"][0]["payload"] == YES


def test_a_secret_that_a_reviewer_types_stays_out_of_the_blocks(play, remote, server):
    arguments = {"type": "object", "properties": {"pin": {"type": "string", "writeOnly": True}}}
    schema = {"type": "object", "properties": {"approved": {"type": "boolean"}, "editedArgs": arguments}}
    play(sse(STARTED, *call(arguments='{"pin": ""}'), interrupted(approval(responseSchema=schema))), REFUNDS)
    remote.decide("approve", arguments={"pin": "hush"})
    assert server.posts[1]["resume"][0]["payload"]["editedArgs"] == {"pin": "hush"}
    assert remote.blocks("tool_use")[0]["arguments"] == {"pin": "********"}
