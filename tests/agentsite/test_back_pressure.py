import asyncio

from agentsite.back_pressure import PeopleFirst
from runs.protocol import limits
from tests.support.runs import at_once

REPORT, ANSWER = "/api/v1/invocations/1/events", "/api/v1/requests/1/answer"


class Server:
    """Behind the middleware, each request stays at work until the test ends it."""

    def __init__(self):
        self.application, self.at_work, self.tasks, self.replies = PeopleFirst(self.handle, 2), {}, {}, {}

    async def handle(self, scope, receive, send):
        done = self.at_work[scope["name"]] = asyncio.get_running_loop().create_future()
        try:
            await done
        finally:
            del self.at_work[scope["name"]]
        await send({"type": "http.response.start", "status": 200})
        await asyncio.Event().wait()  # A reader that takes nothing.

    async def post(self, path, names):
        for name in names:

            async def send(message, name=name):
                self.replies.setdefault(name, message)

            scope = {"method": "POST", "path": path, "name": name}
            self.tasks[name] = asyncio.create_task(self.application(scope, None, send))
        return await self.settled()

    async def end(self, name):
        self.at_work[name].set_result(None)
        return await self.settled()

    async def settled(self):
        for _ in range(10):
            await asyncio.sleep(0)
        return "".join(self.at_work)


def play(scenario):
    assert at_once(lambda: asyncio.run(scenario(Server()))) == [None]


def test_reports_take_turns_and_an_answer_waits_for_none(monkeypatch):
    monkeypatch.setattr(limits, "REPORT_WAIT_SECONDS", 3600)

    async def scenario(server):
        assert await server.post(REPORT, "abcdefg") == "ab"
        assert await server.post(ANSWER, "X") == "abX"
        assert [await server.end(name) for name in "abX"] == ["bX", "Xc", "cd"]
        server.tasks["e"].cancel()  # It hangs up while it waits.
        server.tasks["c"].cancel()
        assert await server.settled() == "df"
        server.at_work["d"].set_exception(RuntimeError())
        assert await server.settled() == "fg"
        assert isinstance(server.tasks["d"].exception(), RuntimeError)

    play(scenario)


def test_a_full_queue_or_a_long_wait_gets_a_429(monkeypatch):
    monkeypatch.setattr(limits, "WAITING_REPORTS", 1)
    monkeypatch.setattr(limits, "REPORT_WAIT_SECONDS", 3600)

    async def scenario(server):
        await server.post(REPORT, "abcd")
        assert {name: reply["status"] for name, reply in server.replies.items()} == {"d": 429}
        assert (b"retry-after", b"1") in server.replies["d"]["headers"]
        assert await server.end("a") == "bc"
        limits.REPORT_WAIT_SECONDS = 0.01
        await server.post(REPORT, "e")
        await server.tasks["e"]
        assert server.replies["e"]["status"] == 429
        assert await server.end("b") == "c"

    play(scenario)
