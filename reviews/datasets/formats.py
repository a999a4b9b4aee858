"""The training formats. Each turns one run's examples into drafts of rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from reviews.datasets.examples import Examples, Origin, Pair, TrainingTurn
from reviews.datasets.record import Record
from reviews.datasets.report import Unusable
from reviews.datasets.wire import Writer, as_text, tools_as_text
from reviews.labelling import chat
from reviews.labelling.pairs import diverge_at_a_turn
from reviews.labelling.row_rule import ONLY_MASKED
from reviews.models.annotations import Label
from runs.protocol import strict_json
from runs.protocol.errors import NotFound
from runs.protocol.strict_json import Json


@dataclass(frozen=True)
class RowDraft:
    write: Callable[[], Json]  # Gives the row, or raises `Unusable`.
    origin: Origin


def _completion(turn: TrainingTurn, **more: bool) -> Json:
    writer = Writer(for_openai=False)
    prompt, completion = writer.write(turn.prompt), writer.write([turn.message])
    return {"prompt": prompt, "completion": completion, **more, "tools": strict_json.dumps(turn.tools)}


def _sft(examples: Examples) -> Iterator[RowDraft]:
    for turn in examples.targets(with_bad=False):
        yield RowDraft(partial(_completion, turn), turn.origin)


def _kto(examples: Examples) -> Iterator[RowDraft]:
    for turn in examples.targets(with_bad=True):
        yield RowDraft(partial(_completion, turn, label=turn.label == Label.GOOD), turn.origin)


def _both_sides(pair: Pair, *, for_openai: bool) -> tuple[list[Json], list[Json], list[Json]]:
    if chat.shared_length(pair.chosen, pair.rejected) == len(pair.chosen) == len(pair.rejected):
        raise Unusable(ONLY_MASKED)
    writer = Writer(for_openai=for_openai)
    prompt = writer.write(pair.prompt)
    chosen, rejected = writer.branch().write(pair.chosen), writer.branch().write(pair.rejected)
    if "reasoning_content" not in chosen[0]:
        # A correction has none, and the pair should not teach that thinking is the mistake.
        rejected[0].pop("reasoning_content", None)
    return prompt, chosen, rejected


def _reward_row(pair: Pair) -> Json:
    prompt, chosen, rejected = _both_sides(pair, for_openai=False)
    return {"prompt": prompt, "chosen": chosen, "rejected": rejected, "tools": strict_json.dumps(pair.tools)}


def _dpo_row(pair: Pair) -> Json:
    if not diverge_at_a_turn(pair.chosen, pair.rejected):
        raise Unusable("comparisons of runs that part before the model speaks (the reward format takes them)")
    return _reward_row(pair)


def _openai_dpo_row(pair: Pair) -> Json:
    if len(pair.chosen) > 1 or len(pair.rejected) > 1:
        raise Unusable("comparisons of more than one turn a side")
    prompt, chosen, rejected = _both_sides(pair, for_openai=True)
    given = {"messages": prompt, "tools": pair.tools}
    return {"input": given, "preferred_output": chosen, "non_preferred_output": rejected}


def _pairs(write: Callable[[Pair], Json], examples: Examples) -> Iterator[RowDraft]:
    for pair in examples.pairs():
        yield RowDraft(partial(write, pair), pair.origin)


def _continues(earlier: TrainingTurn, later: TrainingTurn) -> bool:
    length = len(earlier.prompt) + 1
    return later.tools == earlier.tools and later.prompt[:length] == [*earlier.prompt, earlier.message]


def _chains(
    turns: Iterable[TrainingTurn], fits: Callable[[TrainingTurn, TrainingTurn], bool]
) -> Iterator[list[TrainingTurn]]:
    chain: list[TrainingTurn] = []
    for turn in turns:
        if chain and not fits(chain[-1], turn):
            yield chain
            chain = []
        chain.append(turn)
    if chain:
        yield chain


def _origin_of(chain: list[TrainingTurn]) -> Origin:
    origins = [turn.origin for turn in chain]
    return replace(
        origins[-1],
        indexes=tuple(index for each in origins for index in each.indexes),
        reasons=tuple(dict.fromkeys(reason for each in origins for reason in each.reasons)),
    )


def _openai_sft_row(chain: list[TrainingTurn]) -> Json:
    last, trained = chain[-1], {len(turn.prompt) for turn in chain}
    messages = Writer(for_openai=True).write([*last.prompt, last.message])
    for position, message in enumerate(messages):
        if message["role"] == "assistant":
            message["weight"] = int(position in trained)
    return {"messages": messages, "tools": last.tools}


def _openai_sft(examples: Examples) -> Iterator[RowDraft]:
    """Consecutive good turns share a row while each one's prompt continues the previous turn."""
    for chain in _chains(examples.targets(with_bad=False), _continues):
        yield RowDraft(partial(_openai_sft_row, chain), _origin_of(chain))


