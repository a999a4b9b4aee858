"""A page as a flat list of parts, each inside a slot of the page or inside another part."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from uuid import UUID

from django.utils.safestring import SafeString, mark_safe

from runs.protocol import strict_json

Change = tuple[UUID, int, int]  # The run, `seq` and `version` of a part's last change.


@dataclass(slots=True)
class Part:
    """`render` returns the CSS classes and the HTML. It is called again only when `cache_key` changes."""

    id: str
    inside: str
    cache_key: object
    render: Callable[[], tuple[str, str]]
    changed: Change | None = None
    is_transient: bool = False
    nests: bool = False


@dataclass(frozen=True, slots=True)
class RenderedPart:
    opening: str
    closing: str
    digest: str


def render_part(part: Part) -> RenderedPart:
    classes, html = part.render()
    html = strict_json.storable(html)
    digest = hashlib.blake2b(f"{classes}{html}".encode(), digest_size=5).hexdigest()
    opening = f'<div id="{part.id}" class="{classes}" data-digest="{digest}">{html}'
    if part.nests:
        inside = f'<div id="{part.id}-in" class="run-inside" hx-morph-skip>'
        return RenderedPart(opening + inside, "</div></div>", digest)
    return RenderedPart(opening, "</div>", digest)


def fill_slots(parts: Iterable[Part]) -> dict[str, SafeString]:
    """The HTML of each slot, by its name."""
    contents = defaultdict(list)
    for part in parts:
        contents[part.inside].append(part)

    def fill(container: str) -> str:
        children = [(render_part(part), f"{part.id}-in") for part in contents.get(container, ())]
        return "".join(rendered.opening + fill(inside) + rendered.closing for rendered, inside in children)

    return {name[5:]: mark_safe(fill(name)) for name in contents if name.startswith("slot-")}
