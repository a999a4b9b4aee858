"""Langfuse's traces. Each generation repeats its history, so those that continue each other make one run."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import accumulate
from typing import Any

from runs.importers.chat import Conversation, join_replies, tools_of
from runs.importers.format import Format
from runs.importers.logs.log import Log, Thread, amount_of, object_in, sub_agent, token_usage
from runs.importers.responses import add_items
from runs.importers.times import EARLIEST, time_in
from runs.protocol.chat import arguments_of, content_text
from runs.protocol.errors import Invalid
from runs.protocol.parts import is_response_item
from runs.protocol.strict_json import Json, dumps
from runs.protocol.trajectory import ImportedMessage, Trajectory
from runs.protocol.values import as_name, as_text, decoded, first_of, objects_in, others, snake_case

TRACE_FIELDS = ("user_id", "session_id", "environment", "release", "version", "tags")
LANGCHAIN_ROLES = ("human", "ai", "system", "tool")


def detect(record: Json) -> bool:
    """A trace as its page or the API gives it, or a row of the table of traces."""
    if isinstance(record.get("observations"), list) and "messages" not in record:
        return "trace" in record or {"id", "timestamp"} <= record.keys()
    return {"id", "timestamp", "bookmarked"} <= record.keys()


def read_runs(record: Json) -> Iterator[Trajectory | Invalid]:
    trace = object_in(record, "trace") or record
    given = record.get("observations") or trace.get("observations")
    observations = [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []
    if not observations:  # Then the trace's own input and output are all that there is.
        whole = {"type": "GENERATION", "startTime": trace.get("timestamp")}
        observations = [whole | {key: trace.get(key) for key in ("id", "input", "output")}]
    yield from _Trace(snake_case(trace), observations).trajectories()


class ObservationsLog(Log):
    """The table of observations, exported with one on each row."""

    def __init__(self) -> None:
        super().__init__()
        self._traces: dict[str, list[Json]] = defaultdict(list)

    @staticmethod
    def recognises(line: Json) -> bool:
        return {"id", "type", "traceId", "startTime"} <= line.keys()

    def read(self, line: Json) -> None:
        if not self.recognises(line):
            raise Invalid("this is not an observation, which has `id`, `type`, `traceId` and `startTime`")
        self.count_size(line)
        self._traces[as_name(line["traceId"])].append(line)

    def trajectories(self) -> Iterator[Trajectory | Invalid]:
        for trace_id, rows in self._traces.items():
            trace = {key: snake_case(rows[0]).get(key) for key in TRACE_FIELDS}
            try:
                yield from _Trace(
                    trace | {"id": trace_id, "name": rows[0].get("traceName")}, rows
                ).trajectories()
            except Invalid as error:
                yield Invalid(str(error), field=f"trace {trace_id[:40]}")


class _Trace(Log):
    def __init__(self, trace: Json, observations: list[Json]) -> None:
        super().__init__()
        self.trace, self.id = trace, as_name(trace.get("id"))
        ordered = sorted(
            map(snake_case, observations), key=lambda each: (_start(each), as_name(each.get("id")))
        )
        self.observations = {as_name(each.get("id")) or str(at): each for at, each in enumerate(ordered)}
        self._tips: dict[int, Thread] = {}  # By the hash of all that a thread holds.
        for name, observation in self.observations.items():
            if _kind(observation) == "GENERATION":
                self._add_generation(name, observation)
        if not self.threads:
            raise Invalid("the trace has no generation, so it holds no conversation")
        self._add_tool_results()

    def _add_generation(self, name: str, generation: Json) -> None:
        where = f"observation {name[:40]}"
        given, written, tools = _read_generation(generation, where)
        hashes = list(accumulate(map(_signature, given + written), lambda *pair: hash(pair), initial=0))
        known = next((count for count in range(len(given), 0, -1) if hashes[count] in self._tips), 0)
        thread = self._tips.pop(hashes[known]) if known else self._start(name, generation)
        self._tips[hashes[-1]] = thread
        started_at, ended_at = time_in(generation, "start_time"), time_in(generation, "end_time")
        # Replies in the input that no generation here wrote are history, as is all that came before them.
        replies = [at for at, turn in enumerate(given) if turn.body["role"] == "assistant"]
        for position, turn in enumerate(given[known:], known):
            turn.at, turn.is_context = started_at, bool(replies) and position <= replies[-1]
            turn.reply_id = ""
            thread.append(turn)
        for turn in written:
            turn.at, turn.reply_id = ended_at or started_at, ""
            thread.append(turn)
        if written:
            written[0].reply_id = name
        fields = thread.fields
        fields.model = as_name(generation.get("model")) or fields.model
        fields.tools = thread.optional(tools_of, tools, f"{where}: tools") or fields.tools
        fields.error = (as_name(generation.get("status_message")) or "Error") if _failed(generation) else None
        thread.spent[name] = _usage(generation)

    def _start(self, name: str, generation: Json) -> Thread:
        session = as_name(self.trace.get("session_id")) or self.id
        thread = self.start(f"{self.id}/{name}" if self.threads else self.id, session)
        parent = self.observations.get(as_name(generation.get("parent_observation_id")), {})
        own_name = as_name(parent.get("name")) or as_name(generation.get("name"))
        thread.fields.metadata = {"trace_id": self.id}
        if thread is not self.threads[0]:
            thread.fields.agent = own_name
            return thread
        thread.fields.agent = as_name(self.trace.get("name")) or own_name
        thread.fields.started_at = time_in(self.trace, "timestamp")
        scores = self.trace.get("scores")
        values = {
            as_name(score.get("name")): first_of(score, "stringValue", "value")
            for score in (scores if isinstance(scores, list) else ())
            if isinstance(score, dict)
        }
        described = {key: self.trace.get(key) or None for key in TRACE_FIELDS} | {"scores": values or None}
        # These hold the SDK's own details, with the project's public key.
        custom = others(
            object_in(_value(self.trace.get("metadata"))), "resourceAttributes", "scope", "attributes"
        )
        thread.fields.metadata = custom | others(described) | thread.fields.metadata
        return thread

    def _add_tool_results(self) -> None:
        """A tool's observation says whether it failed, and has the result that no generation was given."""
        by_call: dict[str, list[Json]] = defaultdict(list)
        for tool in self.observations.values():
            if _kind(tool) == "TOOL":
                attributes = object_in(_value(tool.get("metadata")), "attributes")
                described = dumps([as_name(tool.get("name")), _value(tool.get("input"))])
                by_call[as_name(attributes.get("gen_ai.tool.call.id")) or described].append(tool)
        for thread in self.threads:
            results = {
                turn.body["tool_call_id"]: turn for turn in thread.turns if turn.body["role"] == "tool"
            }
            own = [turn for turn in thread.turns if not turn.is_context]
            for call in [call for turn in own for call in turn.body.get("tool_calls", ())]:
                found = by_call[call["id"]] or by_call[dumps([call["function"]["name"], arguments_of(call)])]
                if not found:
                    continue
                tool = found.pop(0)
                if call["id"] not in results:
                    output = first_of(tool, "output", "status_message")
                    answer = {"role": "tool", "tool_call_id": call["id"], "content": as_text(_value(output))}
                    results[call["id"]] = thread.add_piece(answer, "tool", time_in(tool, "end_time"))[0]
                results[call["id"]].is_error |= _failed(tool)

    def trajectories(self) -> Iterator[Trajectory]:
        """The first conversation is the trace's run. Each other nests after the step that it followed."""
        main, *rest = (thread.finish() for thread in self.threads)
        if not any(turn.body["content"] or turn.body.get("tool_calls") for turn in main.turns):
            raise Invalid("the trace's generations have no input or output")
        rest = [each for each in rest if each.turns]
        for each in rest:
            began = each.turns[0].at or EARLIEST
            before = (turn for turn in reversed(main.turns) if (turn.at or EARLIEST) <= began)
            next(before, main.turns[0]).delegated.append(sub_agent(each.source_key, each.agent))
        yield from (main, *rest)


