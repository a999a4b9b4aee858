"""Gemini CLI's chats: a header, messages and updates as JSON Lines, or in older releases one object."""

from collections.abc import Iterator
from typing import Any

from runs.importers.logs.log import Log, Thread, object_in, sub_agent, token_usage
from runs.importers.times import as_time
from runs.protocol.chat import content_text
from runs.protocol.errors import Invalid
from runs.protocol.parts import join_content, read_parts
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import ImportedMessage, Trajectory
from runs.protocol.values import as_name, as_text, first_of, objects_in, others

INJECTED = ("<session_context>", "<hook_context>")
NOTICES = ("info", "warning", "error")
FROM_MODEL = {"model", "tokens", "thoughts", "toolCalls"}
SUB_AGENT = "gemini-cli-sub-agent"


class GeminiLog(Log):
    def __init__(self) -> None:
        super().__init__()
        self._chat: _Chat | None = None

    @staticmethod
    def recognises(line: Json) -> bool:
        return {"sessionId", "projectHash"} <= line.keys()

    def read(self, line: Json) -> None:
        if self.recognises(line) and (self._chat is None or self._chat.id != as_name(line["sessionId"])):
            self._end_chat()
            self._chat = _Chat(self, line)
        if (chat := self._chat) is None:
            raise Invalid("the log does not start with its header, which has `sessionId` and `projectHash`")
        if "$patch" in line:
            # Its `updates` only shorten or respell old messages for later prompts.
            patch = object_in(line, "$patch")
            chat.remove(set(_ids(patch.get("removeIds"))), _ids(patch.get("orderIds")))
        elif "$rewindTo" in line:
            chat.rewind(as_name(line["$rewindTo"]))
        elif "$set" in line or self.recognises(line):
            chat.update(object_in(line, "$set") if "$set" in line else line)
        else:
            chat.take(line)

    def trajectories(self) -> Iterator[Trajectory | Invalid]:
        self._end_chat()
        return super().trajectories()

    def _end_chat(self) -> None:
        if self._chat:
            self._chat.write_held()


