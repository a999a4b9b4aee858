"""What helps to judge a request: the agent's reason and goal, its last steps, and earlier decisions."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from django.db.models import Q
from django.template.loader import render_to_string
from django.utils.html import format_html

from runs.actions.rules import lineage
from runs.models import Block, Driver, HitlRequest, Invocation, Status, Via
from runs.models.blocks import with_data
from runs.models.masking import unmasked
from runs.protocol import strict_json
from runs.protocol.chat import arguments_of, content_text
from runs.protocol.strict_json import Json
from runs.schema_forms import summarize_call
from runs.text import plain

logger = logging.getLogger(__name__)

STEPS_SHOWN = 4
DECISIONS_READ = 200


@dataclass(frozen=True)
class RecentStep:
    call: str
    status: str
    result: str
    seconds: float | None


@dataclass(frozen=True)
class EarlierDecisions:
    counts: dict[str, int]
    common_edit: str
    last_denial: str


class Context:
    def __init__(self, hitl_request: HitlRequest) -> None:
        self.request, self.run = hitl_request, hitl_request.invocation

    @cached_property
    def chain(self) -> list[Invocation]:
        """The root run, then each sub-agent's run down to this one."""
        return lineage(self.run)[::-1]

    @cached_property
    def _blocks(self) -> list[Block]:
        before = self.run.blocks.filter(first_seq__lte=self.request.after_seq).order_by("-first_seq")
        return with_data(before.filter(kind__in=("text", "tool_use", "tool_result"))[: STEPS_SHOWN * 4])

    @cached_property
    def reason(self) -> str:
        """The agent's stated purpose, or else the text that it wrote before this call."""
        if purpose := self.request.data.get("purpose"):
            return plain(purpose)
        if self.request.message:
            content = self.request.message.body.get("content")
            return content if isinstance(content, str) else ""
        last = next((block for block in self._blocks if block.kind != "tool_use"), None)
        return plain(last.data.get("content")) if last and last.kind == "text" else ""

    @cached_property
    def steps(self) -> list[RecentStep]:
        results = {}
        for block in self._blocks:
            if block.kind == "tool_result":
                results[plain(block.data.get("tool_use_id")) or block.parent_id] = block.data
        steps = []
        for block in self._blocks:
            call_id = plain(block.data.get("call_id")) or block.block_id
            is_requested = block.block_id == self.request.block_id or call_id == self.request.tool_call_id
            if block.kind == "tool_use" and not is_requested:
                steps.append(_step(block.data, results.get(call_id) or results.get(block.block_id) or {}))
        return steps[:STEPS_SHOWN][::-1] or self._steps_in_messages()

    def _steps_in_messages(self) -> list[RecentStep]:
        """For an agent that reports its conversation, but no blocks."""
        hitl_request = self.request
        until = Q(created_at__lte=hitl_request.created_at)
        if hitl_request.message:  # Some frameworks report a turn only after requesting its calls.
            until |= Q(index__lte=hitl_request.message.index)
        latest = self.run.messages.filter(until, is_context=False).order_by("-index")[: STEPS_SHOWN * 4]
        steps, results = [], {}
        for position, message in enumerate(latest):
            if message.role == "tool":
                content = content_text(message.body.get("content"))
                results[message.body.get("tool_call_id")] = {"content": content}
            for call in reversed(message.body.get("tool_calls") or []):
                name, result = call["function"]["name"], results.pop(call["id"], {})
                is_unnamed_match = (
                    not hitl_request.tool_call_id and position == 0 and name == hitl_request.tool_name
                )
                if result or not (call["id"] == hitl_request.tool_call_id or is_unnamed_match):
                    step = _step({"name": name, "arguments": arguments_of(call)}, result)
                    steps.append(replace(step, status=""))  # A message does not say whether a call failed.
        return steps[:STEPS_SHOWN][::-1]

    @cached_property
    def earlier(self) -> EarlierDecisions | None:
        if not self.request.tool_name:
            return None
        answered = HitlRequest.objects.filter(
            project=self.request.project_id,
            tool_name=self.request.tool_name,
            hitl_type=self.request.hitl_type,
            status=Status.ANSWERED,
            via__in=(Via.PERSON, Via.BULK),
        ).exclude(id=self.request.id)
        latest = answered.order_by("-created_at").only("status", "decision", "edited", "reason")
        recent = list(latest[:DECISIONS_READ])
        if not recent:
            return None
        edited_ids = [each.id for each in recent if each.outcome == "edited"][:20]
        with unmasked():  # Only the names of what changed are shown.
            pairs = HitlRequest.objects.filter(id__in=edited_ids).values_list(
                "original_arguments", "arguments"
            )
        edits = Counter(edit for before, after in pairs for edit in _edits(before, after))
        outcomes = Counter(each.outcome for each in recent)
        return EarlierDecisions(
            {name: outcomes[name] for name in ("approved", "edited", "denied", "replied") if outcomes[name]},
            edits.most_common(1)[0][0] if edits else "",
            next((each.reason for each in recent if each.outcome == "denied" and each.reason), ""),
        )

    @cached_property
    def tool_template_html(self) -> str:
        """Render the tool's own template. Only hosted tools may name one: they are the operator's code."""
        name = self.request.data.get("template")
        if self.run.driver != Driver.HOSTED or not isinstance(name, str):
            return ""
        try:
            return render_to_string(name, {"arguments": self.request.arguments, "data": self.request.data})
        except Exception as error:  # A broken template must not keep the request from being answered.
            logger.exception("The template %s failed", name)
            notice = '<p class="notice warn">The template {} could not be shown ({}).</p>'
            return format_html(notice, plain(name), type(error).__name__)


def _step(call: Json, result: Json) -> RecentStep:
    name = plain(call.get("name"))[:200] or "tool"
    milliseconds = call.get("duration_ms")
    status = plain(call.get("status"))
    if result and status not in ("denied", "skipped", "unknown"):
        status = "failed" if result.get("is_error") else "done"
    is_timed = isinstance(milliseconds, int | float) and 0 <= milliseconds < 1e12
    return RecentStep(
        summarize_call(name, call.get("arguments", call.get("args")), width=60),
        status[:20],
        plain(result.get("content") or call.get("error"))[:200],
        milliseconds / 1000 if is_timed else None,  # type: ignore[operator]
    )


def _edits(before: Json, after: Json) -> list[str]:
    changed = [key for key in before | after if not strict_json.same(before.get(key), after.get(key))]
    return [f"{key} {_direction(before.get(key), after.get(key))}" for key in changed]


def _direction(old: Any, new: Any) -> str:
    if {type(old), type(new)} <= {int, float}:
        return "lowered" if new < old else "raised"
    return "changed"
