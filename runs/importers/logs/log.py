"""What the readers of logs share: lines go in, and threads of messages come out.

A longer log must give the same threads, each with the same messages first, so that importing it again only
appends. So a reply that spans lines stays in pieces here, and a rewind or a compaction starts a new thread.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from runs.importers.chat import Conversation
from runs.protocol import limits, strict_json
from runs.protocol.chat import content_text
from runs.protocol.errors import Invalid, TooLarge
from runs.protocol.gaps import GAP_KEY, Gap
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import ImportedMessage, Trajectory
from runs.protocol.values import as_number

KINDS_COUNTED = 50
MESSAGE_OVERHEAD = 500  # Roughly what a message takes in memory beside its text.


class Thread(Conversation):
    """One run of a log. Its `key` must be the same in every copy of the log."""

    def __init__(self, log: "Log", key: str, session: str) -> None:
        super().__init__()
        self.log = log
        self.fields = Trajectory([], source_key=key, session_key=session)
        self.spent: dict[str, Json] = {}  # By `reply_id`, so that a repeated count replaces the first.
        self.doubtful_from = 0 if log.has_gap else None  # The first turn that a lost line may have affected.

    def append(self, turn: ImportedMessage) -> None:
        self.log.count_size(turn.body)
        super().append(turn)

    def add_piece(
        self, message: Json, where: str, at: datetime | None, reply_id: str = ""
    ) -> list[ImportedMessage]:
        turns = self.add(message, where, tags=False)
        for turn in turns:
            turn.at, turn.reply_id = at, reply_id if turn.body["role"] == "assistant" else ""
        return turns

    def follow(self, key: str, kept: Iterable[ImportedMessage] = ()) -> "Thread":
        """The thread that goes on from this one, with only `kept` left in the model's context."""
        later = self.log.start(key, self.fields.session_key)
        later.fields.agent, later.fields.model = self.fields.agent, self.fields.model
        later.fields.title, later.fields.metadata = self.title, dict(self.fields.metadata)
        for turn in kept:
            later.append(replace(turn, body=strict_json.clone(turn.body), is_context=True, delegated=[]))
        return later

    @property
    def title(self) -> str:
        texts = (content_text(turn.body["content"]) for turn in self.turns if is_prompt(turn))
        # Programs wrap what they write in the user's role, such as a slash command, in tags.
        return self.fields.title or next((text for text in texts if not text.startswith("<")), "")

    def note_gap(self) -> None:
        if self.doubtful_from is None:
            # The lost line may have been the rest of the reply just before it.
            self.doubtful_from = len(self.turns) - bool(self.turns and self.turns[-1].reply_id)

    def finish(self) -> Trajectory:
        turns = list(self.turns)
        for at in range(len(turns) if self.doubtful_from is None else self.doubtful_from, len(turns)):
            if turns[at].body["role"] == "assistant" and not turns[at].is_context:
                turns[at] = replace(turns[at], body=turns[at].body | {GAP_KEY: str(Gap.UNREAD_LINE)})
        while turns and _is_only_reasoning(turns[-1].body):  # The rest of that reply is yet to be written.
            turns.pop()
        usage: Counter[str] = Counter()
        for spent in self.spent.values():
            usage.update(spent)
        for turn in turns:
            if turn.reply_id in self.spent and not turn.is_context:
                turn.source = turn.source | {"usage": self.spent.pop(turn.reply_id)}
        return replace(self.fields, turns=turns, usage=dict(usage), title=self.title, warnings=self.warnings)


class Log:
    """A format's subclass reads one file's lines in order."""

    def __init__(self) -> None:
        self.threads: list[Thread] = []
        self.skipped: Counter[str] = Counter()
        self.has_gap = False
        self._size = 0

    @staticmethod
    def recognises(line: Json) -> bool:
        """True for a line that no other format would have."""
        raise NotImplementedError

    def read(self, line: Json) -> None:
        """Raises `Invalid` for a message that is not understood. Anything else unknown goes to `skip`."""
        raise NotImplementedError

    def start(self, key: str, session: str) -> Thread:
        self.count_size({})
        self.threads.append(thread := Thread(self, key, session))
        return thread

    def note_gap(self) -> None:
        """A line could not be read. It may have held a message of any thread."""
        self.has_gap = True
        for thread in self.threads:
            thread.note_gap()

    def skip(self, kind: str) -> None:
        is_counted = kind in self.skipped or len(self.skipped) < KINDS_COUNTED
        self.skipped[kind[:60] if kind and is_counted else "other"] += 1

    def refuse_or_skip(self, kind: str, *, has_message: bool) -> None:
        """For a line of an unknown type. Skipping one that holds a message would lose a step silently."""
        if has_message:
            raise Invalid(f"a line of the type '{kind[:40]}' holds a message, and is not understood")
        self.skip(kind)

    def count_size(self, body: Json) -> None:
        self._size += len(strict_json.dumps(body)) + MESSAGE_OVERHEAD
        if self._size > limits.LOG_BYTES:
            raise TooLarge(
                f"the log's messages pass {limits.LOG_BYTES // 2**20} MiB, so the rest is not read"
            )

    def trajectories(self) -> Iterator[Trajectory | Invalid]:
        for thread in self.threads:
            trajectory = thread.finish()
            own = (turn for turn in trajectory.turns if not turn.is_context)
            if any(is_prompt(turn) or turn.body["role"] == "assistant" for turn in own):
                yield trajectory


def is_prompt(turn: ImportedMessage) -> bool:
    return turn.body["role"] == "user" and not (turn.is_observation or turn.is_context)


def sub_agent(key: str, name: str, title: str = "") -> Trajectory:
    """Stands for a sub-agent's run, whose messages are in another thread or another file."""
    return Trajectory([], agent=name, title=title, source_key=key)


def object_in(record: Any, *path: str) -> Json:
    """The object at a path of keys, or an empty one. For bookkeeping, whose shape changes with versions."""
    for key in path:
        record = record.get(key) if isinstance(record, dict) else None
    return record if isinstance(record, dict) else {}


def token_usage(counts: Json, given: Iterable[str], written: Iterable[str]) -> Json:
    """Sayso's totals, each the sum of the named counts."""
    totals = {
        name: int(sum(amount_of(counts.get(key)) for key in keys))
        for name, keys in (("input_tokens", given), ("output_tokens", written))
    }
    return {name: total for name, total in totals.items() if total}


def amount_of(value: Any) -> float:
    """A count, a cost or a duration, which an export may quote. Anything else is 0."""
    with suppress(Invalid):
        if 0 < (number := as_number(value, "") or 0) < 2**53:
            return number
    return 0


def _is_only_reasoning(body: Json) -> bool:
    return bool(body.get("reasoning_content")) and not (body["content"] or body.get("tool_calls"))
