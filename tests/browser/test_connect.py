"""A new user's first minutes: the lines that the page shows are pasted into a shell as they are."""

import re
import sys

import pytest
from playwright.sync_api import expect

from runs.models import HitlRequest, Token
from tests.support.browser import assert_accessible, wait_until_live
from tests.support.environments import UV, installed, quiet_environment, run_in
from tests.support.inbox import ready
from tests.support.inbox_by_api import Desk
from tests.support.processes import Process, program

pytestmark = pytest.mark.any_mode


@pytest.fixture
def paste(tmp_path):
    shells = []

    def start(script, programs):
        environment = quiet_environment()
        environment |= {"PATH": f"{programs}:{environment['PATH']}", "PYTHONPATH": ""}
        log = tmp_path / f"shell-{len(shells)}.log"
        shells.append(Process(["bash", "-e", "-c", script], log, env=environment, cwd=tmp_path))
        return shells[-1]

    yield start
    for shell in shells:
        shell.stop()


def steps_for(page, label):
    page.get_by_label(label).check()
    page.get_by_role("button", name="Make a token").click()
    expect(page.locator("#arrival")).to_contain_text("Waiting for the first request")
    return page.locator("pre:visible").all_text_contents()


def test_from_a_fresh_server_to_a_first_approval(site, visit, paste, tmp_path):
    site.start()
    page = visit(
        None,
        re.search(r"\S+/setup/\S+", site.web.output)[0],
        permissions=["clipboard-read", "clipboard-write"],
    )
    page.get_by_label("Name").fill("first")
    page.get_by_label("Password").fill("a long enough password")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Connect an agent").click()
    prepare, example, run = steps = steps_for(page, "A Python function")
    wait_until_live(page)
    page.reload()
    assert page.locator("pre:visible").all_text_contents() == steps
    assert Token.objects.get().owner.username == "first"
    wait_until_live(page)
    page.get_by_role("button", name="Copy step 2").click()
    expect(page.locator("#notices")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == f"{example}\n"
    assert_accessible(page)

    made = run_in(tmp_path, *UV, "venv", "--seed", "--python", sys.executable, "venv")
    assert made.returncode == 0, made.stderr
    (tmp_path / "try_sayso.py").write_text(example)
    shell = paste(f"{prepare}\n{run}", tmp_path / "venv/bin")
    shell.wait_until(HitlRequest.objects.exists, 240)
    expect(page.locator("#arrival .good")).to_contain_text("Connected")
    page.get_by_role("link", name="Answer it").click()
    ready(page)
    page.get_by_role("button", name="Approve").click()
    assert shell.popen.wait(60) == 0, shell.output
    assert HitlRequest.objects.get().result == "Refunded 20.00 on A-1."


def test_the_typescript_example_runs_only_what_was_approved(site, visit, paste, admin, tmp_path):
    package, options = "tsx@4", ["--prefix", ".", "--ignore-scripts", "--no-audit", "--no-fund"]
    modules = installed(package, [program("npm"), "install", *options, package]) / "node_modules"
    (tmp_path / "node_modules").symlink_to(modules)
    site.start()
    prepare, example, run = steps_for(visit(admin, "/settings/connect/"), "TypeScript")
    (tmp_path / "try_sayso.mts").write_text(example)
    desk = Desk(admin)
    for decision, fields, printed in [
        ("approve", {"arguments": {"order_id": "A-1042", "amount": 48}}, "Refunded 48 on A-1042."),
        ("deny", {"reason": "Too much."}, "Not approved: Too much."),
        ("respond", {"value": "Offer a voucher."}, "Not approved: Offer a voucher."),
    ]:
        desk.agent = paste(f"{prepare}\n{run}", modules / ".bin")
        asked = desk.answer(decision, **fields)
        assert desk.agent.popen.wait(60) == 0, desk.agent.output
        assert printed in desk.agent.output.splitlines()
        call = desk.reread(asked)["call"]
        assert (call and call["output"]) == (printed if decision == "approve" else None)