class _Chat:
    """One session. A message is written again as its calls are made and answered, and adds what is new."""

    def __init__(self, log: Log, header: Json) -> None:
        self.log, self.id = log, as_name(header["sessionId"])
        self.thread: Thread = log.start(self.id, self.id)
        self.thread.fields.started_at = as_time(header.get("startTime"))
        self.thread.fields.metadata = {"session_id": self.id}
        self.thread.fields.agent = SUB_AGENT if header.get("kind") == "subagent" else ""
        self._restarts = 0
        self._history: dict[str, Json] = {}  # What the model would be given now, by id.
        # A compaction first writes its summary as ordinary messages. Only the next line tells them apart.
        self._held: list[Json] = []
        self._said: dict[str, ImportedMessage] = {}
        self._called: set[str] = set()
        self._answered: set[str] = set()

    def take(self, message: Json) -> None:
        if message.get("type") not in ("user", "gemini"):
            kind = as_name(message.get("type"))
            self.log.refuse_or_skip(kind, has_message=kind not in NOTICES and _has_parts(message))
            return
        read_parts(message.get("content"), "content")  # So that a fault is reported at its own line.
        message = message | {"id": as_name(message.get("id")) or f"unnamed-{len(self._history)}"}
        self._history[message["id"]] = message
        if FROM_MODEL & message.keys() or message["id"] in self._said:
            self.write_held()
            self._write(message)
        else:
            self._held.append(message)

    def write_held(self) -> None:
        held, self._held = self._held, []
        for message in held:
            self._write(message)

    def update(self, fields: Json) -> None:
        self.thread.fields.title = as_name(fields.get("summary")) or self.thread.fields.title
        self.write_held()
        if "messages" in fields:
            messages = [message for message, _ in objects_in(fields["messages"], "messages")]
            order = [as_name(message.get("id")) for message in messages]
            removed = self._history.keys() - set(order)
            for message in messages:
                if as_name(message.get("id")) not in self._history:
                    self.take(message)
            self.remove(removed, order)

    def remove(self, removed: set[str], order: list[str]) -> None:
        lost = [self._history.pop(each) for each in removed if each in self._history]
        self._history |= {each: self._history.pop(each) for each in order if each in self._history}
        if any(each["type"] == "gemini" and (each.get("content") or each.get("toolCalls")) for each in lost):
            self._restart()
        self.write_held()

    def rewind(self, first_removed: str) -> None:
        self.write_held()
        if first_removed in self._history:
            while self._history.popitem()[0] != first_removed:
                pass
            self._restart()

    def _restart(self) -> None:
        self._restarts += 1
        self.thread = self.thread.follow(f"{self.id}/{self._restarts}")
        self._held, self._said, self._called, self._answered = [], {}, set(), set()
        for message in self._history.values():
            self._write(message)
        self.thread.spent.clear()
        for turn in self.thread.turns:
            turn.is_context, turn.delegated = True, []

    def _write(self, message: Json) -> None:
        content = message.get("content")
        parts = content if isinstance(content, list) else [content] if content else []
        calls = [call for part in parts if (call := object_in(part, "functionCall"))]
        results = [result for part in parts if (result := object_in(part, "functionResponse"))]
        for result in results:
            self._write_result(message, as_name(result.get("id")), result)
        said = [part for part in parts if not {"functionCall", "functionResponse"} & object_in(part).keys()]
        self._write_text(message, said)
        calls += [call for call, _ in objects_in(message.get("toolCalls"), "toolCalls")]
        for position, call in enumerate(calls):
            self._write_call(message, as_name(call.get("id")) or f"{message['id']}-{position}", call)
        if usage := token_usage(object_in(message, "tokens"), ["input", "tool"], ["output", "thoughts"]):
            self.thread.spent[message["id"]] = usage
        self.thread.fields.model = as_name(message.get("model")) or self.thread.fields.model

    def _write_text(self, message: Json, parts: list[Any]) -> None:
        thoughts = [
            ": ".join(filter(None, (as_name(each.get("subject")), as_name(each.get("description")))))
            for each, _ in objects_in(message.get("thoughts"), "thoughts")
        ]
        if turn := self._said.get(message["id"]):
            turn.body["content"] = join_content(read_parts(parts, "content")) or turn.body["content"]
        elif parts or thoughts:
            role = "user" if message["type"] == "user" else "assistant"
            said = {"role": role, "content": parts, "reasoning_content": "\n\n".join(thoughts)}
            turn = self._said[message["id"]] = self._add(message, said)
            turn.is_observation = role == "user" and content_text(turn.body["content"]).startswith(INJECTED)

    def _write_call(self, message: Json, call_id: str, call: Json) -> None:
        if call_id not in self._called:
            self._called.add(call_id)
            made = {"id": call_id, "name": call.get("name"), "arguments": call.get("args")}
            self._add(message, {"role": "assistant", "tool_calls": [made]})
        if not (given := call.get("result")):
            return
        parts = given if isinstance(given, list) else [given]
        results = [result for part in parts if (result := object_in(part, "functionResponse"))]
        # After a resume, each call lists the results of its whole turn.
        own = next((each for each in results if each.get("id") == call_id), results[0] if results else None)
        timed = message | others({"timestamp": call.get("timestamp")})
        if turn := self._write_result(timed, call_id, own or {"response": given}):
            turn.is_error |= call.get("status") in ("error", "cancelled")
            if agent_id := as_name(call.get("agentId")):
                name = as_name(object_in(call, "args").get("agent_name")) or as_name(call.get("name"))
                turn.delegated.append(sub_agent(agent_id, name))

    def _write_result(self, message: Json, call_id: str, result: Json) -> ImportedMessage | None:
        if call_id in self._answered:
            return None
        self._answered.update(filter(None, [call_id]))
        output, fields = result.get("response"), object_in(result, "response")
        if len(fields) == 1 and fields.keys() <= {"output", "error"}:
            output = as_text(first_of(fields, "output", "error"))
        answer = {"role": "tool", "tool_call_id": call_id, "content": output, "is_error": "error" in fields}
        return self._add(message, answer)

    def _add(self, message: Json, piece: Json) -> ImportedMessage:
        return self.thread.add_piece(piece, "message", as_time(message.get("timestamp")), message["id"])[0]


def _has_parts(message: Json) -> bool:
    return isinstance(message.get("content"), list) or bool(FROM_MODEL & message.keys())


def _ids(value: Any) -> list[str]:
    return [as_name(each) for each in value] if isinstance(value, list) else []
