"""Codex's rollouts: Responses API items, among the events that its interface shows."""

import re
from datetime import datetime

from runs.importers.logs.log import Log, Thread, object_in, sub_agent, token_usage
from runs.importers.responses import messages_of_item
from runs.importers.times import as_time
from runs.protocol.chat import content_text
from runs.protocol.errors import Invalid
from runs.protocol.parts import is_response_item
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import ImportedMessage
from runs.protocol.values import as_name, decoded, first_of, is_true, objects_in, others

# What Codex itself writes in the user's role.
_INJECTED = re.compile(
    r"\s*(# AGENTS\.md instructions|<(environment_context|user_instructions|subagent_notification"
    r"|turn_aborted|user_shell_command|skill|recommended_plugins|goal_context)\b)"
)
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d+)$", re.MULTILINE)
_SAYS_SOMETHING = ("content", "text", "message", "arguments", "input", "output")


class CodexLog(Log):
    def __init__(self) -> None:
        super().__init__()
        self._thread: Thread | None = None
        self._begin({})

    @staticmethod
    def recognises(line: Json) -> bool:
        is_wrapped = line.get("type") in ("session_meta", "response_item", "event_msg", "turn_context")
        return (is_wrapped and isinstance(line.get("payload"), dict)) or _is_bare_header(line)

    def _begin(self, header: Json) -> None:
        self._header, self._thread = header, None
        self._replies = self._restarts = 0
        self._last_reply = ""
        self._spawns: set[str] = set()
        self._last_total: Json = {}
        self._has_usage_records = False

    @property
    def thread(self) -> Thread:
        if self._thread is None:
            header, own = self._header, as_name(self._header.get("id"))
            spawn = object_in(header, "source", "subagent", "thread_spawn")
            session = as_name(header.get("session_id") or spawn.get("parent_thread_id")) or own
            self._thread = thread = self.start(own or "unnamed", session)
            details = {"session_id": session, "cwd": header.get("cwd"), "version": header.get("cli_version")}
            thread.fields.metadata = others(details | {"git_branch": object_in(header, "git").get("branch")})
            thread.fields.started_at = as_time(header.get("timestamp"))
            thread.add_system(object_in(header, "base_instructions").get("text"), "base_instructions")
        return self._thread

    def read(self, line: Json) -> None:
        kind, payload = as_name(line.get("type")), object_in(line, "payload")
        event = as_name(payload.get("type")) if kind == "event_msg" else ""
        at = as_time(line.get("timestamp"))
        # A sub-agent's file may start with a copy of its parent's lines.
        ordinal, own_from = line.get("ordinal"), self._header.get("subagent_history_start_ordinal")
        is_copied = isinstance(ordinal, int) and isinstance(own_from, int) and 0 < ordinal < own_from
        if kind == "response_item":
            # The request for a summary is not in the log, so its reply is no step.
            is_summary = is_true(object_in(line, "metadata").get("compaction_output"))
            self._add_item(payload, "payload", at, is_context=is_copied or is_summary)
        elif is_copied:
            self.skip("copied")
        elif kind == "session_meta" or _is_bare_header(line):
            if (payload or line).get("id") != self._header.get("id"):
                self._begin(payload or line)
        elif not payload and is_response_item(line):  # The first releases wrote items with no wrapper.
            self._add_item(line, "item", at)
        elif kind == "turn_context":
            self.thread.fields.model = as_name(payload.get("model")) or self.thread.fields.model
        elif kind == "compacted":
            self._compact(payload)
        elif kind == "token_usage_record":
            self._has_usage_records = True
            self._add_usage(object_in(payload, "usage"))
        elif event == "token_count":
            # The same count is written again whenever the rate limits change.
            total = object_in(payload, "info", "total_token_usage")
            if total and total != self._last_total and not self._has_usage_records:
                self._last_total = total
                self._add_usage(object_in(payload, "info", "last_token_usage"))
        elif event == "thread_rolled_back":
            self._roll_back(payload.get("num_turns"))
        else:
            self.refuse_or_skip(kind, has_message=not event and is_response_item(payload))

    def _add_item(self, item: Json, where: str, at: datetime | None, *, is_context: bool = False) -> None:
        messages = messages_of_item(item, where)
        if messages is None:
            if any(item.get(key) for key in _SAYS_SOMETHING):
                raise Invalid(f"an item of the type '{as_name(item.get('type'))[:40]}' is not understood")
            self.skip(as_name(item.get("type")))
        for message in messages or ():
            for turn in self.thread.add_piece(message, where, at, str(self._replies)):
                turn.is_context = is_context
                self._interpret(turn)
                if turn.reply_id:
                    self._last_reply = turn.reply_id
                else:
                    self._replies += 1

    def _interpret(self, turn: ImportedMessage) -> None:
        body, text = turn.body, content_text(turn.body["content"])
        turn.is_observation = body["role"] == "user" and bool(_INJECTED.match(text))
        calls = body.get("tool_calls", ())
        self._spawns.update(call["id"] for call in calls if call["function"]["name"] == "spawn_agent")
        if body["role"] != "tool":
            return
        output = object_in(decoded(text)) if text.startswith("{") else {}
        in_header = _EXIT_CODE.search(text[:300].partition("Output:")[0])
        turn.is_error |= bool(
            int(in_header[1]) if in_header else object_in(output, "metadata").get("exit_code")
        )
        if body["tool_call_id"] in self._spawns and (agent_id := as_name(output.get("agent_id"))):
            turn.delegated.append(sub_agent(agent_id, "codex-sub-agent"))

    def _add_usage(self, counts: Json) -> None:
        """A count follows each reply, so it also separates one reply from the next."""
        reply = self._last_reply or f"unseen-{self._replies}"
        self.thread.spent[reply] = token_usage(counts, ["input_tokens"], ["output_tokens"])
        self._replies, self._last_reply = self._replies + 1, ""

    def _restart(self, kept: list[ImportedMessage]) -> None:
        self._restarts += 1
        self._thread = self.thread.follow(f"{as_name(self._header.get('id'))}/{self._restarts}", kept)

    def _compact(self, payload: Json) -> None:
        self._restart([turn for turn in self.thread.turns[:1] if turn.body["role"] == "system"])
        history = first_of(payload, "replacement_history") or {
            "role": "user",
            "content": payload.get("message"),
        }
        for item, where in objects_in(history, "payload.replacement_history"):
            self._add_item(item, where, None, is_context=True)

    def _roll_back(self, count: object) -> None:
        turns = self.thread.turns
        prompts = [
            at for at, turn in enumerate(turns) if turn.body["role"] == "user" and not turn.is_observation
        ]
        if isinstance(count, int) and count > 0 and prompts:
            self._restart(turns[: prompts[-count:][0]])


def _is_bare_header(line: Json) -> bool:
    return {"id", "timestamp", "instructions"} <= line.keys() <= {"id", "timestamp", "instructions", "git"}
