"""Links, anchors and source paths in the docs exist, and so do the pages that the code names."""

import re

import pytest

from tests.support.processes import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "client/README.md"])
SOURCE_FOLDERS = ("agentsite", "benchmarks", "client", "proofs", "reviews", "runs", "static", "templates")
TOP_FOLDERS = "|".join([*SOURCE_FOLDERS, "deploy", "docs", "tests"])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def link_works(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    # With two headings of one name, a link could lead to the wrong one.
    return target.exists() and (not anchor or anchors(target).count(anchor) == 1)


@each_page
def test_relative_links_and_anchors_exist(page):
    links = re.findall(r"\]\((?!https?://)([^)]+)\)", prose(page))
    assert [link for link in links if not link_works(page, link)] == []


@each_page
def test_named_source_paths_exist(page):
    paths = re.findall(rf"(?<![\w/.-])((?:{TOP_FOLDERS})/[\w/.-]*(?:/|\.\w+))(?![\w/])", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


@each_page
def test_a_name_is_in_the_file_that_is_given_for_it(page):
    pairs = re.findall(rf"`(\w+)`\s+in\s+`((?:{TOP_FOLDERS})/[\w/.-]+\.\w+)`", prose(page))
    missing = [
        (name, path) for name, path in pairs if not re.search(rf"\b{name}\b", (ROOT / path).read_text())
    ]
    assert missing == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_pages_that_the_code_names_exist():
    files = [ROOT / "compose.yaml", ROOT / "tests/conftest.py"]
    for folder in SOURCE_FOLDERS:
        files += [file for file in (ROOT / folder).rglob("*") if file.suffix in (".py", ".html", ".js")]
    links = {
        link for file in files for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", file.read_text())
    }
    assert links
    assert [link for link in links if not link_works(ROOT / "README.md", link)] == []
