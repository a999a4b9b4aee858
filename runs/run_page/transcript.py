"""The parts of the transcript, and of its outline."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import takewhile

from django.template.loader import render_to_string

from runs.conversation.messages import urls_of
from runs.conversation.values import content_of, one_line
from runs.models import Driver, HitlRequest, Invocation, State
from runs.protocol import kinds
from runs.run_page.calls import describe_request
from runs.run_page.kinds import kind_of, role_of
from runs.run_page.markup import (
    render_item_line,
    render_line,
    render_read_more,
    render_step,
    render_text,
)
from runs.run_page.parts import Change, Part
from runs.run_page.status import item_mark, mark_of
from runs.run_page.transient import TransientBlocks
from runs.run_page.tree import Item, build_tree
from runs.run_page.window import MAX_DEPTH, Window, key_of
from runs.text import MARKDOWN_CHARACTERS

# A window's texts share this many characters. Later texts are folded, as prompts always are.
WINDOW_CHARACTERS = 250_000
FOLDED_CHARACTERS = 1_500
MIN_PIECE, MAX_PIECE = 300, 2_000

_FENCE = re.compile(r" {0,3}(`{3,20}|~{3,20})")
_LINES = re.compile(rf"[^\n]{{0,{MAX_PIECE}}}\n|[^\n]{{1,{MAX_PIECE}}}(?: |\Z)|[^\n]{{1,{MAX_PIECE}}}")

CacheKey = tuple[object, object]


class Transcript:
    def __init__(self, window: Window, transient: TransientBlocks) -> None:
        self.window, self.transient = window, transient
        self.characters_left = WINDOW_CHARACTERS
        # By item id: its cache key, its parts, and how many characters they show.
        self._cache: dict[str, tuple[object, list[Part], int]] = {}

    def parts(self) -> Iterator[Part]:
        self.characters_left = WINDOW_CHARACTERS
        earlier, self._cache = self._cache, {}
        top = build_tree(self.window, self.transient.blocks)
        stack: list[tuple[Item | HitlRequest, Item | None, str, int]]
        # The input has a slot of its own, and the instructions that open a run came before it.
        opening = 0 if self.window.start else len(list(takewhile(_is_instruction, top)))
        stack = [
            (entry, None, "slot-instructions" if position < opening else "slot-transcript", 0)
            for position, entry in reversed(list(enumerate(top)))
        ]
        while stack:
            entry, owner, inside, depth = stack.pop()
            if isinstance(entry, HitlRequest):
                owner = owner if owner and entry in owner.requests else None
                yield from self._request(entry, owner, inside, depth)
                continue
            cache_key = self._cache_key(entry, inside, depth)
            cached = earlier.get(entry.id)
            left = self.characters_left
            if cached is None or cached[0] != cache_key:
                cached = (
                    cache_key,
                    list(self._item(entry, inside, depth, cache_key)),
                    left - self.characters_left,
                )
            self._cache[entry.id], self.characters_left = cached, left - cached[2]
            yield from cached[1]
            if depth < MAX_DEPTH:
                inside, depth = f"{entry.id}-in", depth + 1
            stack += [(child, entry, inside, depth) for child in reversed(entry.children)]

    def _cache_key(self, item: Item, inside: str, depth: int) -> CacheKey:
        """Everything that the item's HTML depends on: first its own data, then its surroundings."""
        allowance = item.kind == "text" and min(
            max(self.characters_left, FOLDED_CHARACTERS), MARKDOWN_CHARACTERS
        )
        data = (item.block.last_seq, self.transient.changes.get(key_of(item.block)), allowance)
        result = item.result and (item.result.block_id, item.result.last_seq)
        requests = [hitl_request.version for hitl_request in item.requests]
        child = item.child_run and (item.child_run.version, item.child_run.shown_state)
        return data, (item.block.pk, result, requests, child, item.step, item.run.has_ended, inside, depth)

    def _item(self, item: Item, inside: str, depth: int, cache_key: CacheKey) -> Iterator[Part]:
        version = max((hitl_request.version for hitl_request in item.requests), default=0)
        has_no_seq = (
            item.child_run or (item.block.pk or 0) < 0 or key_of(item.block) in self.transient.changes
        )
        changed = None if has_no_seq else (item.run.id, item.last_seq, version)
        name, kind = kind_of(item)
        if name == "text" and item.kind not in kinds.templates:
            yield from self._text(item, inside, cache_key)
        else:
            yield self._step(item, inside, cache_key, changed)
        if not item.is_transient and (title := kind.title(item)):
            mark = item_mark(item)
            line = partial(render_item_line, self.window, item, title, mark, depth)
            yield Part(f"o{item.id}", "slot-outline", (title, mark, cache_key[1]), line, changed)

    def _step(self, item: Item, inside: str, cache_key: object, changed: Change | None) -> Part:
        render = partial(render_step, self.window, item)
        return Part(item.id, inside, cache_key, render, changed, item.is_transient, nests=True)

    def _text(self, item: Item, inside: str, cache_key: CacheKey) -> Iterator[Part]:
        """A heading that seldom changes, then the text in separate parts."""
        text, mark = content_of(item.data), item_mark(item)
        is_open = mark.tone == "busy" or not (mark.label or item.run.has_ended)
        is_prompt = role_of(item) not in ("", "assistant", "agent")
        most = FOLDED_CHARACTERS if is_prompt else max(FOLDED_CHARACTERS, self.characters_left)
        shown = text[: MARKDOWN_CHARACTERS if mark.tone == "busy" else min(most, MARKDOWN_CHARACTERS)]
        self.characters_left -= len(shown)
        changed = None if is_open else (item.run.id, item.block.last_seq, 0)
        yield self._step(
            item, inside, (mark, cache_key[1], item.data.get("is_edited"), role_of(item)), changed
        )
        pieces = split_markdown(shown) if is_open and not is_prompt else [shown]
        for number, piece in enumerate(pieces):
            render = partial(render_text, piece, is_prompt)
            yield Part(f"{item.id}-{number}", f"{item.id}-in", piece, render, changed, item.is_transient)
        if len(shown) < len(text) and not item.is_transient:
            rest = partial(render_read_more, self.window, item, len(text))
            yield Part(f"{item.id}-rest", f"{item.id}-in", len(text), rest, changed)

    def _request(
        self, hitl_request: HitlRequest, owner: Item | None, inside: str, depth: int
    ) -> Iterator[Part]:
        part_id, changed = f"r-{hitl_request.id.hex}", (hitl_request.invocation_id, 0, hitl_request.version)
        run = self.window.runs[hitl_request.invocation_id]
        mark = mark_of("waiting" if hitl_request.is_pending else hitl_request.outcome)
        cache_key = (hitl_request.version, owner and owner.id, depth, _may_still_report(run))

        def render() -> tuple[str, str]:
            context = describe_request(hitl_request, owner)
            context |= {"is_replay": self.window.is_replay, "is_unknown": not _may_still_report(run)}
            html = render_to_string("runs/request.html", context)
            attached = " run-attached" if owner and owner.kind in ("tool_use", "hitl") else ""
            return f"run-step run-request run-{mark.tone}{attached}", html

        yield Part(part_id, inside, cache_key, render, changed)
        if owner is None:
            title = hitl_request.tool_name or one_line(hitl_request.hitl_type.replace("_", " ").capitalize())
            url = f"{urls_of(self.window.run.id)['run']}?request={hitl_request.id}"
            line = partial(render_line, url, part_id, f"{title} · {hitl_request.outcome}", mark, depth)
            yield Part(f"o{part_id}", "slot-outline", cache_key, line, changed)


def split_markdown(text: str) -> list[str]:
    """Split streamed Markdown, between paragraphs if possible, so that a frame renders only its end."""
    found, current, fence, opening, after_blank = [], "", "", "", False
    for line in _LINES.findall(text):
        between_paragraphs = after_blank and not fence and not line[0].isspace()
        if len(current) >= (MIN_PIECE if between_paragraphs else MAX_PIECE):
            found.append(current)
            current = opening if fence else ""
        current += line
        after_blank = line.isspace()
        if mark := _FENCE.match(line):
            if not fence:
                fence, opening = mark[1], f"{line[:40].rstrip()}\n"
            elif mark[1].startswith(fence):
                fence = ""
    return [*found, current]


def _is_instruction(entry: Item | HitlRequest) -> bool:
    return isinstance(entry, Item) and entry.kind == "text" and role_of(entry) in ("system", "developer")


def _may_still_report(run: Invocation) -> bool:
    """Whether Sayso knows that a call which has started is still under way."""
    if run.driver == Driver.AGUI:
        return run.state in (State.QUEUED, State.RUNNING)
    return run.driver == Driver.HOSTED and not run.has_ended
