import shutil
import signal
import sys

import httpx
import pytest
from django.conf import settings
from django.core.management import CommandError, call_command

from agentsite import home
from agentsite.server import development
from tests.support.processes import ROOT, Process, is_listening

AGENTS = "from runs.agent import Agent\nagent = Agent(name='{}')\n"


@pytest.mark.parametrize(
    ("host", "changes", "cause"),
    [
        ("0.0.0.0", {}, "--host is 0.0.0.0"),
        ("127.0.0.1", {"SAYSO_SCALED": True}, "DATABASE_URL is set"),
        ("127.0.0.1", {"SAYSO_URL": "https://sayso.example.com"}, "SAYSO_URL is https"),
        ("127.0.0.1", {"SAYSO_ALLOWED_HOSTS": ["sayso.example.com"]}, "SAYSO_ALLOWED_HOSTS is set"),
        ("127.0.0.1", {"SAYSO_CLIENT_IP_HEADER": "X-Forwarded-For"}, "SAYSO_CLIENT_IP_HEADER is set"),
    ],
)
def test_a_deployment_is_refused(settings, host, changes, cause):
    for name, value in changes.items():
        setattr(settings, name, value)
    with pytest.raises(CommandError, match=cause):
        development.refuse_in_deployment(host)


@pytest.mark.parametrize("flags", [["--develop"], ["--develop", "--child"]])
def test_an_installed_sayso_is_refused(monkeypatch, flags):
    monkeypatch.setattr(home, "IS_CHECKOUT", False)
    with pytest.raises(CommandError, match="not a source checkout"):
        call_command("serve", "--port=0", *flags)
    assert not settings.DEBUG


@pytest.mark.any_mode
def test_code_templates_and_static_files_reload(site, admin):
    checkout = site.folder / "checkout"
    for name in ("agentsite", "reviews", "runs", "static", "templates"):
        shutil.copytree(ROOT / name, checkout / name)
    shutil.copy(ROOT / "manage.py", checkout)
    environment = site.agents(AGENTS.format("first")).environment() | {"DATABASE_URL": "", "REDIS_URL": ""}
    command = [sys.executable, checkout / "manage.py", "serve", "--develop", "--port", site.port]
    server = Process(command, site.folder / "develop.log", env=environment, cwd=site.folder)

    def get(path):
        return httpx.get(site.url + path, timeout=60, follow_redirects=True)

    try:
        server.wait_until(site.is_serving)
        missing = get("/no/such/page/")
        assert "URLconf" in missing.text
        assert "Content-Security-Policy" not in missing.headers
        assert "Content-Security-Policy" in get("/login/").headers

        (checkout / "templates" / "base.html").write_text("An edited template")
        (checkout / "static" / "new.css").write_text("a {}")
        assert get("/login/").text.strip() == "An edited template"
        assert get("/static/new.css").text == "a {}"
        assert "Restarting" not in server.output

        urls = checkout / "agentsite" / "urls.py"
        source = urls.read_text()
        urls.write_text("def broken(")
        server.wait_until(lambda: "SyntaxError" in server.output)
        urls.write_text(source + 'urlpatterns.append(path("fails", lambda request: 1 / 0))\n')
        server.wait_until(site.is_serving)
        assert "ZeroDivisionError" in get("/fails").text

        site.agents(AGENTS.format("second"))
        server.wait_until(lambda: "Agents: second" in server.output)
    finally:
        status = server.stop(signal.SIGTERM)
    assert status == 0
    assert not is_listening(site.port)
