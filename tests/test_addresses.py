"""Addresses are declared once, in `urls.py`, and everything else finds them by name."""

from django.urls import URLResolver, get_resolver

from runs.urls import socket_urlpatterns, waiting_urlpatterns


def routes(patterns, prefix=""):
    for each in patterns:
        if isinstance(each, URLResolver):
            yield from routes(each.url_patterns, f"{prefix}{each.pattern}")
        else:
            yield f"{prefix}{each.pattern}".lstrip("^"), each.name


def all_routes():
    return list(routes([*get_resolver().url_patterns, *socket_urlpatterns, *waiting_urlpatterns]))


def test_every_url_has_a_name():
    # Django's admin adds unnamed redirects of its own.
    assert [route for route, name in all_routes() if not name and not route.startswith("admin/")] == []
