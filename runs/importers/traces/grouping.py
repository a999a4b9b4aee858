"""Divides a trace's model and tool spans among runs: one for the trace, and one for each nested agent."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from runs.importers.traces.spans import Kind, Span
from runs.protocol import limits

TOP = ""  # The key of the trace's own run.


@dataclass(eq=False)
class Group:
    """The spans of one run. `key` is the id of the span that holds them, or else names their agent."""

    key: str
    holder: Span | None = None
    spans: list[Span] = field(default_factory=list)
    children: "list[Group]" = field(default_factory=list)

    def all(self) -> "list[Group]":
        return [self, *(each for child in self.children for each in child.all())]

    def all_spans(self) -> list[Span]:
        return [span for group in self.all() for span in (*group.spans, *filter(None, [group.holder]))]


def in_order(spans: Iterable[Span]) -> list[Span]:
    return sorted(spans, key=lambda span: (span.start, span.end, span.id))


def group_spans(spans: list[Span], placed: Mapping[str, str]) -> Group:
    """The result does not depend on the order of `spans`. Those in `placed` stay in the run with that key."""
    spans = in_order(spans)
    by_id, above = {span.id: span for span in spans}, _nearest_ancestors(spans)
    steps = _without_repeats([s for s in spans if s.kind in (Kind.MODEL, Kind.TOOL)], above, placed)
    # An agent's span holds a run. So does a tool's, if the tool calls a model with no agent's span between.
    holders = {span.id for span in spans if span.kind == Kind.AGENT}
    holders |= {up.id for s in steps if s.kind == Kind.MODEL and (up := above[s.id]) and up.kind == Kind.TOOL}
    paths = _paths(above, holders)

    # While a nested agent's own span has not come, only its name tells its calls from the others.
    names = [span.agent for span in steps if span.agent and not paths[span.id]]
    for span in steps:
        if not paths[span.id] and span.agent and span.agent != names[0]:
            paths[span.id] = (f"agent:{span.agent}",)

    groups = {TOP: Group(TOP)}
    for span in steps:
        group = groups[TOP]
        for key in paths[span.id]:
            if key not in groups:
                group.children.append(groups.setdefault(key, Group(key, by_id.get(key))))
            group = groups[key]
        group.spans.append(span)
    top = _without_wrappers(groups[TOP])
    top.key = TOP
    if placed:
        _keep_places(top, placed, by_id)
    return top


def _nearest_ancestors(spans: list[Span]) -> dict[str, Span | None]:
    """For each span that can be reached from the top, the nearest model, tool or agent span above it."""
    known = {span.id for span in spans}
    below = defaultdict(list)
    for span in spans:
        below[span.parent if span.parent in known else TOP].append(span)
    above: dict[str, Span | None] = {}
    waiting: list[tuple[Span, Span | None]] = [(span, None) for span in below[TOP]]
    while waiting:
        span, nearest = waiting.pop()
        above[span.id] = nearest
        waiting += [(child, nearest if span.kind == Kind.OTHER else span) for child in below[span.id]]
    return above | {span.id: None for span in spans if span.id not in above}  # Those form a cycle.


def _paths(above: dict[str, Span | None], holders: set[str]) -> dict[str, tuple[str, ...]]:
    """The holders above each span, the outermost first. Agents that nest deeper share the deepest run."""
    paths: dict[str, tuple[str, ...]] = {}
    for span_id, nearest in above.items():  # A span comes after its ancestors.
        path = paths[nearest.id] if nearest else ()
        is_held = nearest and nearest.id in holders and len(path) <= limits.DELEGATION_DEPTH
        paths[span_id] = (*path, nearest.id) if nearest and is_held else path
    return paths


def _without_repeats(
    steps: list[Span], above: dict[str, Span | None], placed: Mapping[str, str]
) -> list[Span]:
    """If a framework and the SDK under it are both instrumented, each call has two spans. Keep one."""
    inner: dict[str, list[Span]] = defaultdict(list)
    last_call = None
    for span in steps:
        outer = above[span.id]
        if outer and outer.kind == span.kind and (span.kind == Kind.MODEL or span.name == outer.name):
            inner[outer.id].append(span)
        elif span.kind == Kind.MODEL and last_call and _is_same_call(last_call, span):
            inner[last_call.id].append(span)
        elif span.kind == Kind.MODEL:
            last_call = span
    repeats: set[str] = set()
    for outer in steps:
        if own := inner.get(outer.id):
            has_more = sum(not each.error for each in own) > 1 or (outer.gap and not own[-1].gap)
            keeps_inner = outer.id not in placed and (has_more or any(each.id in placed for each in own))
            repeats.update([outer.id] if keeps_inner and outer.id not in repeats else (e.id for e in own))
    return [span for span in steps if span.id in placed or span.id not in repeats]


def _is_same_call(outer: Span, span: Span) -> bool:
    """LangChain's span is not the parent of its SDK's, but it lasts longer and reports the same tokens."""
    return (
        span.scope != outer.scope and span.end <= outer.end and bool(span.usage) and span.usage == outer.usage
    )


def _without_wrappers(group: Group) -> Group:
    """A group that only holds another, as a workflow around one agent does, gives way to it."""
    group.children = [_without_wrappers(child) for child in group.children]
    return group.children[0] if not group.spans and len(group.children) == 1 else group


def _keep_places(top: Group, placed: Mapping[str, str], by_id: dict[str, Span]) -> None:
    """Move placed spans back to their runs. A new span goes where the placed ones of its group are."""
    groups = {group.key: group for group in top.all()}
    moves = []
    for group in groups.values():
        usual = next((placed[span.id] for span in group.spans if span.id in placed), group.key)
        moves += [(span, placed.get(span.id, usual)) for span in group.spans]
        group.spans = []
    for span, key in moves:
        if key not in groups:
            top.children.append(groups.setdefault(key, Group(key, by_id.get(key))))
        groups[key].spans.append(span)
    for group in groups.values():
        group.spans = in_order(group.spans)
    for group in reversed(top.all()):
        group.children = [child for child in group.children if child.spans or child.children]
