"""The parts of the transcript, and of its outline."""

from collections.abc import Iterator
from functools import partial
from itertools import takewhile

from django.template.loader import render_to_string

from runs.conversation.values import content_of, one_line
from runs.models import Driver, HitlRequest, Invocation, State
from runs.protocol import kinds
from runs.run_page.calls import describe_request
from runs.run_page.kinds import kind_of, role_of
from runs.run_page.markup import Markup, outline_line, passage_of_text
from runs.run_page.parts import Part
from runs.run_page.prose import passages
from runs.run_page.status import item_mark, request_mark
from runs.run_page.transient import TransientBlocks
from runs.run_page.tree import Item, arrange
from runs.run_page.window import MAX_DEPTH, Window, key_of
from runs.text import MARKDOWN_CHARACTERS

# A window's texts share this many characters. Once they are spent, later ones fold, as prompts always do.
WINDOW_CHARACTERS = 250_000
FOLDED_CHARACTERS = 1_500

Stamp = tuple[object, object]


class Transcript:
    def __init__(self, scene: Window, passing: TransientBlocks) -> None:
        self.scene, self.passing = scene, passing
        self.markup = Markup(scene)
        self.characters_left = WINDOW_CHARACTERS
        # By item: its stamp, its parts, and the characters that it shows.
        self._made: dict[str, tuple[object, list[Part], int]] = {}

    def parts(self) -> Iterator[Part]:
        self.characters_left = WINDOW_CHARACTERS
        earlier, self._made = self._made, {}
        top = arrange(self.scene, self.passing.blocks)
        stack: list[tuple[Item | HitlRequest, Item | None, str, int]]
        # The input has a slot of its own, and the instructions that open a run came before it.
        opening = 0 if self.scene.start else len(list(takewhile(_is_instruction, top)))
        stack = [
            (entry, None, "slot-instructions" if position < opening else "slot-transcript", 0)
            for position, entry in reversed(list(enumerate(top)))
        ]
        while stack:
            entry, owner, inside, depth = stack.pop()
            if isinstance(entry, HitlRequest):
                yield from self._request(
                    entry, owner if owner and entry in owner.requests else None, inside, depth
                )
                continue
            stamp = self._stamp(entry, inside, depth)
            made = earlier.get(entry.id)
            left = self.characters_left
            if made is None or made[0] != stamp:
                made = (stamp, list(self._item(entry, inside, depth, stamp)), left - self.characters_left)
            self._made[entry.id], self.characters_left = made, left - made[2]
            yield from made[1]
            if depth < MAX_DEPTH:
                inside, depth = f"{entry.id}-in", depth + 1
            stack += [(child, entry, inside, depth) for child in reversed(entry.children)]

    def _stamp(self, item: Item, inside: str, depth: int) -> Stamp:
        """All that its look depends on: first its own data, then its circumstances."""
        room = item.kind == "text" and min(max(self.characters_left, FOLDED_CHARACTERS), MARKDOWN_CHARACTERS)
        data = (item.block.last_seq, self.passing.changes.get(key_of(item.block)), room)
        result = item.result and (item.result.block_id, item.result.last_seq)
        requests = [hitl_request.version for hitl_request in item.requests]
        child = item.child_run and (item.child_run.version, item.child_run.shown_state)
        return data, (item.block.pk, result, requests, child, item.step, item.run.has_ended, inside, depth)

    def _item(self, item: Item, inside: str, depth: int, stamp: Stamp) -> Iterator[Part]:
        version = max((hitl_request.version for hitl_request in item.requests), default=0)
        is_unnumbered = (
            item.child_run or (item.block.pk or 0) < 0 or key_of(item.block) in self.passing.changes
        )
        changed = None if is_unnumbered else (item.run.id, item.last_seq, version)
        name, kind = kind_of(item)
        if name == "text" and item.kind not in kinds.templates:
            yield from self._text(item, inside, stamp)
        else:
            yield Part(
                item.id, inside, stamp, partial(self.markup.step, item), changed, True, item.is_transient
            )
        if not item.is_transient and (title := kind.title(item)):
            mark = item_mark(item)
            line = partial(self.markup.outline_line, item, title, mark, depth)
            yield Part(f"o{item.id}", "slot-outline", (title, mark, stamp[1]), line, changed)

    def _text(self, item: Item, inside: str, stamp: Stamp) -> Iterator[Part]:
        """A heading that seldom changes, then the text itself in parts of its own."""
        text, mark = content_of(item.data), item_mark(item)
        is_open = mark.tone == "busy" or not (mark.word or item.run.has_ended)
        is_prompt = role_of(item) not in ("", "assistant", "agent")
        most = FOLDED_CHARACTERS if is_prompt else max(FOLDED_CHARACTERS, self.characters_left)
        shown = text[: MARKDOWN_CHARACTERS if mark.tone == "busy" else min(most, MARKDOWN_CHARACTERS)]
        self.characters_left -= len(shown)
        changed = None if is_open else (item.run.id, item.block.last_seq, 0)
        heading = partial(self.markup.step, item)
        yield Part(
            item.id,
            inside,
            (mark, stamp[1], item.data.get("is_edited"), role_of(item)),
            heading,
            changed,
            True,
            item.is_transient,
        )
        pieces = passages(shown) if is_open and not is_prompt else [shown]
        for number, piece in enumerate(pieces):
            passage = partial(passage_of_text, piece, is_prompt)
            yield Part(
                f"{item.id}-{number}", f"{item.id}-in", piece, passage, changed, False, item.is_transient
            )
        if len(shown) < len(text) and not item.is_transient:
            rest = partial(self.markup.rest_of_text, item, len(text))
            yield Part(f"{item.id}-rest", f"{item.id}-in", len(text), rest, changed)

    def _request(
        self, hitl_request: HitlRequest, owner: Item | None, inside: str, depth: int
    ) -> Iterator[Part]:
        part_id, changed = f"r-{hitl_request.id.hex}", (hitl_request.invocation_id, 0, hitl_request.version)
        run = self.scene.runs[hitl_request.invocation_id]
        stamp = (hitl_request.version, owner and owner.id, depth, _may_still_report(run))

        def draw() -> tuple[str, str]:
            context = describe_request(hitl_request, owner) | {"is_replay": self.scene.is_replay}
            context["is_unknown"] = not _may_still_report(run)
            tone = request_mark(hitl_request).tone
            attached = " run-attached" if owner and owner.kind in ("tool_use", "hitl") else ""
            return f"run-step run-request run-{tone}{attached}", render_to_string(
                "runs/request.html", context
            )

        yield Part(part_id, inside, stamp, draw, changed)
        if owner is None:
            title = hitl_request.tool_name or one_line(hitl_request.hitl_type.replace("_", " ").capitalize())
            url = f"{self.scene.run.get_absolute_url()}?request={hitl_request.id}"
            line = partial(
                outline_line,
                url,
                part_id,
                f"{title} · {hitl_request.outcome}",
                request_mark(hitl_request),
                depth,
            )
            yield Part(f"o{part_id}", "slot-outline", stamp, line, changed)


def _is_instruction(entry: Item | HitlRequest) -> bool:
    return isinstance(entry, Item) and entry.kind == "text" and role_of(entry) in ("system", "developer")


def _may_still_report(run: Invocation) -> bool:
    """Whether Sayso knows that a call which has started is still under way."""
    if run.driver == Driver.AGUI:
        return run.state in (State.QUEUED, State.RUNNING)
    return run.driver == Driver.HOSTED and not run.has_ended
