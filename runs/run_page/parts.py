"""A page as a flat list of parts, each inside a slot of the page or inside another part."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from uuid import UUID

from django.utils.safestring import SafeString, mark_safe

from runs.protocol import strict_json


@dataclass(slots=True)
class Part:
    """`draw` gives its class and its HTML, and is called again only when `stamp` changes."""

    id: str
    inside: str
    stamp: object
    draw: Callable[[], tuple[str, str]]
    changed: tuple[UUID, int, int] | None = None  # The run, `seq` and `version` of its last change.
    nests: bool = False
    is_transient: bool = False


@dataclass(frozen=True, slots=True)
class Drawing:
    opening: str
    closing: str
    digest: str

    @property
    def html(self) -> str:
        return self.opening + self.closing


def draw(part: Part) -> Drawing:
    classes, html = part.draw()
    html = strict_json.storable(html)
    digest = hashlib.blake2b(f"{classes}{html}".encode(), digest_size=5).hexdigest()
    opening = f'<div id="{part.id}" class="{classes}" data-digest="{digest}">{html}'
    if part.nests:
        inside = f'<div id="{part.id}-in" class="run-inside" hx-morph-skip>'
        return Drawing(opening + inside, "</div></div>", digest)
    return Drawing(opening, "</div>", digest)


def fill_slots(parts: Iterable[Part]) -> dict[str, SafeString]:
    """The HTML of each slot, by its name."""
    contents = defaultdict(list)
    for part in parts:
        contents[part.inside].append(part)

    def fill(container: str) -> str:
        drawn = [(draw(part), f"{part.id}-in") for part in contents.get(container, ())]
        return "".join(drawing.opening + fill(inside) + drawing.closing for drawing, inside in drawn)

    return {name[5:]: mark_safe(fill(name)) for name in contents if name.startswith("slot-")}
