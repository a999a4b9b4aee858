import secrets
import socket

import httpx
import pytest
from django.conf import settings
from websockets.client import ClientProtocol
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect
from websockets.uri import parse_uri

from runs.protocol import limits
from tests.support.processes import until
from tests.support.runs import external_run

IMPATIENT = """
from daphne import server
from agentsite.server import limits
from runs.agent import Agent

limits.STALLED_SECONDS = 1
limits.SLOWEST_BYTES_PER_SECOND = 10**9
idle = Agent(name="idle")
"""


def cookie_of(member):
    return {"Cookie": f"sessionid={member.pages.cookies[settings.SESSION_COOKIE_NAME].value}"}


def open_socket(site, member, project="default", origin=None):
    cookie = member and cookie_of(member)
    url = f"ws://127.0.0.1:{site.port}/ws/projects/{project}/"
    return connect(url, origin=origin or site.url, additional_headers=cookie, open_timeout=60)


def refusal_of(*arguments, **options):
    with pytest.raises(InvalidStatus) as refused, open_socket(*arguments, **options):
        pass
    return refused.value.response.status_code


def test_limits_refuse_before_the_body_is_read(site, admin, agent, outsider):
    site.env |= {"SAYSO_TOKEN_RATE": "0.001", "SAYSO_SOCKETS": "1"}
    site.start()

    with socket.create_connection(("127.0.0.1", site.port), 60) as raw:
        raw.sendall(
            b"POST /api/v1/requests HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n"
        )
        assert raw.recv(1000).startswith(b"HTTP/1.1 413")
    endless = (b"x" * 2**20 for _ in range(limits.BODY_BYTES // 2**20 + 2))
    chunked = httpx.post(f"{site.url}/login/", content=endless, timeout=60)
    assert (chunked.status_code, chunked.json()["error"]["message"]) == (413, "body: is larger than 32 MiB")

    first, second = (site.api(agent).get("/invocations") for _ in range(2))
    assert (first.status_code, second.status_code, second.headers["Retry-After"]) == (200, 429, "1")
    assert site.api(admin).get("/invocations").status_code == 200

    with open_socket(site, admin) as first_socket:
        assert "waiting" in first_socket.recv(60)
        assert refusal_of(site, admin) == 429
    until(lambda: refusal_of(site, None) == 403)


def test_only_a_member_gets_the_limit_of_uploads(site, annotator):
    site.start()
    url, pieces = f"{site.url}/runs/import/", [b"x" * 2**20] * (limits.BODY_BYTES // 2**20 + 2)
    for cookie, status in ({"Cookie": "sessionid=guessed"}, 413), (cookie_of(annotator), 403):
        for body in (b"".join(pieces), iter(pieces)):
            # The member's body is read whole, and then lacks a CSRF token.
            assert httpx.post(url, content=body, headers=cookie, timeout=60).status_code == status


def test_a_socket_needs_a_member_on_our_own_page(site, admin, outsider):
    site.start()
    assert refusal_of(site, None) == 403
    assert refusal_of(site, outsider) == 403
    assert refusal_of(site, admin, origin="https://elsewhere.example") == 403
    assert refusal_of(site, admin, origin="http://127.0.0.1:1") == 403
    with open_socket(site, outsider, project="elsewhere") as own:
        assert "waiting" in own.recv(60)


def test_a_stalled_reader_is_dropped_and_catches_up(site, admin):
    site.env["SAYSO_SOCKETS"] = "1"
    site.agents(IMPATIENT).start()
    api, run = site.api(admin), external_run(admin)
    url, cookie = f"ws://127.0.0.1:{site.port}/ws/runs/{run.id}/", cookie_of(admin)
    stalled = socket.socket()
    stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    stalled.connect(("127.0.0.1", site.port))
    protocol = ClientProtocol(parse_uri(url), origin=site.url)
    handshake = protocol.connect()
    handshake.headers.update(cookie)
    stalled.sendall(handshake.serialize())
    assert stalled.recv(12) == b"HTTP/1.1 101"

    def say(text):
        event = {"block_id": "talk", "kind": "text", "op": "apply", "data": {"content": text}}
        api.post(f"/invocations/{run.id}/events", json={"events": [event]}).raise_for_status()

    def has_freed_the_only_socket():
        say(secrets.token_hex(45_000))
        return refusal_of(site, None) == 403

    assert refusal_of(site, None) == 429
    with stalled:
        until(has_freed_the_only_socket, 200)
    say("The last word.")
    until(lambda: refusal_of(site, None) == 403)
    with connect(url, origin=site.url, additional_headers=cookie, open_timeout=60) as again:
        assert "The last word." in again.recv(60)


def test_a_response_larger_than_the_send_buffer_arrives_whole(site, admin):
    api, text = site.start().api(admin), secrets.token_hex(1_000_000)
    body = {"hitl_type": "permission", "tool_name": "upload", "arguments": {"text": text}}
    hitl_id = api.post("/requests", json=body).raise_for_status().json()["hitl_id"]
    for _ in range(2):  # On the same connection.
        assert text in api.get(f"/requests/{hitl_id}").text
