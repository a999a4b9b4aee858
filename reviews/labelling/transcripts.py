"""A run as a sequence of steps: each assistant turn, what the model was given, and the decisions on it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from uuid import UUID

from reviews.labelling import chat
from runs.models import Driver, HitlRequest, Invocation, Message, ModelCall, Prompt, Via
from runs.protocol import strict_json
from runs.protocol.answers import NOT_ALLOWED_HERE, RequestType
from runs.protocol.gaps import REST_KEY
from runs.protocol.strict_json import Json

Bodies = dict[str, list[Json]]  # The messages of runs, by the run's id.


def is_about_calls(hitl_request: HitlRequest) -> bool:
    """Whether it is a permission, or a remote agent's question about several calls that got no reply."""
    covers_calls = bool(hitl_request.metadata.get("covers_calls")) and hitl_request.outcome != "replied"
    return hitl_request.hitl_type == RequestType.PERMISSION or covers_calls


@dataclass
class Step:
    index: int
    body: Json
    model_call: ModelCall | None
    # The latest request about each call, by the call's position in `asked_calls`.
    decisions: dict[int, HitlRequest] = field(default_factory=dict)

    @cached_property
    def calls(self) -> list[chat.Call]:
        return chat.calls_in(self.body)

    @cached_property
    def asked_calls(self) -> list[chat.Call]:
        """The calls that a request can be about."""
        return self.calls or chat.calls_in_text(self.body)

    @property
    def requests(self) -> list[HitlRequest]:
        return list({hitl_request.id: hitl_request for hitl_request in self.decisions.values()}.values())

    @property
    def was_refused(self) -> bool:
        """A person denied or replied to one of its calls, so that a correction would make it a pair."""
        return any(
            each.via == Via.PERSON
            and each.outcome in ("denied", "replied")
            and not each.reason.strip().lower().startswith(NOT_ALLOWED_HERE)
            for each in self.requests
        )

    def as_edited(self) -> Json:
        """The turn with reviewers' edits. What they did not touch stays as the model wrote it."""
        calls = list(self.calls)
        for position, hitl_request in self.decisions.items():
            if hitl_request.edited and calls:
                call, after = calls[position], hitl_request.arguments
                before = hitl_request.original_arguments or {}
                kept = {k: v for k, v in (call.arguments or {}).items() if k in after or k not in before}
                changed = {
                    k: v for k, v in after.items() if k not in before or not strict_json.same(v, before[k])
                }
                calls[position] = chat.Call(call.id, call.name, kept | changed)
        return self.body | {"tool_calls": [call.as_json() for call in calls]}


