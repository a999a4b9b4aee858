"""Guarantee 8. The routes and pages are listed from the site itself, so a new one is covered."""

import re

import pytest
from django.test import Client
from django.urls import URLResolver, get_resolver

from runs.actions.control import pause
from tests.support.people import Api
from tests.support.runs import ask, external_run, fresh

PRIVATE = "private-to-default"
OPEN_PAGES = (
    "/login/",
    "/logout/",
    "/setup/",
    "/demo/",
    "/healthz",
    "/metrics",
    "/admin/",
    "/api/",
    "/client/",
)
OPEN_PAGES += ("/v1/traces",)  # It takes a token, as `test_otlp_route.py` checks.


@pytest.fixture
def asked(agent):
    run = external_run(agent, agent=PRIVATE, input=PRIVATE)
    return ask(run, tool_name=PRIVATE, arguments={"note": PRIVATE})


def page_routes(patterns=None, prefix="/"):
    for pattern in patterns or get_resolver().url_patterns:
        if isinstance(pattern, URLResolver):
            yield from page_routes(pattern.url_patterns, prefix + str(pattern.pattern))
        elif not (prefix + str(pattern.pattern)).startswith(OPEN_PAGES):
            yield prefix + str(pattern.pattern)


def api_routes(admin):
    paths = admin.api.get("/openapi.json").json()["paths"]
    return [
        (method.upper(), path.removeprefix("/api/v1"))
        for path in paths
        for method in paths[path]
        if "/callbacks" not in path
    ]


def filled(route, row_id):
    first_choices = re.sub(r"\(\?P<\w+>(\w+)[^)]*\)", r"\1", route).translate(str.maketrans("", "", "^$\\"))
    with_row = re.sub(r"<uuid:\w+>|\{(invocation_|hitl_)?id\}", str(row_id), first_choices)
    return re.sub(r"<[^>]+>|\{[^}]+\}", "1", with_row)


def test_an_agent_token_can_neither_answer_nor_make_a_rule_nor_undo_a_pause(agent, admin, asked):
    pause(asked.invocation, by=admin.caller)
    attempts = {
        f"/requests/{asked.hitl_id}/answer": {"decision": "approve"},
        "/rules": {"tool": "*", "effect": "allow"},
        f"/invocations/{asked.invocation_id}/resume": None,
        "/annotations": {"invocation_id": str(asked.invocation_id), "rating": 1},
        "/agents": {"name": "mine", "url": "http://127.0.0.1:1/"},
    }
    assert {path: agent.api.post(path, body).status_code for path, body in attempts.items()} == dict.fromkeys(
        attempts, 403
    )
    assert agent.api.post(f"/requests/{asked.hitl_id}/start").status_code == 409
    assert agent.api.client.get(asked.get_absolute_url()).status_code == 302
    assert fresh(asked).is_pending


def test_every_page_needs_a_sign_in(asked):
    for route in page_routes():
        replies = [send(filled(route, asked.id)) for send in (Client().get, Client().post)]
        assert all(
            each.status_code == 405 or each.get("Location", "").startswith("/login/") for each in replies
        ), route


def test_every_route_needs_a_token(admin, asked):
    for method, route in api_routes(admin):
        assert Api("wrong").send(method, filled(route, asked.id), {}).status_code == 401, route


def test_no_page_shows_or_changes_another_projects_rows(admin, outsider, asked):
    assert PRIVATE.encode() in admin.pages.get(asked.get_absolute_url()).content
    for route in page_routes():
        for row_id in (asked.id, asked.invocation_id, asked.invocation.session_id):
            url = filled(route, row_id)
            for reply in (
                outsider.pages.get(url),
                outsider.pages.post(url, {"do": "approve", "revision": 0}),
            ):
                assert reply.streaming or PRIVATE.encode() not in reply.content, route
                assert reply.status_code in (404, 405) or "<uuid:" not in route, route
                assert reply.status_code < 500, route
    assert (fresh(asked).status, fresh(asked.invocation).state) == ("pending", "suspended")


def test_no_route_shows_or_changes_another_projects_rows(admin, outsider, asked):
    for method, route in api_routes(admin):
        for row_id in (asked.hitl_id, asked.invocation_id):
            body = {"decision": "approve"} if route.endswith("/answer") else {}
            reply = outsider.api.send(method, filled(route, row_id), body)
            assert reply.streaming or PRIVATE.encode() not in reply.content, route
            assert reply.status_code in (404, 422) or "id}" not in route, route
    assert (fresh(asked).status, fresh(asked.invocation).state) == ("pending", "suspended")
