"""An open tab stops updating as soon as its user is signed out."""

import asyncio

import pytest
from channels.testing import WebsocketCommunicator
from django.conf import settings

from agentsite.asgi import application
from runs.actions.members import remove_member
from runs.consumers import base
from runs.live import bus
from runs.live.database import in_thread
from tests.support.runs import external_run


def sign_out(member, admin):
    member.pages.post("/logout/")


def change_password(member, admin):
    member.user.set_password("another long password")
    member.user.save()


def remove(member, admin):
    remove_member(member.user.memberships.get(), by=admin.caller)


@pytest.mark.parametrize("end_access", [sign_out, change_password, remove])
def test_sockets_close_without_waiting_for_their_next_check(
    end_access, transactional_db, monkeypatch, admin, reviewer, agent
):
    monkeypatch.setattr(base, "CHECK_SECONDS", 3600)
    paths = [f"/ws/runs/{external_run(agent).id}/", "/ws/projects/default/"]
    name = settings.SESSION_COOKIE_NAME
    cookie = f"{name}={reviewer.pages.cookies[name].value}".encode()
    headers = [(b"cookie", cookie), (b"host", b"localhost"), (b"origin", b"http://localhost")]

    async def watch():
        bus.use_loop(asyncio.get_running_loop())
        sockets = [WebsocketCommunicator(application, path, headers) for path in paths]
        for socket in sockets:
            assert (await socket.connect(60))[0]
            await socket.receive_from(60)
        await in_thread(end_access, reviewer, admin)
        for socket in sockets:
            while (message := await socket.receive_output(60))["type"] != "websocket.close":
                pass
            assert message["code"] == base.NO_ACCESS
            await socket.disconnect(timeout=60)

    asyncio.run(asyncio.wait_for(watch(), 120))
