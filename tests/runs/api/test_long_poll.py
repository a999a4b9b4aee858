import asyncio
import json
import resource
import socket
from contextlib import ExitStack

import psutil
import pytest
from channels.testing import HttpCommunicator
from django.conf import settings
from django.db import connection

from agentsite.asgi import application
from runs.actions.members import create_token
from runs.live import bus
from runs.live.database import in_thread
from runs.models import Caller, Token
from tests.support.people import Member
from tests.support.runs import ask, at_once, external_run

POLLS = 1000


def open_poll(site, token, hitl_id):
    poll = socket.create_connection(("127.0.0.1", site.port), timeout=280)
    headers = f"Host: 127.0.0.1\r\nAuthorization: Bearer {token}"
    poll.sendall(f"GET /api/v1/requests/{hitl_id}?wait=300 HTTP/1.0\r\n{headers}\r\n\r\n".encode())
    return poll


def read_reply(poll):
    with poll.makefile("rb") as stream:
        return json.loads(stream.read().partition(b"\r\n\r\n")[2])


def database_connections(server):
    if not settings.SAYSO_SCALED:
        return sum(file.path.endswith("-wal") for file in server.open_files())
    return sum(each.raddr[1:] == (connection.settings_dict["PORT"],) for each in server.net_connections())


@pytest.mark.timeout(900)
def test_a_thousand_polls_hold_no_thread_or_connection(site, agent, reviewer, outsider):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4 * POLLS)), hard))
    run = external_run(agent)
    ids = [ask(run).hitl_id for _ in range(5)]
    tokens = [create_token(agent.name, by=Caller.system(agent.project)) for _ in range(4)]
    api = site.start().api(agent)
    server = psutil.Process(site.web.pid)

    def wait_briefly(member=agent, wait=0.05):
        return site.api(member).get(f"/requests/{ids[0]}", params={"wait": wait}, timeout=280)

    assert wait_briefly().json() == api.get(f"/requests/{ids[0]}").json()
    assert [wait_briefly(outsider).status_code, wait_briefly(wait="nan").status_code] == [404, 422]
    assert wait_briefly(Member("rival", "agent"), wait=30).status_code == 404
    threads, connections = server.num_threads(), database_connections(server)

    with ExitStack() as stack:
        polls = [stack.enter_context(open_poll(site, tokens[n % 3], ids[n % 5])) for n in range(POLLS)]
        revoked = stack.enter_context(open_poll(site, tokens[3], ids[0]))
        for _ in "12":  # These queue behind the thousand, which by then all wait.
            assert wait_briefly().json()["status"] == "pending"
        shared_pool = 4
        assert server.num_threads() <= threads + shared_pool
        assert database_connections(server) <= connections + shared_pool

        Token.objects.filter(digest=Token.digest_of(tokens[3])).delete()
        for hitl_id in ids:
            site.api(reviewer).post(f"/requests/{hitl_id}/answer", json={"decision": "approve"})
        replies = [read_reply(poll) for poll in polls]
        assert [(each["hitl_id"], each["status"]) for each in replies] == [
            (each, "answered") for each in ids
        ] * 200
        assert read_reply(revoked)["error"]["code"] == "unauthenticated"


def test_the_answer_s_own_notice_ends_the_wait(transactional_db, agent, reviewer, monkeypatch):
    monkeypatch.setattr(bus, "HEARTBEAT_SECONDS", 3600)  # So that nothing else can.
    request = ask(external_run(agent))

    async def wait_and_answer():
        bus.use_loop(asyncio.get_running_loop())
        headers = [(b"authorization", f"Bearer {agent.token}".encode()), (b"host", b"localhost")]
        path = f"/requests/{request.hitl_id}"
        poll = HttpCommunicator(application, "GET", f"/api/v1{path}?wait=60", headers=headers)
        await poll.send_input({"type": "http.request", "body": b""})
        assert await poll.receive_nothing(0.5)
        await in_thread(reviewer.api.post, f"{path}/answer", {"decision": "deny"})
        _, body = await poll.receive_output(45), await poll.receive_output(45)
        return json.loads(body["body"])["status"]

    assert at_once(lambda: asyncio.run(wait_and_answer())) == ["answered"]
