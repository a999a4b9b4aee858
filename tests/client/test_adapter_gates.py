"""No tool slips past an adapter: not through a mistake in `gate`, nor because it is not a function."""

import pytest

from runs.models import HitlRequest
from sayso_client.adapters.shared import ToolGate
from tests.support.adapters import CASES, by_order, finished, python_for_graphs, refund, statuses
from tests.support.environments import python_for_adapter
from tests.support.labels import rows
from tests.support.model import Turn


def printed(desk, label):
    lines = desk.agent.output.splitlines()
    return [line.removeprefix(f"{label}: ") for line in lines if line.startswith(f"{label}: ")]


@pytest.mark.parametrize("gate", ["refund", {print}])
def test_a_gate_takes_only_a_collection_of_names(gate):
    with pytest.raises(TypeError, match="gate takes"):
        ToolGate(gate)


def test_a_tool_asks_if_the_gate_has_an_unknown_name_like_its_own(sayso):
    expected = {"refnud": True, "Refund": True, "issue_refund": True, "wipe": False, "refunds": False}
    with sayso.run("billing") as run:
        run.transcript.tool_names.add("refunds")
        for name, asks in expected.items():
            permission = ToolGate({name}).permission(run, "refund", {})
            run.connection.perform(permission.opening())
            assert (permission.request is not None) == asks, name


@pytest.mark.slow
@pytest.mark.any_mode
@pytest.mark.timeout(600)
def test_typos_gated_functions_forms_and_a_wrong_token(launch, desk, model, admin):
    model.play(Turn(calls=[refund("A-1"), refund("A-2")]), Turn("Done."))
    launch(python_for_graphs(), CASES / "first_attempts.py")
    for has_typo in (True, False, True, False):
        asked = by_order(desk.pending(2))
        assert ("'refnud'" in asked["A-1"]["data"].get("message", "")) == has_typo
        desk.answer("deny", asked["A-2"], reason="Not ours")
        desk.answer("approve", asked["A-1"], arguments=refund("A-1", 48)[1])
    desk.answer("approve")
    desk.answer("deny")
    desk.answer("respond", value={"answer": 7})
    assert "city" in desk.answer("respond", value={"city": "Oslo"})["schema"]["properties"]
    desk.answer("deny", reason="No address")

    finished(desk)
    assert printed(desk, "ran") == ["A-1 48"] * 4
    told = printed(desk, "told")
    assert [(each.count("changed amount from 480"), each.count("Not ours")) for each in told] == [(1, 1)] * 4
    assert printed(desk, "answer")[-4:] == ["True", "False", "7", "Address(city='Oslo')"]
    form, *wrong_token = printed(desk, "raised")
    assert form == "Denied Denied by reviewer. Reason: No address"
    assert ["Refused Sayso refused this (401" in each for each in wrong_token] == [True, True]
    assert HitlRequest.objects.filter(tool_name="refund").exclude(message=None).count() == 8
    assert rows(admin, "kto")


@pytest.mark.slow
@pytest.mark.any_mode
@pytest.mark.timeout(600)
def test_the_agents_sdks_shell_patch_and_custom_tools_are_gated(launch, desk, admin):
    for effect, tool, condition in [
        ("deny", "shell", {"path": "command", "op": "command_prefix", "value": "rm"}),
        ("ask", "apply_patch", {"path": "path", "op": "path_under", "value": "/etc"}),
    ]:
        reply = admin.api.post("/rules", {"effect": effect, "tool": tool, "when": [condition]})
        assert reply.status_code == 201, reply.text
    launch(python_for_adapter("openai-agents", "3.10"), CASES / "openai_agents_tools.py")
    desk.agent.wait_until(lambda: len(printed(desk, "heard")) == 3, 240)  # The rule has denied the `rm`.
    reboot = desk.answer("approve")
    assert desk.answer("deny", reason="Keep the hosts")["arguments"]["path"] == "/etc/hosts"
    assert desk.answer("deny", reason="Keep the file")["arguments"] == {"command": "rm 'a b'"}
    query = desk.answer("approve")
    desk.answer("approve", arguments={"amount": 48})
    desk.answer("deny", reason="Once is enough")
    desk.control(desk.pending()[0], "abort")

    run = finished(desk)
    assert printed(desk, "ran") == ["ls", "reboot", "delete /tmp/notes", "VACUUM", "refund 48"]
    assert printed(desk, "raised") == ["Aborted", "SaysoError"]
    for words in ("Keep the hosts", "Keep the file", "changed amount from 480 to 48", "Once is enough"):
        assert words in "".join(printed(desk, "heard"))
    assert [desk.reread(each)["call"]["output"] for each in (reboot, query)] == ["Did reboot.", "Did VACUUM."]
    assert statuses(run) == [
        *("success", "denied", "denied", "success", "success"),
        *("denied", "denied", "success", "success", "denied"),
    ]
