"""The product as users get it: installed, and run outside the checkout."""

import io
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import pytest
from django.conf import settings

from tests.support.demo import Demo
from tests.support.processes import ROOT, program, until

pytestmark = pytest.mark.slow

SHIPPED = [
    "agentsite",
    "client",
    "docs",
    "reviews",
    "runs",
    "static",
    "templates",
    "LICENSE",
    "README.md",
    "pyproject.toml",
    "manage.py",
]


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr


def as_wheel(folder):
    run(sys.executable, "-m", "uv", "build", "--wheel", "-o", folder, ROOT)
    return next(folder.glob("*.whl"))


def as_git_url(folder):
    folder.mkdir()
    for name in SHIPPED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    git = [program("git"), "-C", folder, "-c", "user.name=sample", "-c", "user.email=sample@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Sample"]):
        run(*git, *arguments)
    return f"git+{folder.as_uri()}"


# The demo is always embedded, so each mode of the suite tries one way of installing.
@pytest.mark.timeout(900)
def test_the_installed_demo_serves_styled_pages_and_resumes_a_run(tmp_path):
    source = (as_git_url if settings.SAYSO_SCALED else as_wheel)(tmp_path / "source")
    run(sys.executable, "-m", "uv", "venv", "--python", sys.executable, tmp_path / "env")
    run(sys.executable, "-m", "uv", "pip", "install", "--python", tmp_path / "env", source, cwd=tmp_path)

    with Demo([Path(tmp_path, "env", "bin", "sayso")], tmp_path) as demo:
        browser = httpx.Client(base_url=demo.url, follow_redirects=True, timeout=60)
        for asset in re.findall(r'"(/static/[^"]+)"', browser.get(demo.link).text):
            assert browser.get(asset).status_code == 200
        assert ".inbox" in browser.get("/static/css/sayso.css").text

        form = {"name": "test", "csrfmiddlewaretoken": browser.cookies["csrftoken"]}
        assert "try_sayso.py" in browser.post("/settings/connect/", data=form | {"name": "laptop"}).text
        client = zipfile.ZipFile(io.BytesIO(browser.get("/client/sayso-client.zip").content))
        assert {"sayso-client/pyproject.toml", "sayso-client/src/sayso_client/py.typed"} < set(
            client.namelist()
        )
        token = re.search(r"sayso_[\w-]{40,}", browser.post("/settings/tokens/", data=form).text)[0]
        browser.headers["Authorization"] = f"Bearer {token}"
        (request,) = until(
            lambda: [
                each
                for each in browser.get("/api/v1/requests?status=pending").json()["items"]
                if each["tool_name"] == "refund"
            ]
        )
        browser.post(
            f"/api/v1/requests/{request['hitl_id']}/answer", json={"decision": "approve"}
        ).raise_for_status()
        until(
            lambda: (
                browser.get(f"/api/v1/invocations/{request['invocation_id']}").json()["state"] == "completed"
            )
        )
        assert demo.refunds("A-1042") == [480]
