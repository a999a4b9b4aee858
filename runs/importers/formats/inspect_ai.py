"""Inspect's evaluation logs. Each epoch of each sample is a run."""

import json
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import IO, Any

from backports.zstd import ZstdError, zipfile

from runs.importers.chat import Conversation, tools_of
from runs.importers.format import Format
from runs.importers.logs.log import amount_of, object_in, token_usage
from runs.importers.records import RECORD_CHARACTERS, Record, as_record
from runs.importers.times import time_in
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import Trajectory
from runs.protocol.values import as_name, as_number, is_true, objects_in, others

ZIP_START = b"PK\x03\x04"
ATTACHMENT = "attachment://"
# As Inspect's own metrics count them: correct, partial, incorrect and no answer.
GRADES = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
INPUT_TOKENS = ("input_tokens", "input_tokens_cache_read", "input_tokens_cache_write")
KEPT = ("epoch", "uuid", "target", "metadata", "model_usage", "limit", "total_time")
LONGEST_SAMPLE = timedelta(days=365)
_DAMAGED = (zipfile.BadZipFile, ZstdError, zlib.error, OSError, EOFError, ValueError, RuntimeError)


def detect(record: Json) -> bool:
    return "task" in object_in(record, "eval") and not record.keys().isdisjoint(("samples", "plan"))


def read_archive(raw: IO[bytes]) -> Iterator[Record]:
    """An `.eval` file as logs of one sample each. A sample's number stands for its line."""
    with tempfile.TemporaryFile() as copy:  # A zip file is read from its end, and `raw` may be a pipe.
        shutil.copyfileobj(raw, copy)
        try:
            archive = zipfile.ZipFile(copy)
            names = dict.fromkeys(archive.namelist())  # A sample that was scored again is there twice.
            # An evaluation that is still running has no header yet.
            first = next((name for name in ("header.json", "_journal/start.json") if name in names), None)
            if first is None:
                yield Record(1, problem="this zip file is not an Inspect log. Unzip it, and import its files")
                return
            header = {"eval": object_in(_member(archive, first), "eval")}
        except _DAMAGED as error:
            yield Record(1, problem=f"this zip file cannot be read: {error}")
            return
        samples = [name for name in names if name.startswith("samples/") and name.endswith(".json")]
        for number, name in enumerate(samples, 1):
            try:
                yield Record(number, header | {"samples": [_member(archive, name)]})
            except _DAMAGED as error:
                yield Record(number, problem=f"{name[:100]} cannot be read: {error}")
        if not samples:
            yield Record(1, header | {"samples": []})


def _member(archive: zipfile.ZipFile, name: str) -> Any:
    if archive.getinfo(name).file_size > RECORD_CHARACTERS:
        raise ValueError(f"it passes {RECORD_CHARACTERS // 2**20} MiB")
    with archive.open(name) as member:
        return json.loads(member.read(RECORD_CHARACTERS))


def read_runs(record: Json) -> Iterator[Trajectory | Invalid]:
    samples = record.get("samples")
    if not samples or not isinstance(samples, list):
        raise Invalid("the log has none. Inspect leaves them out with --no-log-samples", field="samples")
    for position, sample in enumerate(samples):
        try:
            yield _read_sample(object_in(record, "eval"), object_in(sample))
        except Invalid as error:
            yield Invalid(
                str(error), field=f"sample {as_name(object_in(sample).get('id'))[:40] or position + 1}"
            )