def _read_generation(
    generation: Json, where: str
) -> tuple[list[ImportedMessage], list[ImportedMessage], Any]:
    """The messages that the model was given, those that it wrote, and its tools."""
    given, written = _value(generation.get("input")), _value(generation.get("output"))
    request, response = object_in(given), object_in(written)
    tools = request.get("tools") or response.get("tools")
    conversation = Conversation()
    system = first_of(request, "system", "instructions") or response.get("instructions")
    conversation.add_system(system, f"{where}: system")
    if request and "role" not in request:
        given = first_of(request, "messages", "contents", "input", "prompt")
        if given is None:
            keys = ", ".join(request)[:100]
            raise Invalid(
                f"holds no messages that are understood (its keys: {keys})", field=f"{where}: input"
            )
    if given is not None and not isinstance(given, list | dict):
        given = {"role": "user", "content": as_text(given)}
    messages = [message for message, _ in objects_in(given, f"{where}: input")]
    # LangChain's integration lists the tools' definitions as messages.
    definitions = [each["content"] for each in messages if _is_definition(each)]
    add_items(
        conversation, [_with_role(each) for each in messages if not _is_definition(each)], f"{where}: input"
    )
    count = len(conversation.turns)
    add_items(conversation, _reply(written), f"{where}: output")
    turns = conversation.turns
    return join_replies(turns[:count]), join_replies(turns[count:]), tools or definitions


