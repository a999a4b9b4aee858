"""What people said about a turn, and so the outcome of a candidate's turn in its place. It makes no query."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from reviews.labelling import chat
from reviews.labelling.chat import Call
from reviews.models.annotations import Preference
from reviews.models.evals import Outcome
from runs.protocol import strict_json
from runs.protocol.masker import restore
from runs.protocol.strict_json import Json

Mask = Callable[
    [str, Any], Any
]  # From a tool's name and arguments to the arguments as a candidate sees them.


@dataclass
class Judgement:
    """Turns are held unmasked. A match that counts against the candidate ignores masked values, which it
    could only invent. A match in its favour takes the mask or the real value, and nothing else."""

    original: Json
    is_bad: bool
    mask: Mask
    wanted: list[Json] = field(default_factory=list)
    approved: list[Json] = field(default_factory=list)
    stopped_calls: list[Call] = field(default_factory=list)
    compared: list[tuple[Json, str]] = field(default_factory=list)  # Earlier candidates, and the choice.
    compares_text: bool = False  # A correction changed only the text, so the calls cannot tell the two apart.

    @classmethod
    def of_turn(
        cls, original: Json, is_bad: bool, better: Sequence[Json], mask: Mask, refused: Sequence[Call] = ()
    ) -> "Judgement":
        """`refused` are the calls that reviewers denied or edited. With none, all calls count as bad."""
        judgement = cls(original, is_bad, mask, wanted=list(better), approved=[] if is_bad else [original])
        if is_bad:
            kept = [call for turn in better for call in judgement.calls_of(turn)]
            judgement.stopped_calls = [
                call
                for call in refused or judgement.calls_of(original)
                if not any(judgement.is_alike(call, other) for other in kept)
            ]
            judgement.compares_text = any(
                judgement._matches(turn, original, judgement.is_alike) for turn in better
            )
        return judgement

    def calls_of(self, turn: Json) -> list[Call]:
        """Calls that are written as text count only for an agent that reads them from there."""
        reads_text = not chat.calls_in(self.original) and chat.calls_in_text(self.original)
        return chat.calls_in(turn) or (chat.calls_in_text(turn) if reads_text else [])

    def outcome_of(self, turn: Json) -> Outcome:
        for outcome, judged in ((Outcome.FIXED, self.wanted), (Outcome.KEPT, self.approved)):
            if any(self._matches(turn, each, self._is_same) for each in judged):
                return outcome
        if self.is_bad and self._matches(turn, self.original, self.is_alike):
            return Outcome.REPEATED
        if any(self.is_alike(call, each) for call in self.calls_of(turn) for each in self.stopped_calls):
            return Outcome.REPEATED
        # A tie with a turn that people stopped is as bad as that turn.
        good_choices = (Preference.B,) if self.is_bad else (Preference.B, Preference.TIE)
        rejected = [each for each, choice in self.compared if choice not in good_choices]
        if any(self._matches(turn, each, self.is_alike) for each in rejected):
            return Outcome.REPEATED
        if any(self._matches(turn, each, self._is_same) for each, _ in self.compared):
            return Outcome.FIXED if self.is_bad else Outcome.KEPT
        return Outcome.CHANGED

    def is_alike(self, one: Call, other: Call) -> bool:
        """Whether the calls are equal once both are masked."""
        return one.name == other.name and strict_json.same(self._masked(one), self._masked(other))

    def _is_same(self, made: Call, judged: Call) -> bool:
        if made.name != judged.name or made.arguments is None:
            return False
        unmasked = restore(made.arguments, self._masked(judged), judged.arguments)
        return strict_json.same(unmasked, judged.arguments)

    def _masked(self, call: Call) -> Any:
        return self.mask(call.name, call.raw_arguments if call.arguments is None else call.arguments)

    def _matches(self, turn: Json, judged: Json, is_equal: Callable[[Call, Call], bool]) -> bool:
        """The same calls, as often, in any order. A turn with no call is compared by its text."""
        made, left = self.calls_of(turn), self.calls_of(judged)
        if (self.compares_text or not left) and not is_equal(_text_as_call(turn), _text_as_call(judged)):
            return False
        for call in made:
            position = next((at for at, each in enumerate(left) if is_equal(call, each)), None)
            if position is None:
                return False
            del left[position]
        return not left


def _text_as_call(turn: Json) -> Call:
    """So that text is masked and compared as an argument is."""
    return Call("", "", {"text": " ".join(chat.message_text(turn).split())})
