"""The formats that can be imported."""

from runs.importers.format import Format
from runs.importers.formats import atif, chat_apis, sharegpt, swe_agent, tau_bench, training_rows
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json

# A record gets the first format that detects it, so the more general formats come last.
BUILT_IN = (
    atif.FORMAT,
    tau_bench.FORMAT,
    swe_agent.MINI_SWE_AGENT,
    sharegpt.FORMAT,
    swe_agent.SWE_AGENT,
    training_rows.OPENAI_DPO,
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


def detect_format(record: Json) -> Format:
    if found := next((each for each in formats().values() if each.detect(record)), None):
        return found
    keys = ", ".join(key[:40] for key in list(record)[:8]) or "none"
    raise Invalid(f"unknown format (its keys: {keys}). {known_formats()}", code="unknown_format")


def known_formats() -> str:
    return f"Known formats: {', '.join(sorted(formats()))}"