def _reply(written: Any) -> list[Any]:
    response = object_in(written)
    if isinstance(choices := response.get("choices"), list) and choices:
        return _reply(object_in(choices[0], "message"))
    if response.get("object") == "response":
        return _reply(response.get("output"))
    if isinstance(written, list) and all(
        is_response_item(each) or "role" in object_in(each) for each in written
    ):
        return written
    if (
        "role" in response
        or response.get("tool_calls")
        or {"content", "response_metadata"} <= response.keys()
    ):
        return [others(response, "type") | {"role": "assistant", "content": response.get("content")}]
    # Anything else is what the model wrote: text, or structured output.
    return [] if written in (None, "", {}) else [{"role": "assistant", "content": as_text(written)}]


def _with_role(message: Json) -> Json:
    if "role" not in message and message.get("type") in LANGCHAIN_ROLES:
        return others(message, "type") | {"role": message["type"]}
    return message


def _is_definition(message: Json) -> bool:
    return message.get("role") == "tool" and "name" in object_in(message, "content", "function")


def _signature(turn: ImportedMessage) -> int:
    """The same for a reply as it was written, and as a later input repeats it."""
    calls = [[call["function"]["name"], arguments_of(call)] for call in turn.body.get("tool_calls", ())]
    return hash(dumps([turn.body["role"], decoded(content_text(turn.body["content"]).strip()), calls]))


def _usage(generation: Json) -> Json:
    counts = generation | object_in(generation, "usage")
    details = object_in(generation, "usage_details")
    # The details count each token under one name, such as `input` or `input_cached_tokens`.
    usage = token_usage(details, *([key for key in details if side in key] for side in ("input", "output")))
    usage = usage or token_usage(counts, ["input_usage"], ["output_usage"])
    usage = usage or token_usage(object_in(generation, "usage"), ["input"], ["output"])
    cost = object_in(generation, "cost_details").get("total") or first_of(
        counts, "total_cost", "calculated_total_cost"
    )
    return usage | ({"cost": amount_of(cost)} if amount_of(cost) else {})


def _value(given: Any) -> Any:
    """Exports hold JSON in a string, and some hold that in another."""
    once = decoded(given)
    return twice if isinstance(twice := decoded(once), dict | list) else once


def _kind(observation: Json) -> str:
    return as_name(observation.get("type")).upper()


def _start(observation: Json) -> datetime:
    return time_in(observation, "start_time") or EARLIEST


def _failed(observation: Json) -> bool:
    return observation.get("level") == "ERROR"


FORMAT = Format("langfuse", detect, read_runs=read_runs, log=ObservationsLog)
