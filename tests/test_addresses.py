"""Addresses are declared once, in `urls.py`, and everything else finds them by name."""

import re
from pathlib import Path

from django.urls import URLResolver, get_resolver

from runs.urls import socket_urlpatterns, waiting_urlpatterns

ROOT = Path(__file__).parent.parent


def routes(patterns, prefix=""):
    for each in patterns:
        if isinstance(each, URLResolver):
            yield from routes(each.url_patterns, f"{prefix}{each.pattern}")
        else:
            yield f"{prefix}{each.pattern}".lstrip("^"), each.name


def all_routes():
    return list(routes([*get_resolver().url_patterns, *socket_urlpatterns, *waiting_urlpatterns]))


def literal_paths(text):
    sections = "|".join({found[0] for route, _ in all_routes() if (found := re.match(r"[a-z]+", route))})
    whole = rf"""["'`]/(?:{sections})\b"""
    in_attribute = r"""(?:href|action|src|hx-get|hx-post|connect)[=:] ?["'`](?:/|\.\./)"""
    appended = r"(?:get_absolute_url \}\}|base \}\}|\$\{base\})[a-z]"
    return re.findall(f"{whole}|{in_attribute}|{appended}", text)


def test_every_url_has_a_name():
    # Django's admin adds unnamed redirects of its own.
    assert [route for route, name in all_routes() if not name and not route.startswith("admin/")] == []


def test_no_template_or_script_holds_a_path_of_the_site():
    for bad in ('<a href="/">', "fetch(`/inbox/${id}/`)", '"{{ run.get_absolute_url }}fork/"'):
        assert literal_paths(bad)
    files = [*ROOT.glob("templates/**/*.html"), *ROOT.glob("static/js/*.js")]
    assert len(files) > 100
    assert {file.name: found for file in files if (found := literal_paths(file.read_text()))} == {}
