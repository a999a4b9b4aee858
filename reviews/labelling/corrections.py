"""Validating a correction: the assistant message that a rater writes to replace a step."""

from typing import Any

from reviews.labelling import chat
from reviews.labelling.transcripts import Step, Transcript
from runs.masking.readers import Reader
from runs.protocol import schemas, strict_json
from runs.protocol.errors import Invalid
from runs.protocol.masker import Masker, restore
from runs.protocol.secrets import MASK
from runs.protocol.strict_json import Json


def check_correction(
    correction: Json, step: Step, transcript: Transcript, earlier: Json | None = None
) -> Json:
    """The correction in OpenAI's chat form, or `Invalid` naming the field at fault.

    Its rater was shown masks, in the turn or in their `earlier` correction. Where they left one as it was,
    the correction gets the value that it stood for.
    """
    strict_json.check_json(correction, "correction")
    if correction.get("role", "assistant") != "assistant":
        raise Invalid("must be 'assistant'", field="correction.role")
    text, entries = correction.get("content"), correction.get("tool_calls") or []
    if text is not None and not isinstance(text, str):
        raise Invalid("must be text", field="correction.content")
    if chat.objects_in(entries) != entries:
        raise Invalid("must be a list of calls", field="correction.tool_calls")
    if not (text or "").strip() and not entries:
        raise Invalid("a correction needs text or a tool call", field="correction.content")

    masker = Reader().masker_of(transcript.run.id)
    starts = [each for each in (earlier, step.as_edited(), step.body) if each]
    texts = {masker.text(stored): stored for stored in map(chat.message_text, reversed(starts))}
    text = texts.get(text or "", text)
    known, calls = transcript.schemas(step), []
    for position, call in enumerate(chat.calls_in(correction)):
        call = _with_stored_values(call, starts, masker)
        try:
            _check_call(call, known, f"correction.tool_calls[{position}].function")
        except Invalid as problem:  # It may quote a stored value.
            raise Invalid(masker.text(problem.cause), field=problem.field) from None
        # With the original's id, the two sides of a pair differ only where the rater made them.
        original_id = step.calls[position].id if position < len(step.calls) else ""
        call_id = call.id or original_id or f"call_{step.index}_{position}"
        calls.append(chat.Call(call_id, call.name, call.raw_arguments))
    checked = chat.assistant_message(text or "", calls)
    if chat.same_message(checked, step.body):
        raise Invalid("is the same as the turn that it corrects", field="correction")
    return checked


def _with_stored_values(call: chat.Call, starts: list[Json], masker: Masker) -> chat.Call:
    typed = call.arguments
    if typed is None or MASK not in strict_json.dumps(typed):
        return call
    for start in starts:
        same_tool = [each for each in chat.calls_in(start) if each.name == call.name]
        stored = [each.arguments for each in same_tool if each.arguments]
        shown = [masker.arguments(call.name, each) for each in stored]
        similarity = [
            sum(key in each and strict_json.same(each[key], typed[key]) for key in typed) for each in shown
        ]
        restored = {
            strict_json.dumps(restore(typed, each, original))
            for each, original, score in zip(shown, stored, similarity, strict=True)
            if score == max(similarity)
        }
        # If two calls are equally similar, the secret is ambiguous, so the mask stays.
        if restored:
            return chat.Call(call.id, call.name, restored.pop()) if len(restored) == 1 else call
    return call


def _check_call(call: chat.Call, known: dict[str, Any], field: str) -> None:
    if call.name not in known:
        offered = f"this run's tools are: {', '.join(known)}" if known else "this run has no tools"
        raise Invalid(f"there is no tool '{call.name[:100]}'; {offered}", field=f"{field}.name")
    if call.arguments is None:
        raise Invalid("must be a JSON object", field=f"{field}.arguments")
    schemas.check_value(usable_schema(known[call.name]), call.arguments, f"{field}.arguments")


def usable_schema(schema: Json) -> Json:
    """The schema, or `{}` if it is invalid. Imported files declare types such as "dict"."""
    try:
        schemas.check_schema(schema)
    except Invalid:
        return {}
    return schema