def _is_next_step(earlier: TrainingTurn, later: TrainingTurn) -> bool:
    between = later.prompt[len(earlier.prompt) + 1 :]
    return _continues(earlier, later) and all(message["role"] != "assistant" for message in between)


def _steps_row(chain: list[TrainingTurn]) -> Json:
    # A step's text opens with what the model read since the last one, and ends with what it did.
    starts = [len(chain[0].prompt), *(len(turn.prompt) + 1 for turn in chain[:-1])]
    return {
        "prompt": tools_as_text(chain[0].tools) + as_text(chain[0].prompt),
        "completions": [
            as_text([*turn.prompt[at:], turn.message]) for turn, at in zip(chain, starts, strict=True)
        ],
        "labels": [turn.label != Label.BAD for turn in chain],
    }


def _steps(examples: Examples) -> Iterator[RowDraft]:
    for chain in _chains(examples.labelled_steps(), _is_next_step):
        yield RowDraft(partial(_steps_row, chain), _origin_of(chain))


@dataclass(frozen=True)
class Format:
    purpose: str
    columns: str
    advice: str
    drafts: Callable[[Examples], Iterator[RowDraft]] | None = None  # None for whole runs.
    has_origin: bool = True  # As a column. Hosted fine-tuning services may refuse keys that they do not know.


_PAIR_COLUMNS = "prompt, chosen, rejected, tools, origin"
_GOOD = "Approve or edit a tool call in the inbox, or label a step good or correct it under Annotate."
_PAIRS = "Edit a tool call in the inbox, or correct a step or compare two runs under Annotate."
_ANY = "Approve, edit or deny a tool call in the inbox, or label a step good or bad under Annotate."

FORMATS = {
    "sft": Format("Good turns, for TRL's SFTTrainer", "prompt, completion, tools, origin", _GOOD, _sft),
    "dpo": Format("Pairs, for TRL's DPOTrainer", _PAIR_COLUMNS, _PAIRS, partial(_pairs, _dpo_row)),
    "kto": Format(
        "Good and bad turns, for TRL's KTOTrainer", "prompt, completion, label, tools, origin", _ANY, _kto
    ),
    "reward": Format("Pairs, for TRL's RewardTrainer", _PAIR_COLUMNS, _PAIRS, partial(_pairs, _reward_row)),
    "steps": Format(
        "Step labels, for a process reward model", "prompt, completions, labels, origin", _ANY, _steps
    ),
    "openai-sft": Format(
        "Good turns, in OpenAI's fine-tuning format, which Azure and others read",
        "messages, tools",
        _GOOD,
        _openai_sft,
        has_origin=False,
    ),
    "openai-dpo": Format(
        "Pairs, in OpenAI's preference format, which Azure and others read",
        "input, preferred_output, non_preferred_output",
        _PAIRS,
        partial(_pairs, _openai_dpo_row),
        has_origin=False,
    ),
    "trajectories": Format(
        "Whole runs, which Sayso can import again",
        ", ".join(Record.model_fields),
        "Run an agent, or bring runs in with `sayso import`.",
        has_origin=False,
    ),
}


def find_format(name: str) -> Format:
    if name not in FORMATS:
        raise NotFound(f"there is no '{name[:50]}'; choose one of: {', '.join(FORMATS)}", field="format")
    return FORMATS[name]
