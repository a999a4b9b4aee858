"""Aligns two conversations for a side-by-side comparison."""

import json
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import takewhile, zip_longest

from runs.conversation.messages import DisplayMessage
from runs.protocol import strict_json
from runs.protocol.strict_json import Json
from runs.schema_forms import show_arguments

SHORT_CHARACTERS = 400


@dataclass(frozen=True)
class ComparedPair:
    left: DisplayMessage | None
    right: DisplayMessage | None

    @property
    def is_same(self) -> bool:
        return self.left == self.right

    @property
    def differences(self) -> str:
        """A marked-up diff, if the two sides are too long to compare by eye."""
        if not (self.left and self.right) or self.is_same or self.left.role != self.right.role:
            return ""
        before, after = _as_fields(self.left), _as_fields(self.right)
        changed = [key for key in before if key in after and not strict_json.same(before[key], after[key])]
        if not changed or len(strict_json.dumps([before, after])) < SHORT_CHARACTERS:
            return ""
        return show_arguments(
            {key: after[key] for key in changed}, None, {key: before[key] for key in changed}
        )


def _as_fields(message: DisplayMessage) -> Json:
    calls = {
        f"call {number}: {name}": json.loads(written)
        for number, (name, written) in enumerate(message.calls, 1)
    }
    return {"text": message.text} | calls


def line_up(
    left: list[DisplayMessage], right: list[DisplayMessage]
) -> tuple[list[DisplayMessage], list[ComparedPair]]:
    """Return the shared prefix, and the remaining messages in pairs. Equal messages share a pair."""
    shared = [pair[0] for pair in takewhile(lambda pair: pair[0] == pair[1], zip(left, right, strict=False))]
    left, right = left[len(shared) :], right[len(shared) :]
    rows = []
    for _, start, stop, other_start, other_stop in SequenceMatcher(None, left, right).get_opcodes():
        rows += [ComparedPair(*pair) for pair in zip_longest(left[start:stop], right[other_start:other_stop])]
    return shared, rows
