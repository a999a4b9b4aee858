"""A small AG-UI client for the hosted endpoint. It holds every stream to the protocol's rules."""

import json
import uuid
import warnings

from ag_ui.core import Event
from pydantic import TypeAdapter

from tests.support.runs import work

EVENT = TypeAdapter(Event)
OPENS = {
    "TEXT_MESSAGE": "messageId",
    "REASONING_MESSAGE": "messageId",
    "REASONING": "messageId",
    "TOOL_CALL": "toolCallId",
}


def checked(lines):
    events = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]
    assert events[0]["type"] == "RUN_STARTED" and events[-1]["type"] in ("RUN_FINISHED", "RUN_ERROR")
    opened = set()
    for event in events:
        # A null or a field that the SDK does not know would not survive the round trip.
        parsed = EVENT.validate_python(event)
        assert parsed.model_dump(by_alias=True, mode="json") == event and not parsed.model_extra
        family, _, part = event["type"].rpartition("_")
        if family in OPENS and part != "RESULT":
            key = (family, event[OPENS[family]])
            assert (key in opened) == (part != "START"), event
            opened = opened - {key} if part == "END" else opened | {key}
    assert not opened
    return events


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


class Thread:
    def __init__(self, member, agent="support"):
        self.member, self.agent, self.id = member, agent, "a thread"
        self.messages, self.interrupts = [], []

    def body(self, **fields):
        return {"threadId": self.id, "runId": str(uuid.uuid4()), "messages": self.messages} | fields

    def post(self, member=None, **fields):
        return (member or self.member).api.post(f"/agui/{self.agent}", self.body(**fields))

    def run(self, member=None, **fields):
        response = self.post(member, **fields)
        assert response.status_code == 200, response.content
        work()
        with warnings.catch_warnings(action="ignore"):  # Django's test client reads the stream in one go.
            return self.take(b"".join(response).decode().split("\n"))

    def take(self, lines):
        events = checked(lines)
        for snapshot in of_type(events, "MESSAGES_SNAPSHOT"):
            self.messages = snapshot["messages"]
        self.interrupts = events[-1].get("outcome", {}).get("interrupts", [])
        return events

    def add(self, content, role="user", **fields):
        self.messages = [
            *self.messages,
            {"id": str(uuid.uuid4()), "role": role, "content": content, **fields},
        ]
        return self

    def say(self, content="Refund A1.", **fields):
        return self.add(content).run(**fields)

    def answers(self, *payloads):
        """A resume for the open interrupts, in order. None cancels."""
        return [
            {"interruptId": interrupt["id"]}
            | ({"status": "cancelled"} if payload is None else {"status": "resolved", "payload": payload})
            for interrupt, payload in zip(self.interrupts, payloads, strict=False)
        ]

    def resume(self, *payloads, member=None):
        return self.run(member, resume=self.answers(*payloads))
