"""Two runs that share a prompt."""

from dataclasses import dataclass
from itertools import dropwhile

from reviews.labelling import chat
from reviews.labelling.transcripts import Step, Transcript
from reviews.models.batches import Unit
from runs.models import Invocation
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json


@dataclass(frozen=True)
class Side:
    transcript: Transcript
    start: int  # The index of its first message that the other side lacks.
    stop: int

    @property
    def messages(self) -> list[Json]:
        return chat.as_model_saw(self.transcript.own[self.start : self.stop])

    @property
    def steps(self) -> list[Step]:
        return [step for index, step in self.transcript.steps.items() if self.start <= index < self.stop]

    @property
    def prompt(self) -> list[Json]:
        step = self.transcript.steps.get(self.start)
        if step:
            return self.transcript.given(step)
        return self.transcript.opening + chat.as_model_saw(self.transcript.own[: self.start])


def in_order(one: Invocation, other: Invocation) -> tuple[Invocation, Invocation]:
    return (one, other) if (one.created_at, one.id) < (other.created_at, other.id) else (other, one)


def sides_of(a: Transcript, b: Transcript, unit: str) -> tuple[Side, Side]:
    """What is left of each run after what they share. A fork may have changed the instructions."""
    of_a, of_b = _without_instructions(a), _without_instructions(b)
    shared = chat.shared_length(of_a, of_b)
    is_same_task = a.run.task_key and a.run.task_key == b.run.task_key
    is_fork = a.run.id == b.run.forked_from_id or b.run.id == a.run.forked_from_id
    if not (shared or is_same_task or is_fork):
        raise Invalid("the two runs share no prompt: compare forks, or trials of one task", field="b")
    first, second = _side(a, len(of_a) - shared, unit), _side(b, len(of_b) - shared, unit)
    if not first.steps or not second.steps:
        cause = "answer one prompt with different turns" if unit == Unit.TURN else "differ in any step"
        raise Invalid(f"the two runs do not {cause}", field="b")
    return first, second


def have_one_prompt(a: Side, b: Side) -> bool:
    """Whether both sides had the same prompt, which every format for pairs needs."""
    first, second = a.prompt, b.prompt
    return 0 < len(first) == len(second) == chat.shared_length(first, second)


def diverge_at_a_turn(a: list[Json], b: list[Json]) -> bool:
    """DPO compares a model's turns, so it cannot use runs that diverge at a user message or a result."""
    return a[0]["role"] == b[0]["role"] == "assistant"


def export_limitation(a: Side, b: Side) -> str:
    """Which rows this comparison cannot give, and why. Empty if it gives all."""
    if not have_one_prompt(a, b):
        return "no training rows, because the two sides were given different prompts"
    if not diverge_at_a_turn(a.messages, b.messages):
        return "no DPO rows, only reward rows, because the two runs part before the model speaks"
    return ""


def _without_instructions(transcript: Transcript) -> list[Json]:
    whole = transcript.opening + transcript.own
    return list(dropwhile(lambda message: message["role"] in chat.INSTRUCTION_ROLES, whole))


def _side(transcript: Transcript, remaining: int, unit: str) -> Side:
    start = max(0, len(transcript.own) - remaining)
    return Side(transcript, start, start + 1 if unit == Unit.TURN else max(transcript.steps, default=0) + 1)
