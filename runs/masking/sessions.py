"""Finds a session's secrets: every value that a schema marks secret, and credentials from callbacks."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any
from uuid import UUID

from django.db.models import Case, F, Max, Q, QuerySet, When

from runs.models import Block, HitlRequest, Invocation, Message, ModelCall, Prompt, fast_sql
from runs.models.blocks import with_data
from runs.models.masking import unmasked
from runs.protocol import state_keys, strict_json
from runs.protocol.answers import RequestType
from runs.protocol.masker import ARGUMENT_KEYS, Masker
from runs.protocol.secrets import credentials_in, marks_secrets, parse_arguments, secret_values
from runs.protocol.strict_json import Json

_RUNS_AT_A_TIME = 500
_SECRET_MARKS = ("writeOnly", "password")


@dataclass
class Progress:
    seq: int = 0
    version: int = -1
    last_message: int = 0
    last_model_call: int = 0


class SessionSecrets:
    def __init__(self) -> None:
        self.values: set[str] = set()
        self.schemas: dict[str, list[Json]] = defaultdict(list)
        self.client_tools: set[str] = set()
        self.read_to: dict[UUID, Progress] = defaultdict(Progress)  # By run.
        self.has_new_schema = False

    def add_schema(self, tool: Any, schema: Any) -> None:
        if isinstance(tool, str) and marks_secrets(schema) and schema not in self.schemas[tool]:
            self.schemas[tool].append(schema)
            self.has_new_schema = True

    def add_value(self, value: Any, schema: Json | None) -> None:
        self.values.update(secret_values(value, schema))

    def add_call(self, tool: Any, arguments: Any) -> None:
        for schema in self.schemas.get(tool, ()) if isinstance(tool, str) else ():
            self.add_value(parse_arguments(arguments), schema)

    def add_message(self, body: Json) -> None:
        for call in _functions_in(body.get("tool_calls")):
            self.add_call(call.get("name"), call.get("arguments"))


Sessions = dict[UUID, SessionSecrets]  # By run. The runs of one session share an entry.


class SecretFinder:
    """Reads many sessions in a few queries. Later calls read only the rows that changed since.

    With `for_agent`, it masks neither the arguments of tools that the caller runs itself nor text that only
    looks like a credential.
    """

    def __init__(self, *, for_agent: bool = False) -> None:
        self.for_agent = for_agent
        self._sessions: dict[UUID, SessionSecrets] = defaultdict(SessionSecrets)
        self._of_run: Sessions = {}
        self._maskers: dict[SessionSecrets, Masker] = {}
        self.plain = Masker(credentials=not for_agent)

    def masker_of(self, run_id: UUID) -> Masker | None:
        """None until the run has been read. It stays the same object until more secrets are found."""
        session = self._of_run.get(run_id)
        return self._maskers.get(session, self.plain) if session else None

    def maskers(self) -> list[Masker]:
        return list(self._maskers.values()) or [self.plain]

    def read(self, run_ids: Collection[UUID]) -> None:
        """Read the whole sessions of those runs that are not yet known."""
        for ids in _in_chunks(set(run_ids) - self._of_run.keys()):
            named = Invocation.objects.filter(id__in=ids)
            self._read(Invocation.objects.filter(session__in=named.values("session")))
        for deleted in set(run_ids) - self._of_run.keys():
            self._of_run[deleted] = SessionSecrets()

    def read_new(self, run: Invocation) -> None:
        """For the only run of a new session, before it has requests or model calls. It saves the queries."""
        with unmasked():
            declared = strict_json.dumps(run.tools)
        if not any(mark in declared for mark in _SECRET_MARKS):
            self._of_run[run.pk] = self._sessions[run.session_id]

    def catch_up(self) -> None:
        """Read the known sessions' new rows. If there are none, that takes one small query."""
        runs = Invocation.objects.filter(session__in=list(self._sessions))
        behind = []
        for run_id, session_id, seq, version in runs.values_list("id", "session_id", "seq", "version"):
            progress = self._sessions[session_id].read_to[run_id]
            if (seq, version) != (progress.seq, progress.version):
                behind.append(run_id)
        for ids in _in_chunks(behind):
            self._read(Invocation.objects.filter(id__in=ids))

    @unmasked()
    def _read(self, runs: QuerySet[Invocation]) -> None:
        column = "driver_state" if self.for_agent else "tools"
        marked = Case(When(_may_mark_secrets(column), then=F(column)))
        rows = runs.values_list("id", "session_id", "seq", "version", marked, "session__kept_secrets")
        versions = {}
        for run_id, session_id, seq, version, declared, kept in rows:
            session = self._of_run[run_id] = self._sessions[session_id]
            versions[run_id] = (seq, version)
            if kept:
                session.values.update(kept["values"])
                for tool, schema in kept["schemas"]:
                    session.add_schema(tool, schema)
            if self.for_agent:
                own = _functions_in((declared or {}).get(state_keys.CLIENT_TOOLS))
                session.client_tools.update(function["name"] for function in own)
            else:
                for function in _functions_in(declared):
                    session.add_schema(function.get("name"), parse_arguments(function.get("parameters")))
        for ids in _in_chunks(versions):
            sessions = {each: self._of_run[each] for each in ids}
            # Building these queries takes longer than all the rest, and an imported run has no such rows.
            if fast_sql.exists(ModelCall, invocation=ids):
                _read_prompts(sessions)
            if fast_sql.exists(HitlRequest, invocation=ids):
                _read_requests(sessions)

        touched = {self._of_run[each] for each in versions}
        wanted = set(versions)
        for session in touched:
            # A call may have been stored before the schema that says which of its arguments are secret.
            if session.has_new_schema:
                session.has_new_schema = False
                for run_id in session.read_to.keys() & self._of_run.keys():
                    wanted.add(run_id)
                    last = session.read_to[run_id].last_model_call
                    session.read_to[run_id] = Progress(last_model_call=last)
        for ids in _in_chunks(each for each in wanted if self._of_run[each].schemas):
            _read_calls({each: self._of_run[each] for each in ids})
        for run_id in versions:
            progress = self._of_run[run_id].read_to[run_id]
            progress.seq, progress.version = versions[run_id]
        for session in touched:
            masker = Masker(session.values, session.schemas, credentials=not self.for_agent)
            if masker.size != self._maskers.get(session, self.plain).size:
                self._maskers[session] = masker


