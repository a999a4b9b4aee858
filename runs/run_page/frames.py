"""What a socket sends: the parts that changed, each drawn once whoever is watching."""

from runs.masking.readers import Reader
from runs.models.masking import unmasked
from runs.protocol.masker import Masker
from runs.protocol.strict_json import Json
from runs.run_page.page import Page
from runs.run_page.parts import Drawing, Part, draw
from runs.run_page.window import WINDOW, Cursor, Window, last_window

SentCursor = dict[str, tuple[int, int]]


def show_cursor(cursor: Cursor) -> SentCursor:
    return {run_id.hex[:12]: position for run_id, position in cursor.items()}


class Frames:
    """A frame is `{cursor, parts?, gone?, whole?, newest?}`. static/js/run.js applies it."""

    def __init__(self, scene: Window) -> None:
        self.page = Page(scene)
        self._shown: dict[str, tuple[Part, str | None, Drawing]] = {}
        self._cursor: Cursor = {}
        self._reader = Reader()
        self._masker: Masker | None = None

    def next(self, notices: list[Json]) -> Json:
        """Read what changed since the last call. With no change, the frame is a heartbeat."""
        scene = self.page.scene
        with unmasked():  # Events are merged into what is stored, and only the result is masked.
            is_only_text = scene.refresh()
            self.page.passing.update(scene, notices)
        if self._masker and not is_only_text:
            self._reader.secrets.catch_up()
        before, self._masker = self._masker, self._reader.masker_of(scene.run.id)
        if self._masker is not before:  # A secret that has just become known may be on the page already.
            self.page.forget_parts()
        with self._reader.reading():
            return self._draw(redraw=self._masker is not before)

    def _draw(self, *, redraw: bool) -> Json:
        scene = self.page.scene
        before, self._shown = self._shown, {}
        last_in: dict[str, str] = {}
        placed: set[str] = set()
        entries = []
        for part in self.page.parts():
            after, last_in[part.inside] = last_in.get(part.inside), part.id
            old, old_after, old_drawing = before.get(part.id, (None, None, None))
            is_current = old and old.stamp == part.stamp and not redraw
            drawing = old_drawing if is_current and old_drawing else draw(part)
            self._shown[part.id] = (part, after, drawing)
            # A part that follows a moved one has to move with it.
            moved = old is not None and (old.inside != part.inside or old_after != after or after in placed)
            if moved:
                placed.add(part.id)
            if moved or drawing != old_drawing:
                entries.append(self._entry(part.id, with_html=drawing != old_drawing))
        moved_on = {id: at for id, at in scene.cursor.items() if self._cursor.get(id) != at}
        self._cursor = scene.cursor
        frame = {"parts": entries, "gone": sorted(before.keys() - self._shown.keys())}
        return self._head(moved_on or {scene.run.id: scene.cursor[scene.run.id]}) | {
            name: value for name, value in frame.items() if value
        }

    def catch_up(self, cursor: SentCursor) -> Json:
        """Every part's place and digest, and the HTML of those that changed after the reader's cursor."""

        def is_news(part: Part) -> bool:
            if part.changed is None:
                return True
            run_id, seq, version = part.changed
            seen_seq, seen_version = cursor.get(run_id.hex[:12], (-1, -1))
            return seq > seen_seq or version > seen_version

        parts = [part for part, _, _ in self._shown.values() if not part.is_transient]
        entries = [self._entry(part.id, with_html=is_news(part)) for part in parts]
        return self._head(self._cursor) | {"parts": entries, "whole": True}

    def _entry(self, part_id: str, *, with_html: bool) -> Json:
        part, after, drawing = self._shown[part_id]
        entry = {"id": part_id, "in": part.inside, "after": after, "digest": drawing.digest}
        if part.is_transient:
            entry["transient"] = True  # type: ignore[assignment]
        return entry | {"html": drawing.html} if with_html else entry

    def _head(self, cursor: Cursor) -> Json:
        scene = self.page.scene
        is_full = scene.total > scene.start + WINDOW
        return {"cursor": show_cursor(cursor)} | ({"newest": last_window(scene.total)} if is_full else {})