def _read_sample(spec: Json, given: Json) -> Trajectory:
    # Events repeat the messages for each model call. Only the tools and the times are read from them.
    events = list(map(object_in, given["events"])) if isinstance(given.get("events"), list) else []
    offered = [event["tools"] for event in events if event.get("event") == "model" and event.get("tools")]
    sample = {key: given.get(key) for key in (*KEPT, "id", "input", "messages", "scores", "error")}
    sample |= {key: spec.get(key) for key in ("eval_id", "run_id")}
    sample, warnings = as_record(sample | {"tools": offered[-1] if offered else None})
    sample = _resolved(sample, object_in(given, "attachments"))

    conversation = Conversation()
    conversation.warnings += warnings
    messages = sample["messages"] or sample["input"]  # A sample that failed in its setup has no messages.
    if isinstance(messages, str):
        messages = {"role": "user", "content": messages}
    for message, where in objects_in(messages, "messages"):
        for turn in conversation.add(_chat_message(message), where, tags=False):
            turn.is_context = message.get("source") == "input" and turn.body["role"] in ("assistant", "tool")

    task = as_name(spec.get("task"))
    task_key = f"{task}/{as_name(sample['id'])}"
    log_id = as_name(sample["eval_id"]) or as_name(sample["run_id"])
    scores = {name: object_in(score) for name, score in object_in(sample, "scores").items()}
    metadata: Json = {"task": task, "sample_id": sample["id"]}
    metadata |= {key: sample[key] for key in (*KEPT, "eval_id", "run_id")}
    metadata["scores"] = {name: score.get("value") for name, score in scores.items()}
    metadata["score_details"] = {name: others(score, "value", "history") for name, score in scores.items()}
    return conversation.trajectory(
        metadata,
        "messages",
        agent=task,
        model=as_name(spec.get("model")),
        tools=conversation.optional(tools_of, sample["tools"], "tools"),
        reward=_reward(next(iter(metadata["scores"].values()), None)),
        usage=_usage(object_in(sample, "model_usage")),
        task_key=task_key,
        error=as_name(object_in(sample, "error").get("message")) or None,
        source_key=as_name(sample["uuid"]) or (log_id and f"{log_id}/{task_key}/{sample['epoch']}"),
        **_times(spec, given, events),
    )


def _times(spec: Json, sample: Json, events: list[Json]) -> Json:
    """Older logs date only the evaluation and its events."""
    first_event = events[0] if events else {}
    start = time_in(sample, "started_at") or time_in(first_event, "timestamp") or time_in(spec, "created")
    end, seconds = time_in(sample, "completed_at"), amount_of(sample.get("total_time"))
    if start and not end and seconds < LONGEST_SAMPLE.total_seconds():
        end = start + timedelta(seconds=seconds)
    return {"started_at": start, "ended_at": end}


def _resolved(value: Any, attachments: Json) -> Any:
    """Inspect stores long texts and images once, and refers to them."""
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolved(item, attachments) for item in value]
    if isinstance(value, str) and value.startswith(ATTACHMENT):
        held = attachments.get(value.removeprefix(ATTACHMENT))
        return held if isinstance(held, str) else value
    return value


def _chat_message(message: Json) -> Json:
    chat = others(message, "id", "source", "function", "error", "tool_calls") | {
        "content": message.get("content")
    }
    if isinstance(chat["content"], list):
        chat["content"] = [each for part in chat["content"] for each in _parts(part)]
    if calls := message.get("tool_calls"):
        chat["tool_calls"] = [
            {"id": call.get("id"), "name": call.get("function"), "arguments": call.get("arguments")}
            for call, _ in objects_in(calls, "tool_calls")
        ]
    if error := object_in(message, "error"):  # The model is given the error in place of the output.
        chat |= {"is_error": True, "content": chat["content"] or error.get("message"), "error": error}
    return chat


def _parts(part: Any) -> list[Any]:
    kind = object_in(part).get("type")
    if kind == "reasoning" and is_true(part.get("redacted")):  # Then `reasoning` is encrypted.
        return [{"type": "reasoning", "reasoning": part.get("summary") or ""}]
    if kind == "tool_use" and "result" in part:  # The provider ran it.
        output = {"content": part.get("error") or part["result"] or "", "is_error": bool(part.get("error"))}
        return [part, {"type": "tool_result", "tool_use_id": part.get("id")} | output]
    if kind == "data":
        return [{"type": "json", "json": part.get("data")}]
    return [part]


def _reward(value: Any) -> float | None:
    if isinstance(value, str) and value.lower() in GRADES:
        return GRADES[value.lower()]
    with suppress(Invalid):  # A score may be any value. It stays in the metadata.
        return as_number(value, "")
    return None


def _usage(by_model: Json) -> Json:
    totals: Json = {}
    for counts in map(object_in, by_model.values()):
        spent = token_usage(counts, INPUT_TOKENS, ["output_tokens"])
        if cost := amount_of(counts.get("total_cost")):
            spent["cost"] = cost
        totals |= {name: totals.get(name, 0) + amount for name, amount in spent.items()}
    return totals


FORMAT = Format("inspect", detect, read_runs=read_runs)
