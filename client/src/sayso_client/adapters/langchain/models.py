"""Reports the calls of LangChain's chat models."""

from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage, convert_to_openai_messages
from langchain_core.utils.function_calling import convert_to_openai_tool

from sayso_client.adapters.guidance import GuidanceHistory
from sayso_client.adapters.shared import is_sub_agent
from sayso_client.encoding import Json, log_failure, plain
from sayso_client.recording import ModelCall
from sayso_client.runs import BaseRun
from sayso_client.transcript import message_text

current_recorder: ContextVar["Recorder | None"] = ContextVar("sayso_langchain_recorder", default=None)


class Recorder(BaseCallbackHandler):
    run_inline = True  # In the caller's context and order. Reports only queue, so nothing blocks.

    def __init__(self, run: BaseRun) -> None:
        self.run = run
        self.calls: dict[UUID, ModelCall] = {}

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **details: Any) -> None:
        with log_failure("the model's input"):
            model = (details.get("metadata") or {}).get("ls_model_name")
            call = self.calls[run_id] = ModelCall(self.run, {"model": model})
            offered = (details.get("invocation_params") or {}).get("tools") or ()
            tools = [each for each in plain(list(map(convert_to_openai_tool, offered))) if "function" in each]
            self.run.transcript.tool_names.update(each["function"]["name"] for each in tools)
            if not is_sub_agent(self.run):
                call.record_input(_to_chat(messages[0]), tools or None)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **details: Any) -> None:
        if (call := self.calls.get(run_id)) and (chunk := details.get("chunk")):
            call.stream("text", chunk.text)

    def on_llm_end(self, response: Any, *, run_id: UUID, **details: Any) -> None:
        if call := self.calls.pop(run_id, None):
            with log_failure("the model's reply"):
                message = response.generations[0][0].message
                usage = message.usage_metadata or {}
                self.run.add_usage(usage.get("input_tokens"), usage.get("output_tokens"))
                reply = _to_chat([message])[0]
                thinking = "".join(block.get("reasoning", "") for block in message.content_blocks)
                call.end(reply | {"content": message_text(reply) or None}, thinking)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        if call := self.calls.pop(run_id, None):
            call.close_blocks("failed")


def _to_chat(messages: Any) -> list[Json]:
    chat: list[Json] = plain(convert_to_openai_messages(messages))
    return chat


def guidance_history(run: BaseRun) -> GuidanceHistory[Any]:
    return GuidanceHistory(run, lambda each: getattr(each, "tool_call_id", str(each.content)), HumanMessage)
