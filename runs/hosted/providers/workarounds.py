"""Changes to a request that some servers demand and others would refuse, so each is learnt from a refusal."""

from collections import defaultdict
from dataclasses import dataclass, replace
from enum import Enum, auto

from runs.hosted.providers.history import usable_options, with_acknowledgements, with_valid_calls
from runs.hosted.providers.types import ModelSettings
from runs.protocol.strict_json import Json


class Workaround(Enum):
    NO_USAGE = auto()  # It does not know `stream_options`.
    RESPONSES_API = auto()  # OpenAI's recent models take tools together with reasoning only there.
    EMPTY_REASONING = auto()  # DeepSeek wants `reasoning_content` on turns that had none.
    NO_USER_AFTER_TOOL = auto()  # Mistral wants an assistant's message between the two.


# By address and model. A process that has restarted learns them again, from one refused request each.
learnt: dict[tuple[str, str], set[Workaround]] = defaultdict(set)


@dataclass(frozen=True)
class Request:
    settings: ModelSettings
    messages: list[Json]


def prepare(
    settings: ModelSettings, messages: list[Json], tools: list[Json], needed: set[Workaround]
) -> Request:
    api = settings.api or ("responses" if Workaround.RESPONSES_API in needed else "chat")
    sampling, messages = usable_options(settings.sampling, tools), with_valid_calls(messages, tools)
    if Workaround.NO_USAGE in needed:
        sampling = {"stream_options": None} | sampling
    if Workaround.NO_USER_AFTER_TOOL in needed:
        messages = with_acknowledgements(messages)
    if Workaround.EMPTY_REASONING in needed:
        messages = [
            {"reasoning_content": ""} | each if each["role"] == "assistant" else each for each in messages
        ]
    return Request(replace(settings, api=api, sampling=sampling), messages)


def asked_for(refusal: str) -> Workaround | None:
    """What a server's words about a bad request call for."""

    def says(*words: str) -> bool:
        return all(word in refusal.lower() for word in words)

    if says("stream_options"):
        return Workaround.NO_USAGE
    if says("reasoning_content", "passed back") or says("reasoning_content", "missing"):
        return Workaround.EMPTY_REASONING
    if says("v1/responses") or says("tools", "reasoning"):
        return Workaround.RESPONSES_API
    if says("role", "user", "after", "tool"):
        return Workaround.NO_USER_AFTER_TOOL
    return None
