import html
import io
import json
import re
import tomllib
import zipfile

import pytest
from django.test import Client

from runs.agent import Agent
from runs.models import Caller, Token
from runs.views.connect.choices import choices
from sayso_client.hooks.protocols import PROTOCOLS
from tests.support.agents import host
from tests.support.environments import CLIENT
from tests.support.people import Api
from tests.support.processes import ROOT
from tests.support.runs import ask, external_run

PAGE = "/settings/connect/"
PERMISSION = {"hitl_type": "permission", "tool_name": "refund", "arguments": {}}


def secret_in(response):
    (secret,) = set(re.findall(r"sayso_[\w-]{43}", response.text))
    return secret


def text_of(response):
    return html.unescape(re.sub("<[^>]+>", "", response.text))


def test_the_token_is_an_agents_and_its_maker_owns_it(admin):
    form = {"name": "laptop", "kind": "http", "_once": "1"}
    first, reloaded = (admin.pages.post(PAGE, form) for _ in range(2))
    caller = Caller.for_token(secret_in(first))
    assert (caller.role, caller.name, caller.token.owner) == ("agent", "laptop", admin.user)
    assert secret_in(reloaded) == secret_in(first)
    assert Token.objects.filter(name="laptop").count() == 1
    assert 'value="http" checked' in first.text


def test_only_this_tokens_request_turns_the_page_green(admin, agent, outsider):
    api = Api(secret_in(admin.pages.post(PAGE, {"name": "laptop"})))
    token = Token.objects.get(name="laptop")

    def status(member=admin):
        return member.pages.get(f"{PAGE}status/", {"token": token.pk}).text

    ask(external_run(agent))
    Api(secret_in(outsider.pages.post(PAGE, {"name": "laptop"}))).post("/requests", PERMISSION)
    assert "Waiting for the first request" in status()
    run = api.post("/invocations", {"agent": "billing", "external": True}).json()
    assert "has started" in status()
    asked = api.post("/requests", PERMISSION | {"invocation_id": run["id"]}).json()
    assert "Connected" in status()
    assert asked["url"].endswith(re.search('href="([^"]+)">Answer it', status())[1])
    assert "laptop" not in status(outsider)
    Token.objects.filter(pk=token.pk).delete()
    assert "revoked" in status()


def test_a_name_that_is_or_was_in_use_is_refused(admin, agent, monkeypatch):
    host(monkeypatch, Agent(name="support"))
    external_run(agent)
    agent.caller.token.delete()
    admin.pages.post(PAGE, {"name": "owner-agent-1"})
    assert 'value="owner-agent-2"' in admin.pages.get(PAGE).text
    for name, cause in [("owner-agent-1", "has or had"), (agent.name, "has or had"), ("support", "hosted")]:
        response = admin.pages.post(PAGE, {"name": name})
        assert (response.status_code, cause in response.text) == (422, True)
    assert Token.objects.filter(user=None).count() == 1


def test_empty_pages_lead_admins_here_and_others_are_refused(admin, reviewer):
    for path in ("/inbox/", "/runs/", "/settings/tokens/"):
        assert PAGE in admin.pages.get(path, follow=True).text
        assert PAGE not in reviewer.pages.get(path, follow=True).text
    assert reviewer.pages.post(PAGE, {"name": "laptop"}).status_code == 403


@pytest.mark.parametrize(("is_set", "url"), [(True, "https://sayso.example"), (False, "http://localhost:9")])
def test_the_lines_name_the_address_that_agents_can_reach(admin, settings, is_set, url):
    settings.SAYSO_URL, settings.SAYSO_URL_IS_SET = "https://sayso.example", is_set
    text = text_of(admin.pages.post(PAGE, {"name": "laptop"}, headers={"Host": "localhost:9"}))
    assert f"export SAYSO_URL={url}\n" in text
    assert f"pip install 'sayso-client @ {url}/client/sayso-client.zip'\n" in text


def test_every_example_is_offered_and_every_extra_exists():
    steps = [step.code for choice in choices("URL", "CLIENT", "TOKEN", "default") for step in choice.steps]
    examples = {file.name: file.read_text().strip() for file in (CLIENT / "examples").glob("*.py")}
    assert [name for name, text in examples.items() if text not in steps] == []
    extras = tomllib.loads((CLIENT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set() < set(re.findall(r"sayso-client\[(.+?)\] @", "\n".join(steps))) <= set(extras)


def test_the_lines_for_coding_agents_and_mcp_are_filled_in(admin):
    steps = {
        each.key: [step.code for step in each.steps] for each in choices("URL", "CLIENT", "TOKEN", "ops")
    }
    for name in PROTOCOLS:
        assert steps[name][1] == f"sayso-hook install {name}\nsayso-hook check {name}"
    (server,) = json.loads(steps["mcp"][1])["mcpServers"].values()
    assert (server["command"], server["env"]) == ("sayso-mcp", {"SAYSO_URL": "URL", "SAYSO_TOKEN": "TOKEN"})
    assert 'value="ag-ui" checked' in admin.pages.get(PAGE, {"kind": "ag-ui"}).text


def test_anyone_can_download_the_whole_client(db):
    archive = zipfile.ZipFile(io.BytesIO(Client().get("/client/sayso-client.zip").content))
    source = [file for file in (CLIENT / "src").rglob("*") if file.is_file() and file.suffix != ".pyc"]
    for file in [*source, CLIENT / "pyproject.toml"]:
        assert archive.read(f"sayso-client/{file.relative_to(CLIENT)}") == file.read_bytes()


def test_the_image_is_built_from_everything_that_the_wheel_holds():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {f"!{path.split('/')[0]}" for path in [*wheel["packages"], *wheel["force-include"]]}
    assert needed <= set((ROOT / ".dockerignore").read_text().split())
