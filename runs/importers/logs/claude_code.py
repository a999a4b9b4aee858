"""Claude Code's session logs. Each line names its parent, so a file holds a tree."""

from collections import defaultdict

from runs.importers.logs.log import Log, Thread, is_prompt, object_in, sub_agent, token_usage
from runs.importers.times import as_time
from runs.protocol.chat import arguments_of, content_text
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import ImportedMessage
from runs.protocol.values import as_name, is_true, others

TITLE_KEYS = {"summary": "summary", "ai-title": "aiTitle", "custom-title": "customTitle"}
FIRST_LINES = ("queue-operation", "permission-mode", "last-prompt", "ai-title", "custom-title")
INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
PROGRAM_OUTPUT = ("<local-command-", "<bash-stdout>", "<task-notification>", "[Request interrupted by user")
SUB_AGENT = "claude-code-sub-agent"

Place = tuple[Thread, int]  # A thread, and how many of its messages lead up to a line.


class ClaudeCodeLog(Log):
    def __init__(self) -> None:
        super().__init__()
        self._places: dict[str, Place] = {}
        self._current: dict[tuple[str, str], Thread] = {}  # By session and sub-agent.
        self._linked: set[Thread] = set()
        self._last_prompt: dict[Thread, int] = {}
        self._delegations: dict[str, Json] = {}  # The arguments of calls that have a prompt, by id.
        self._sidechains: dict[str, list[Thread]] = defaultdict(list)  # Those with no id, by their prompt.
        self._summaries: dict[str, str] = {}

    @staticmethod
    def recognises(line: Json) -> bool:
        kind = line.get("type")
        if kind in ("user", "assistant"):
            return isinstance(line.get("message"), dict) and "uuid" in line
        return (
            {"parentUuid", "sessionId"} <= line.keys()
            or (kind == "summary" and "leafUuid" in line)
            or kind == "file-history-snapshot"
            or (kind in FIRST_LINES and "sessionId" in line)
        )

    def read(self, line: Json) -> None:
        kind, uuid = as_name(line.get("type")), as_name(line.get("uuid"))
        if uuid in self._places:
            self.skip("repeated")
            return
        place = self._places.get(as_name(line.get("parentUuid")))
        attachment = object_in(line, "attachment")
        if kind in ("user", "assistant"):
            place = self._add_message(line, object_in(line, "message") or {"content": line.get("message")})
        elif attachment.get("type") == "queued_command":  # What the person typed while the agent worked.
            place = self._add_message(line | {"type": "user"}, {"content": attachment.get("prompt")})
        elif line.get("subtype") == "compact_boundary":
            place = (self._compact(line), 0)
        elif kind in TITLE_KEYS:
            self._read_title(line, as_name(line.get(TITLE_KEYS[kind])))
        else:
            self.refuse_or_skip(kind, has_message="role" in object_in(line, "message"))
        if uuid and place:
            self._places[uuid] = place
            if title := self._summaries.pop(uuid, ""):
                place[0].fields.title = title

    def _read_title(self, line: Json, title: str) -> None:
        leaf = as_name(line.get("leafUuid"))
        if thread := self._places[leaf][0] if leaf in self._places else self._current.get(_owner(line)):
            thread.fields.title = title
        else:  # A summary may stand before its conversation, or belong to another file's.
            self._summaries[leaf] = title

    def _add_message(self, line: Json, message: Json) -> Place:
        content = message.get("content")
        parts = content if isinstance(content, list) else []
        has_results = any(object_in(part).get("type") == "tool_result" for part in parts)
        is_output = is_true(line.get("isMeta")) or content_text(content).startswith(PROGRAM_OUTPUT)
        is_user = line["type"] == "user"
        is_summary = is_true(line.get("isCompactSummary"))
        thread = self._thread_of(line, is_typed=is_user and not (has_results or is_output or is_summary))
        if is_summary and thread.turns:
            thread = self._compact(line)
        self._current[_owner(line)] = thread

        reply_id = as_name(message.get("id")) or as_name(line.get("uuid"))
        said = {"role": line["type"], "content": content}
        is_synthetic = message.get("model") == "<synthetic>"  # The program's words, such as an API error.
        for turn in thread.add_piece(said, "message", as_time(line.get("timestamp")), reply_id):
            turn.is_context = is_summary or is_synthetic
            turn.is_observation = is_output and turn.body["role"] == "user"
            self._link_sub_agents(line, thread, turn)
            if is_prompt(turn):
                self._last_prompt[thread] = len(thread.turns) - 1
        if not is_user:
            thread.fields.error = content_text(content) if is_true(line.get("isApiErrorMessage")) else None
        if not (is_user or is_synthetic):
            thread.fields.model = as_name(message.get("model")) or thread.fields.model
            # Each line of a reply repeats its usage, and the last has the final count.
            if usage := token_usage(object_in(message, "usage"), INPUT_TOKENS, ["output_tokens"]):
                thread.spent[reply_id] = usage
        return thread, len(thread.turns)

    def _thread_of(self, line: Json, *, is_typed: bool) -> Thread:
        parent = as_name(line.get("parentUuid"))
        if parent in self._places:
            thread, length = self._places[parent]
            if _is_sidechain(line) and not thread.fields.metadata.get("is_sub_agent"):
                return self._start(line)
            self._linked.add(thread)
            # Parallel calls fork the tree too. Only a prompt that replaces a later one is a rewind.
            if is_typed and self._last_prompt.get(thread, -1) >= length:
                return thread.follow(_key(line), thread.turns[:length])
            return thread
        current = self._current.get(_owner(line))
        is_root = is_typed and not parent and (current in self._linked or _is_sidechain(line))
        return self._start(line) if current is None or is_root else current

    def _start(self, line: Json) -> Thread:
        session, agent_id = _owner(line)
        is_first = as_name(line.get("agentId")) and _owner(line) not in self._current
        thread = self.start(f"{session}/{agent_id}" if is_first else _key(line), session)
        details = {"session_id": session, "cwd": line.get("cwd"), "git_branch": line.get("gitBranch")}
        thread.fields.metadata = others(details | {"version": line.get("version")})
        if _is_sidechain(line):
            thread.fields.agent, thread.fields.metadata["is_sub_agent"] = SUB_AGENT, True
            if not line.get("agentId"):
                self._sidechains[content_text(object_in(line, "message").get("content"))].append(thread)
        return thread

    def _compact(self, line: Json) -> Thread:
        place = self._places.get(as_name(line.get("logicalParentUuid")))
        before = place[0] if place else self._current.get(_owner(line))
        thread = self._current[_owner(line)] = before.follow(_key(line)) if before else self._start(line)
        return thread

    def _link_sub_agents(self, line: Json, thread: Thread, turn: ImportedMessage) -> None:
        for call in turn.body.get("tool_calls", ()):
            if isinstance(arguments := arguments_of(call), dict) and isinstance(arguments.get("prompt"), str):
                self._delegations[call["id"]] = arguments
        if turn.body["role"] != "tool":
            return
        arguments = self._delegations.pop(turn.body["tool_call_id"], {})
        if agent_id := as_name(object_in(line, "toolUseResult").get("agentId")):
            key = f"{as_name(line.get('sessionId'))}/{agent_id}"
        elif waiting := self._sidechains.get(arguments.get("prompt", "")):
            key = waiting.pop(0).fields.source_key
        else:
            return
        name = as_name(arguments.get("subagent_type")) or SUB_AGENT
        turn.delegated.append(sub_agent(key, name, as_name(arguments.get("description"))))


def _is_sidechain(line: Json) -> bool:
    return is_true(line.get("isSidechain"))


def _owner(line: Json) -> tuple[str, str]:
    agent_id = (as_name(line.get("agentId")) or "sidechain") if _is_sidechain(line) else ""
    return as_name(line.get("sessionId")), agent_id


def _key(line: Json) -> str:
    """Not the session's id, because a resumed session may copy its earlier lines under a new one."""
    return f"{as_name(line.get('uuid'))}@{as_time(line.get('timestamp'))}"
