import json

import pytest

from runs.encryption import unseal
from runs.models import AuditEntry
from runs.models.remote import RemoteAgent
from tests.support.forms import confirmed
from tests.support.remote_agents import ASKS, TOOLS

URL = "http://127.0.0.1:9/agent"  # Registered only: nothing here starts a run of it.
BODY = {"name": "billing", "url": URL, "headers": {"Authorization": "Bearer made-up-secret"}}


def test_headers_are_encrypted_and_never_shown_again(admin):
    created = admin.api.post("/agents", BODY)
    assert (created.status_code, created.json()["header_names"]) == (201, ["Authorization"])
    agent = RemoteAgent.objects.get()
    assert unseal(agent.sealed_headers) == BODY["headers"]
    shown = [
        created.content,
        admin.api.get("/agents").content,
        admin.pages.get("/settings/agents/").content,
        admin.pages.get(f"/settings/agents/{agent.pk}/").content,
        list(RemoteAgent.objects.values()),
        list(AuditEntry.objects.values()),
    ]
    assert all("billing" in str(each) and "made-up-secret" not in str(each) for each in shown)


def test_only_the_projects_admins_manage_agents(admin, reviewer, agent, outsider):
    admin.api.post("/agents", BODY)
    page = f"/settings/agents/{RemoteAgent.objects.get().pk}/"
    for member in (reviewer, agent):
        assert member.api.post("/agents", BODY | {"name": "other"}).status_code == 403
        assert member.api.get("/agents").status_code == 403
        assert member.api.delete("/agents/billing").status_code == 403
    assert reviewer.pages.get(page).status_code == 403
    assert outsider.pages.get(page).status_code == outsider.api.delete("/agents/billing").status_code == 404
    assert outsider.api.post("/invocations", {"agent": "billing"}).status_code == 422
    assert admin.api.post("/agents", BODY).status_code == 409


@pytest.mark.parametrize(
    "bad",
    [
        {"url": "ftp://127.0.0.1/agent"},
        {"url": "127.0.0.1:9"},
        {"url": "http://"},
        {"url": "http://127.0.0.1:99999/"},
        {"url": "http://[::1/"},
        {"url": "http://127.0.0.1/\n"},
        {"url": "http://user:password@127.0.0.1/"},
        {"name": ""},
        {"name": "a/b"},
        {"dialect": "french"},
        {"headers": {"X-Key": "a\r\nX-Other: b"}},
        {"headers": {"not a name": "a"}},
        {"headers": {"Content-Length": "1"}},
        {"timeout": 0},
        {"unknown": 1},
        {"tools": None, "system_prompt": "Be brief."},
        {"tools": [{"name": "refund"}]},
        {"tools": [{"function": {"name": 1}}]},
    ],
)
def test_bad_input_names_its_field(bad, admin):
    response = admin.api.post("/agents", BODY | bad)
    assert response.status_code == 422
    assert response.json()["error"]["message"].startswith(next(iter(bad)))
    assert not RemoteAgent.objects.exists()


def test_stored_headers_stay_with_their_server(admin):
    admin.api.post("/agents", BODY)
    assert admin.api.put("/agents/billing", {"url": f"{URL}/v2"}).json()["header_names"] == ["Authorization"]
    moved = {"url": "http://127.0.0.1:10/agent"}
    assert admin.api.put("/agents/billing", moved).status_code == 422
    assert admin.api.put("/agents/billing", moved | {"headers": {}}).json()["header_names"] == []


def test_an_agent_is_removed_only_once_its_runs_have_ended(admin, play, remote):
    play(ASKS)
    assert admin.api.delete("/agents/remote").status_code == 409
    remote.act("abort")
    assert admin.api.delete("/agents/remote").status_code == 204


def test_the_page_registers_changes_and_removes(admin):
    form = {"name": "billing", "url": URL, "headers": "made-up-secret"}
    refused = admin.pages.post("/settings/agents/", form)
    assert refused.status_code == 422 and b"line 1 must look like" in refused.content
    assert b"made-up-secret" not in refused.content
    admin.pages.post("/settings/agents/", form | {"headers": "X-Key: a:b\r\n"})
    page = f"/settings/agents/{RemoteAgent.objects.get().pk}/"
    admin.pages.post(page, {"url": URL, "dialect": "langgraph", "timeout": "5"})
    agent = RemoteAgent.objects.get()
    assert (agent.dialect, agent.timeout, unseal(agent.sealed_headers)) == ("langgraph", 5, {"X-Key": "a:b"})
    confirmed(admin.pages, page, {"remove": ""})
    assert not RemoteAgent.objects.exists()


def test_the_prompt_and_tools_stay_until_they_are_replaced(admin):
    admin.api.post("/agents", BODY | {"system_prompt": "Be brief.", "tools": TOOLS})
    kept = admin.api.put("/agents/billing", {"url": URL}).json()
    assert (kept["system_prompt"], kept["tools"]) == ("Be brief.", TOOLS)
    assert admin.api.put("/agents/billing", {"url": URL, "tools": None}).json()["tools"] is None

    page = f"/settings/agents/{RemoteAgent.objects.get().pk}/"
    form = {"url": URL, "system_prompt": "One.\r\n<Two>."}
    refused = admin.pages.post(page, form | {"tools": "[{"})
    assert refused.status_code == 422 and b"not valid JSON" in refused.content
    assert b"&lt;Two&gt;." in refused.content
    admin.pages.post(page, form | {"tools": json.dumps(TOOLS)})
    agent = RemoteAgent.objects.get()
    assert (agent.system_prompt, agent.tools) == ("One.\n<Two>.", TOOLS)
    assert b"&quot;refund&quot;" in admin.pages.get(page).content
