import os
from pathlib import Path

import pytest
from django.conf import settings as django_settings
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings
from playwright.sync_api import sync_playwright

import agentsite.celery  # noqa: F401 - actions send their tasks through the current app
from tests.support import processes
from tests.support.browser import Visitors, launch
from tests.support.model import ScriptedModel
from tests.support.people import Member
from tests.support.processes import ROOT, Redis
from tests.support.site import Site

# Every property test tries the same examples on each run, and none depends on the machine's speed.
hypothesis_settings.register_profile(
    "sayso", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
hypothesis_settings.load_profile("sayso")


def pytest_addoption(parser):
    parser.addoption(
        "--tier",
        choices=("quick", "slow", "all"),
        help="Which tests to run. Default: quick, or all if you name files. See docs/testing.md.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    has_named_files = config.args_source == pytest.Config.ArgsSource.ARGS
    tier = config.getoption("tier") or ("all" if has_named_files else "quick")
    mode = "scaled" if django_settings.SAYSO_SCALED else "embedded"
    chosen, left_out = [], []
    for item in items:
        if {"site", "browser"} & set(item.fixturenames):
            item.add_marker("slow")
        is_slow = item.get_closest_marker("slow") is not None
        is_wanted = tier in ("all", "slow" if is_slow else "quick")
        is_repeat = django_settings.SAYSO_SCALED and not has_named_files and not _depends_on_mode(item)
        is_wanted &= all(marker.args == (mode,) for marker in item.iter_markers("only_mode"))
        (chosen if is_wanted and not is_repeat else left_out).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = chosen


def _depends_on_mode(item):
    if item.get_closest_marker("any_mode"):
        return False
    has_database = {"db", "transactional_db"} & set(item.fixturenames) or item.get_closest_marker("django_db")
    return bool(has_database or item.get_closest_marker("slow"))


@pytest.fixture(autouse=True)
def _quick_tests_need_only_python(request, monkeypatch):
    monkeypatch.setattr(processes, "is_quick_test", not request.node.get_closest_marker("slow"))


@pytest.fixture
def admin(db):
    return Member("owner", "admin")


@pytest.fixture
def reviewer(db):
    return Member("reviewer", "reviewer")


@pytest.fixture
def teammate(db):
    return Member("teammate", "reviewer")


@pytest.fixture
def annotator(db):
    return Member("annotator", "annotator")


@pytest.fixture
def outsider(db):
    return Member("outsider", "admin", project="elsewhere")


@pytest.fixture
def agent(db):
    return Member("bot", "agent")


@pytest.fixture(scope="session")
def corpus():
    folder = Path(os.environ.get("SAYSO_CORPUS", ROOT.parent / "shared" / "corpus"))
    if not folder.is_dir():
        pytest.skip("there is no corpus; SAYSO_CORPUS names its folder")
    return folder


@pytest.fixture(scope="session", autouse=True)
def redis(tmp_path_factory):
    """In scaled mode, the suite's own Redis. A test that kills it starts it again."""
    server = django_settings.SAYSO_SCALED and Redis(
        django_settings.REDIS_URL, tmp_path_factory.mktemp("redis")
    )
    yield server or None
    if server:
        server.kill()


@pytest.fixture
def model(monkeypatch, settings):
    """The model of hosted agents, here and in a `site` that starts later."""
    scripted = ScriptedModel()
    settings.SAYSO_MODEL = "scripted"
    for name, value in {
        "SAYSO_MODEL": "scripted",
        "OPENAI_BASE_URL": scripted.url,
        "OPENAI_API_KEY": "-",
    }.items():
        monkeypatch.setenv(name, value)
    yield scripted
    scripted.close()


@pytest.fixture
def site(transactional_db, tmp_path_factory):
    product = Site(tmp_path_factory.mktemp("site"))
    yield product
    product.stop()
    for process in product.processes:
        print(f"--- {process.log.name}\n{process.output}")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def visit(browser, site):
    """`visit(member, path)` gives a page of the started `site`. A script error on it fails the test."""
    visitors = Visitors(browser, site)
    yield visitors
    visitors.close()
    assert not visitors.errors
