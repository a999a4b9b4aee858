import os
import re
import socket
import subprocess
import tomllib

import httpx
import pytest
from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command, get_commands
from django.db import connection

from runs.models import Caller, Token
from runs.protocol.errors import Refused
from tests.support.processes import ROOT
from tests.support.site import SAYSO


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        (
            {"DATABASE_URL": "postgres://127.0.0.1/x", "REDIS_URL": ""},
            "DATABASE_URL is set but REDIS_URL is not",
        ),
        ({"DATABASE_URL": "", "REDIS_URL": "redis://127.0.0.1"}, "REDIS_URL is set but DATABASE_URL is not"),
        ({"SAYSO_LEASE_SECONDS": "soon"}, "SAYSO_LEASE_SECONDS must be a number above 0, not 'soon'"),
        ({"SAYSO_URL": "sayso.example.com"}, "SAYSO_URL must look like"),
        ({"SAYSO_HOME": "/dev/null/home"}, "Set SAYSO_HOME to a writable folder"),
    ],
)
def test_a_wrong_setting_is_named(environment, message):
    done = subprocess.run([*SAYSO, "serve"], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("arguments", [[], ["--help"]])
def test_help_lists_saysos_commands_and_not_djangos(arguments):
    done = subprocess.run([*SAYSO, *arguments], capture_output=True, text=True, check=True)
    ours = {name for name, app in get_commands().items() if app in ("agentsite", "runs", "reviews")}
    assert set(re.findall(r"^  (\w+)", done.stdout, re.MULTILINE)) == ours


def test_the_version_is_saysos_and_not_djangos():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    printed = subprocess.check_output([*SAYSO, "--version"], text=True)
    assert printed in (f"sayso {declared}\n", "sayso from source\n")


def test_another_projects_runs_package_is_named(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "__init__.py").touch()
    (tmp_path / "runs" / "apps.py").touch()
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); from agentsite.cli import main; main()"
    done = subprocess.run([SAYSO[0], "-c", script, "serve"], cwd=ROOT, capture_output=True, text=True)
    assert "is not Sayso's" in done.stderr


def test_the_first_admin_comes_by_a_link_that_works_once(site):
    with socket.create_server(("127.0.0.1", site.port)):
        assert f"Port {site.port} is in use" in site.run("serve", "--port", site.port).stderr
    site.start()
    link = re.search(r"http\S+/setup/\S+", site.web.output)[0]
    with httpx.Client(timeout=60) as browser:
        assert browser.get(f"{site.url}/setup/guess/").status_code == 403
        form = {"username": "first", "csrfmiddlewaretoken": browser.get(link).cookies["csrftoken"]}
        assert "too short" in browser.post(link, data=form | {"password": "short"}).text
        assert browser.post(link, data=form | {"password": "long enough"}).status_code == 302
        assert browser.get(f"{site.url}/settings/members/").status_code == 200
        assert browser.get(link).status_code == 403
    assert User.objects.get().is_superuser

    if not settings.SAYSO_SCALED:
        assert "Another server is using" in site.run("serve", "--port", 0).stderr
        assert "need DATABASE_URL and REDIS_URL" in site.run("worker").stderr


def test_commands_that_start_together_migrate_a_new_database_once(site):
    if settings.SAYSO_SCALED:
        with connection.cursor() as cursor:
            cursor.execute("CREATE SCHEMA fresh")
        site.env["PGOPTIONS"] = "-c search_path=fresh"
    else:
        site.env["SAYSO_HOME"] = str(site.folder / "fresh")
    commands = [site.spawn("token", "--agent", f"bot{number}") for number in range(3)]
    for command in commands:
        assert command.popen.wait(200) == 0, command.output
        assert re.fullmatch(r"sayso_\S+\n", command.output)


def test_adduser_and_token(db, monkeypatch, capsys):
    with pytest.raises(CommandError, match="Set SAYSO_PASSWORD"):
        call_command("adduser", "second", "--role", "reviewer")
    monkeypatch.setenv("SAYSO_PASSWORD", "long enough")
    call_command("adduser", "second", "--role", "reviewer", "--project", "shop")
    assert User.objects.get().check_password("long enough")
    capsys.readouterr()

    call_command("token", "--user", "second", "--project", "shop")
    secret = capsys.readouterr().out.strip()
    assert (Caller.for_token(secret).role, Caller.for_token(secret).project.slug) == ("reviewer", "shop")
    assert secret not in str(Token.objects.values().get())
    with pytest.raises(Refused, match="these exist: default, shop"):
        call_command("token", "--agent", "bot", "--project", "shpo")
