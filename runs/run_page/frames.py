"""The frames that a socket sends. Each holds the parts that changed, rendered once for all viewers."""

from runs.masking.readers import Reader
from runs.models.masking import unmasked
from runs.protocol.masker import Masker
from runs.protocol.strict_json import Json
from runs.run_page.page import Page
from runs.run_page.parts import Part, RenderedPart, render_part
from runs.run_page.window import WINDOW, Cursor, Window, last_window

SentCursor = dict[str, tuple[int, int]]


def encode_cursor(cursor: Cursor) -> SentCursor:
    return {run_id.hex[:12]: position for run_id, position in cursor.items()}


class Frames:
    """A frame is `{cursor, parts?, gone?, whole?, newest?}`. static/js/run-live.js applies it."""

    def __init__(self, window: Window) -> None:
        self.page = Page(window)
        self._shown: dict[str, tuple[Part, str | None, RenderedPart]] = {}
        self._cursor: Cursor = {}
        self._reader = Reader()
        self._masker: Masker | None = None

    def next(self, notices: list[Json]) -> Json:
        """Read what changed since the last call. With no change, the frame is a heartbeat."""
        window = self.page.window
        with unmasked():  # Events are merged into what is stored, and only the result is masked.
            is_only_text = window.refresh()
            self.page.transient.update(window, notices)
        if self._masker and not is_only_text:
            self._reader.secrets.catch_up()
        before, self._masker = self._masker, self._reader.masker_of(window.run.id)
        if self._masker is not before:  # A secret that has just become known may be on the page already.
            self.page.clear_cache()
        with self._reader.reading():
            return self._render(force=self._masker is not before)

    def _render(self, *, force: bool) -> Json:
        window = self.page.window
        before, self._shown = self._shown, {}
        last_in: dict[str, str] = {}
        placed: set[str] = set()
        entries = []
        for part in self.page.parts():
            after, last_in[part.inside] = last_in.get(part.inside), part.id
            old, old_after, old_rendered = before.get(part.id, (None, None, None))
            is_current = old and old.cache_key == part.cache_key and not force
            rendered = old_rendered if is_current and old_rendered else render_part(part)
            self._shown[part.id] = (part, after, rendered)
            # A part that follows a moved one has to move with it.
            moved = old is not None and (old.inside != part.inside or old_after != after or after in placed)
            if moved:
                placed.add(part.id)
            if moved or rendered != old_rendered:
                entries.append(self._entry(part.id, with_html=rendered != old_rendered))
        advanced = {id: at for id, at in window.cursor.items() if self._cursor.get(id) != at}
        self._cursor = window.cursor
        changes = {"parts": entries, "gone": sorted(before.keys() - self._shown.keys())}
        head = self._head(advanced or {window.run.id: window.cursor[window.run.id]})
        return head | {name: value for name, value in changes.items() if value}

    def catch_up(self, cursor: SentCursor) -> Json:
        """Every part's place and digest, and the HTML of those that changed after the viewer's cursor."""

        def is_newer(part: Part) -> bool:
            if part.changed is None:
                return True
            run_id, seq, version = part.changed
            seen_seq, seen_version = cursor.get(run_id.hex[:12], (-1, -1))
            return seq > seen_seq or version > seen_version

        parts = [part for part, _, _ in self._shown.values() if not part.is_transient]
        entries = [self._entry(part.id, with_html=is_newer(part)) for part in parts]
        return self._head(self._cursor) | {"parts": entries, "whole": True}

    def _entry(self, part_id: str, *, with_html: bool) -> Json:
        part, after, rendered = self._shown[part_id]
        entry: Json = {"id": part_id, "in": part.inside, "after": after, "digest": rendered.digest}
        if part.is_transient:
            entry["transient"] = True
        return entry | {"html": rendered.opening + rendered.closing} if with_html else entry

    def _head(self, cursor: Cursor) -> Json:
        window = self.page.window
        is_full = window.total > window.start + WINDOW
        return {"cursor": encode_cursor(cursor)} | ({"newest": last_window(window.total)} if is_full else {})