def _read_prompts(sessions: Sessions) -> None:
    since = min(each.last_model_call for each in _progress(sessions))
    calls = ModelCall.objects.filter(invocation__in=sessions)
    uses = list(calls.filter(pk__gt=since).values_list("invocation_id", "prompt_id", "pk"))
    if not uses:
        return
    prompts = Prompt.objects.filter(_may_mark_secrets("tools"), pk__in={prompt for _, prompt, _ in uses})
    tools = dict(prompts.values_list("pk", "tools"))
    for session, prompt_id in {(sessions[run_id], prompt_id) for run_id, prompt_id, _ in uses}:
        for function in _functions_in(tools.get(prompt_id)):
            if function.get("name") not in session.client_tools:
                session.add_schema(function.get("name"), function.get("parameters"))
    for run_id, _, pk in uses:
        progress = sessions[run_id].read_to[run_id]
        progress.last_model_call = max(pk, progress.last_model_call)


def _read_requests(sessions: Sessions) -> None:
    requests = _changed_requests(sessions).filter(
        _may_mark_secrets("schema") | Q(hitl_type=RequestType.EXTERNAL_AUTH)
    )
    columns = ("tool_name", "schema", "original_arguments", "arguments", "value")
    joined = ("callback__callback_id", "callback__payload", "votes__edit", "votes__value")
    for row in requests.values("invocation_id", *columns, *joined):
        session, schema = sessions[row["invocation_id"]], row["schema"]
        session.values.update(credentials_in(row["callback__payload"]))
        session.values.update(filter(None, [row["callback__callback_id"]]))
        if row["arguments"] is None:
            described = ["value", "votes__value"]
        else:
            session.add_schema(row["tool_name"], schema)
            described = ["original_arguments", "arguments", "votes__edit"]
        for name in described:
            session.add_value(row[name], schema)


def _read_calls(sessions: Sessions) -> None:
    tools = {tool for session in sessions.values() for tool in session.schemas}
    requests = _changed_requests(sessions).filter(tool_name__in=tools)
    for run_id, tool, *both in requests.values_list(
        "invocation_id", "tool_name", "original_arguments", "arguments"
    ):
        for arguments in both:
            sessions[run_id].add_call(tool, arguments)

    since = min(each.last_message for each in _progress(sessions))
    messages = Message.objects.filter(invocation__in=sessions, pk__gt=since)
    newest = list(messages.values_list("invocation_id").annotate(Max("pk")).order_by())
    calling = messages.filter(_mentions("body", tools), role="assistant")
    for run_id, body in calling.values_list("invocation_id", "body") if newest else ():
        sessions[run_id].add_message(body)
    for run_id, pk in newest:
        sessions[run_id].read_to[run_id].last_message = pk

    seq = min(each.seq for each in _progress(sessions))
    blocks = Block.objects.filter(invocation__in=sessions, kind="tool_use", last_seq__gt=seq)
    for block in with_data(blocks.filter(_mentions("snapshot", tools) | Q(last_seq__gt=F("snapshot_seq")))):
        for key in (*ARGUMENT_KEYS, "arguments_delta"):
            sessions[block.invocation_id].add_call(block.data.get("name"), block.data.get(key))


def _progress(sessions: Sessions) -> list[Progress]:
    return [session.read_to[run_id] for run_id, session in sessions.items()]


def _changed_requests(sessions: Sessions) -> QuerySet[HitlRequest]:
    version = min(each.version for each in _progress(sessions))
    return HitlRequest.objects.filter(invocation__in=sessions, version__gt=version)


def _may_mark_secrets(column: str) -> Q:
    return reduce(or_, (Q(**{f"{column}__contains": mark}) for mark in _SECRET_MARKS))


def _mentions(column: str, tools: set[str]) -> Q:
    """Narrows a query by the text of a JSON column, which saves parsing the rest."""
    if len(tools) > 50:
        return Q()
    return reduce(or_, (Q(**{f"{column}__contains": strict_json.dumps(tool)}) for tool in tools))


def _functions_in(entries: Any) -> list[Json]:
    """The functions of a list of tools or of calls, with or without OpenAI's wrapper."""
    objects = [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []
    return [each["function"] if isinstance(each.get("function"), dict) else each for each in objects]


def _in_chunks(ids: Iterable[UUID]) -> Iterator[list[UUID]]:
    listed = list(ids)
    for start in range(0, len(listed), _RUNS_AT_A_TIME):
        yield listed[start : start + _RUNS_AT_A_TIME]
