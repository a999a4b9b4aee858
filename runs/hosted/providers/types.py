"""The types that all providers share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from runs.protocol.strict_json import Json


@dataclass(frozen=True)
class ModelSettings:
    model: str
    api: str | None = None  # None is Chat Completions, or Responses for a model that asks for it.
    base_url: str | None = None
    api_key_env: str = "OPENAI_API_KEY"
    sampling: Mapping[str, Any] = field(default_factory=dict)
    # If given, even empty, it is the only credential that is sent: none comes from the environment.
    api_key: str | None = field(default=None, repr=False)

    def for_plain_text(self) -> "ModelSettings":
        """Without the options that shape the agent's own replies, such as a JSON schema."""
        shaping = ("response_format", "text", "stop", "prediction")
        sampling = {key: value for key, value in self.sampling.items() if key not in shaping}
        return replace(self, sampling=sampling)


@dataclass(frozen=True, slots=True)
class Piece:
    """Part of a reply, as it arrives.

    Text after `text_end` is a new passage. After `retry`, whose text is the cause, the reply starts again.
    """

    kind: Literal["text", "text_end", "thinking", "call", "arguments", "retry"]
    text: str = ""
    call: int = 0
    call_id: str = ""
    name: str = ""


@dataclass
class Reply:
    """Store `message` and send it back unchanged. `cut_calls` are ids of calls that must not run."""

    message: Json
    finish_reason: str = "stop"
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    model: str = ""
    refusal: str = ""
    cut_calls: list[str] = field(default_factory=list)
    context_tokens: int | None = None  # The model's context size, if the server tells it.


class ModelError(Exception):
    """The model gave no reply. The message names the cause and the fix."""


class PromptTooLong(ModelError):
    """The prompt does not fit the model. A shorter one may."""

    def __init__(self, message: str, context_tokens: int | None = None) -> None:
        super().__init__(message)
        self.context_tokens = context_tokens


class Stopped(Exception):
    """The caller no longer wants the reply."""


class BrokenStream(Exception):
    """A reply that started but did not complete. `body` is the server's error object, if it sent one."""

    def __init__(self, message: str, body: Any = None) -> None:
        super().__init__(message)
        self.body = body