@dataclass
class Transcript:
    run: Invocation
    messages: list[Message]
    model_calls: list[ModelCall]
    requests: list[HitlRequest]
    bodies: Bodies
    asked_again: set[UUID] = field(default_factory=set)  # Requests that a later one on the call replaced.

    @property
    def own(self) -> list[Json]:
        return self.bodies[str(self.run.id)]

    @cached_property
    def steps(self) -> dict[int, Step]:
        """By message index. Turns that were copied or given as examples are not this run's steps."""
        calls = {call.reply_id: call for call in self.model_calls}
        steps = {
            message.index: Step(message.index, body, calls.get(message.pk))
            for message in self.messages
            if message.role == "assistant" and not message.is_context
            for body in chat.as_model_saw([message.body])
        }
        self._attach_decisions(steps)
        return steps

    @cached_property
    def partial_steps(self) -> set[int]:
        """The indexes of the steps that hold only part of a reply, since its log was imported as it grew."""
        neighbours = pairwise(self.steps.values())
        return {step.index for pair in neighbours if pair[1].body.get(REST_KEY) for step in pair}

    @property
    def permissions(self) -> list[HitlRequest]:
        return [each for each in self.requests if each.hitl_type == RequestType.PERMISSION]

    def _attach_decisions(self, steps: dict[int, Step]) -> None:
        requests = [hitl_request for hitl_request in self.requests if is_about_calls(hitl_request)]
        places = defaultdict(list)
        for step in steps.values() if requests else ():
            for position, call in enumerate(step.asked_calls):
                places[call.name].append((step, position))
        message_ids = {message.index: message.pk for message in self.messages}
        for hitl_request in requests:
            for call in _calls_of(hitl_request):
                # Agents may ask before they report the turn, and some use one id for every call.
                found = [
                    (not fits, position in step.decisions, step.index, position)
                    for step, position in places[call.name]
                    if hitl_request.message_id in (None, message_ids[step.index])
                    and (asked := step.asked_calls[position])
                    and (call.id in ("", asked.id) or not step.calls)
                    and (
                        (fits := strict_json.same(asked.arguments, call.arguments))
                        or (call.id and step.calls)
                        or hitl_request.message_id
                    )
                ]
                if found:
                    *_, index, position = min(found)
                    if earlier := steps[index].decisions.get(position):
                        self.asked_again.add(earlier.id)
                    steps[index].decisions[position] = hitl_request

    def given(self, step: Step) -> list[Json]:
        """Exactly what the model was given at this step."""
        if step.model_call is None:
            return chat.as_model_saw(self.own[: step.index])
        system = step.model_call.prompt.system
        given = [{"role": "system", "content": system}] if system else []
        for item in step.model_call.context:
            is_span = "message" not in item
            given += self.span(item) if is_span else [item["message"]]
        # A remote agent's prompt is put together from stored messages, which its server did not all use.
        return chat.as_model_saw(given) if self.run.driver != Driver.HOSTED else given

    def span(self, item: Json) -> list[Json]:
        return self.bodies[str(item["invocation"])][item["start"] : item["stop"]]

    @property
    def all_seen(self) -> list[Json]:
        """Its own messages, and every other that one of its prompts holds."""
        items = [item for call in self.model_calls for item in call.context]
        runs = {str(self.run.id)} | {str(item["invocation"]) for item in items if "message" not in item}
        stored = [body for run_id in sorted(runs) for body in self.bodies[run_id]]
        return stored + [item["message"] for item in items if "message" in item]

    def is_whole(self, step: Step) -> bool:
        """False once an earlier run that its prompt refers to has been deleted."""
        context = step.model_call.context if step.model_call else []
        return all("message" in item or self.bodies[str(item["invocation"])] for item in context)

    def tools(self, step: Step | None) -> list[Json]:
        return chat.objects_in(step.model_call.prompt.tools if step and step.model_call else self.run.tools)

    def schemas(self, step: Step | None) -> dict[str, Json]:
        """The schemas of the tools on offer. If the run declared none, those of the tools that it called."""
        declared = chat.schemas_by_name(self.tools(step))
        return declared or self._tools_in_use

    @cached_property
    def _tools_in_use(self) -> dict[str, Json]:
        called: dict[str, Json] = {call.name: {} for body in self.own for call in chat.calls_in(body)}
        return called | {each.tool_name: each.schema for each in self.permissions if each.schema}

    @cached_property
    def opening(self) -> list[Json]:
        """What came before the run's own messages: the system prompt and the session so far."""
        first = next(iter(self.steps.values()), None)
        given = self.given(first) if first else []
        return given[: max(0, len(given) - first.index)] if first else []

    def model(self, step: Step) -> str:
        return step.model_call.model if step.model_call else self.run.model


def _calls_of(hitl_request: HitlRequest) -> list[chat.Call]:
    if hitl_request.hitl_type == RequestType.PERMISSION:
        return [chat.Call(hitl_request.tool_call_id, hitl_request.tool_name, hitl_request.original_arguments)]
    return chat.calls_in({"tool_calls": hitl_request.data.get("calls")})


def load_transcripts(runs: Sequence[Invocation]) -> list[Transcript]:
    """In five queries, however many runs."""
    messages: dict[UUID, list[Message]] = defaultdict(list)
    calls: dict[UUID, list[ModelCall]] = defaultdict(list)
    requests: dict[UUID, list[HitlRequest]] = defaultdict(list)
    bodies: Bodies = defaultdict(list)
    # Calls first: a run that is still going may add to both, and a call refers to earlier messages.
    all_calls = list(ModelCall.objects.filter(invocation__in=runs).order_by("step", "pk"))
    prompts = Prompt.objects.in_bulk({call.prompt_id for call in all_calls})
    for call in all_calls:
        call.prompt = prompts[call.prompt_id]
        calls[call.invocation_id].append(call)
    for message in Message.objects.filter(invocation__in=runs).order_by("invocation_id", "index"):
        messages[message.invocation_id].append(message)
        bodies[str(message.invocation_id)].append(message.body)
    for hitl_request in HitlRequest.objects.filter(invocation__in=runs).order_by("created_at", "hitl_id"):
        requests[hitl_request.invocation_id].append(hitl_request)
    referenced = {
        str(item["invocation"]) for call in all_calls for item in call.context if "message" not in item
    }
    earlier = Message.objects.filter(invocation_id__in=referenced - bodies.keys())
    for message in earlier.order_by("invocation_id", "index"):
        bodies[str(message.invocation_id)].append(message.body)
    return [Transcript(run, messages[run.id], calls[run.id], requests[run.id], bodies) for run in runs]


def load_transcript(run: Invocation) -> Transcript:
    return load_transcripts([run])[0]
