"""Setting screening up, and screened rules in the editor, in files and in exports."""

import json

import pytest

from reviews.actions.rule_sets import export_rules
from reviews.datasets.trajectory_import import restore_run
from reviews.forms.rules import as_typed
from runs.external.reports import report_messages
from runs.models import AuditEntry, Rule
from tests.support.model import ScriptedModel
from tests.support.runs import ask, external_run
from tests.support.screening import POLICY, ask_refund, screened, turn_on, verdict
from tests.support.teams import refund


def test_only_admins_change_it_and_each_change_is_audited(admin, reviewer, agent, outsider):
    assert admin.api.get("/screening").status_code == 404
    shown = turn_on(admin, policy=f"{POLICY}\r\n")
    assert (shown["policy"], shown["base_url"], shown["has_api_key"]) == (POLICY, None, False)
    assert turn_on(admin) == shown == reviewer.api.get("/screening").json()
    for member in (reviewer, agent):
        assert member.api.put("/screening", {"model": "m", "policy": "p"}).status_code == 403
        assert member.api.delete("/screening").status_code == 403
        assert member.api.post("/screening/backtest").status_code == 403
    assert [each.api.get("/screening").status_code for each in (agent, outsider)] == [403, 404]
    assert admin.api.post("/screening/backtest").json()["error"]["code"] == "no_decisions"
    turn_on(admin, model="another")
    assert [admin.api.delete("/screening").status_code for _ in range(2)] == [204, 404]
    entries = AuditEntry.objects.filter(action__startswith="screening.").order_by("pk")
    assert [each.action.removeprefix("screening.") for each in entries] == [
        "turned_on",
        "changed",
        "turned_off",
    ]


@pytest.mark.parametrize(
    "wrong", [{"policy": " \n"}, {"policy": "x" * 10_001}, {"model": " "}, {"base_url": "localhost:11434"}]
)
def test_what_cannot_work_is_refused_at_its_field(admin, wrong):
    [field] = wrong
    body = {"model": "judge", "policy": POLICY} | wrong
    assert admin.api.put("/screening", body).json()["error"]["message"].startswith(field)
    page = admin.pages.post("/settings/screening/", body | {"api_key": "typed-key"})
    assert 'value="typed-key"' in page.text  # Or the corrected form would be saved without it.
    assert page.status_code == 422 and [*page.context["form"].errors] == [field]


def test_a_key_goes_only_to_the_server_that_it_was_given_for(admin, agent, model, monkeypatch):
    class Noting:
        def send(self, handler, request):
            keys.append(handler.headers["Authorization"])
            verdict("safe").send(handler, request)

    monkeypatch.setenv("OPENAI_API_KEY", "key-of-the-site")
    keys, other = [], ScriptedModel()
    for each in (model, other):
        each.play(Noting())
    try:
        typed, moved = {"base_url": other.url}, {"base_url": f"{other.url}/2"}
        for fields in ({}, typed, typed | {"api_key": "typed-key"}, typed, moved):
            assert "typed-key" not in json.dumps(turn_on(admin, **fields))
            assert "typed-key" not in admin.pages.get("/settings/screening/").text
            screened(ask_refund(agent))
    finally:
        other.close()
    known = [
        next((key for key in ("key-of-the-site", "typed-key") if key in str(sent)), None) for sent in keys
    ]
    assert known == ["key-of-the-site", None, "typed-key", "typed-key", None]
    assert not AuditEntry.objects.filter(detail__contains="typed-key")


def test_a_screened_rule_has_spot_checks_unless_it_says_otherwise(admin):
    rule = {"effect": "allow", "tool": "refund", "screened": True}
    assert (
        admin.api.post("/rules", rule | {"effect": "ask"}).json()["error"]["message"].startswith("screened")
    )
    admin.api.post("/rules", rule | {"name": "a"})
    admin.api.post("/rules", rule | {"name": "b", "spot_check": 0})
    admin.pages.post("/rules/new/", rule | {"name": "c", "save": ""})
    admin.api.post("/rules", {"name": "d", "effect": "allow", "tool": "refund"})
    for each in Rule.objects.all():
        admin.pages.post(each.get_absolute_url(), as_typed(each).dict() | {"save": ""})
    exported = export_rules(admin.caller)
    stated = [(each.get("screened"), each.get("spot_check")) for each in exported]
    assert stated == [(True, 0.1), (True, 0), (True, 0.1), (None, None)]
    del exported[0]["spot_check"]
    assert admin.api.put("/rules", {"rules": exported}).json()["changes"] == []


def test_a_screened_approval_is_no_training_row_unless_asked_for(rule, admin, agent, outsider):
    run = external_run(agent)
    function = {"name": "refund", "arguments": json.dumps(refund(40))}
    turn = {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": function}]}
    report_messages(run, [{"role": "user", "content": "Refund it."}, turn], by=agent.caller)
    asked = screened(ask(run, arguments=refund(40), tool_call_id="c1", message=run.messages.get(index=1)))

    def rows(member, format, include=""):
        reply = member.api.get(f"/exports/{format}", {"include": include} if include else {})
        return [json.loads(line) for line in b"".join(reply.streaming_content).splitlines()]

    [record] = rows(admin, "trajectories")
    assert record["requests"][0]["screening"] == asked.screening
    restore_run(record, {}, outsider.caller)
    for member in (admin, outsider):
        assert [len(rows(member, "sft", include)) for include in ("", "rules", "screening")] == [0, 0, 1]
