"""How much JavaScript a browser has to load, in bytes before compression."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def scripts_of(template):
    return set(re.findall(r"""\{% static ['"](\S+\.js)['"] %\}""", template.read_text()))


def size_of(scripts):
    return sum((ROOT / "static" / name).stat().st_size for name in scripts)


def test_no_page_loads_100_kb_of_scripts_and_no_script_is_unused():
    shared = scripts_of(ROOT / "templates/base.html")
    pages = {template: shared | scripts_of(template) for template in ROOT.glob("templates/**/*.html")}
    assert [template.name for template, scripts in pages.items() if size_of(scripts) >= 100_000] == []
    stored = {file.relative_to(ROOT / "static").as_posix() for file in ROOT.glob("static/**/*.js")}
    assert set().union(*pages.values()) == stored
