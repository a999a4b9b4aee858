"""The formats that can be imported."""

from runs.importers.format import Format
from runs.importers.formats import (
    atif,
    chat_apis,
    inspect_ai,
    langfuse,
    openai_responses,
    sharegpt,
    swe_agent,
    tau_bench,
    training_rows,
)
from runs.importers.logs.claude_code import ClaudeCodeLog
from runs.importers.logs.codex import CodexLog
from runs.importers.logs.gemini_cli import GeminiLog
from runs.importers.traces import files as traces
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json

# A record gets the first format that detects it, so the more general formats come last.
BUILT_IN = (
    Format("claude-code", ClaudeCodeLog.recognises, log=ClaudeCodeLog),
    Format("codex", CodexLog.recognises, log=CodexLog),
    Format("gemini-cli", GeminiLog.recognises, log=GeminiLog),
    traces.FORMAT,
    inspect_ai.FORMAT,
    langfuse.FORMAT,
    atif.FORMAT,
    tau_bench.FORMAT,
    swe_agent.MINI_SWE_AGENT,
    sharegpt.FORMAT,
    swe_agent.SWE_AGENT,
    training_rows.OPENAI_DPO,
    openai_responses.FORMAT,
    chat_apis.AI_SDK,
    chat_apis.BEDROCK_CONVERSE,
    chat_apis.ANTHROPIC_MESSAGES,
    chat_apis.OPENAI_CHAT,
    training_rows.TRL,
)
_added: list[Format] = []


def register_format(format: Format) -> None:
    """For `reviews`, whose format restores decisions and labels, which `runs` cannot import."""
    _added.append(format)


def formats() -> dict[str, Format]:
    return {each.name: each for each in (*_added, *BUILT_IN)}


def format_named(name: str) -> Format:
    if found := formats().get(name.strip().lower()):
        return found
    raise Invalid(f"'{name}' is not known. {known_formats()}", field="format")


def find_format(record: Json) -> Format | None:
    return next((each for each in formats().values() if each.detect(record)), None)


def detect_format(record: Json) -> Format:
    if found := find_format(record):
        return found
    keys = ", ".join(key[:40] for key in list(record)[:8]) or "none"
    raise Invalid(f"unknown format (its keys: {keys}). {known_formats()}", code="unknown_format")


def known_formats() -> str:
    return f"Known formats: {', '.join(sorted(formats()))}"
