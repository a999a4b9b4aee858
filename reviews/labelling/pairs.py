"""Two runs that share a prompt."""

from dataclasses import dataclass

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
        return (
            self.transcript.given(step)
            if step
            else self.transcript.opening + chat.as_model_saw(self.transcript.own[: self.start])
        )


def in_order(one: Invocation, other: Invocation) -> tuple[Invocation, Invocation]:
    return (one, other) if (one.created_at, one.id) < (other.created_at, other.id) else (other, one)


def sides_of(a: Transcript, b: Transcript, unit: str) -> tuple[Side, Side]:
    """What is left of each run after what they share. A fork may have changed the instructions."""
    spoken = [_without_instructions(each) for each in (a, b)]
    shared = chat.shared_length(*spoken)
    is_related = a.run.task_key and a.run.task_key == b.run.task_key
    if (
        not shared
        and not is_related
        and a.run.id != b.run.forked_from_id
        and b.run.id != a.run.forked_from_id
    ):
        raise Invalid("the two runs share no prompt: compare forks, or trials of one task", field="b")
    first, second = (_side(each, len(said) - shared, unit) for each, said in zip((a, b), spoken, strict=True))
    if not first.steps or not second.steps:
        cause = "answer one prompt with different turns" if unit == Unit.TURN else "differ in any step"
        raise Invalid(f"the two runs do not {cause}", field="b")
    return first, second


def have_one_prompt(a: Side, b: Side) -> bool:
    """Otherwise no format can hold the two as a pair."""
    first, second = a.prompt, b.prompt
    return 0 < len(first) == len(second) == chat.shared_length(first, second)


def part_at_a_turn(a: list[Json], b: list[Json]) -> bool:
    """DPO compares what a model said, so it cannot use runs that part at a user's message or a result."""
    return a[0]["role"] == b[0]["role"] == "assistant"


def limit_of(a: Side, b: Side) -> str:
    """What a person who ranks the two should know of the rows that it gives. Blank if it gives all."""
    if not have_one_prompt(a, b):
        return "no training rows, because the two sides were given different prompts"
    if not part_at_a_turn(a.messages, b.messages):
        return "no DPO rows, only reward rows, because the two runs part before the model speaks"
    return ""


def _without_instructions(transcript: Transcript) -> list[Json]:
    whole = transcript.opening + transcript.own
    return whole[
        next((n for n, each in enumerate(whole) if each["role"] not in ("system", "developer")), 0) :
    ]


def _side(transcript: Transcript, left: int, unit: str) -> Side:
    start = max(0, len(transcript.own) - left)
    return Side(transcript, start, start + 1 if unit == Unit.TURN else max(transcript.steps, default=0) + 1)
