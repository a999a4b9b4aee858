"""The form that starts a fork: where to cut the conversation, and what to change before the cut."""

from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect, render

from runs.actions.forks import check_forkable, overrides_of
from runs.agent import Team
from runs.conversation.history import Exchange, bodies, entries_of
from runs.conversation.messages import display_message, exchanges_of
from runs.hosted import registry
from runs.hosted.teams.leading import is_cut_before_plan, state_after_plan
from runs.hosted.workspace.forks import fork_with_files
from runs.models import Invocation
from runs.models.access import ANSWERERS
from runs.protocol import strict_json
from runs.protocol.chat import call_ids
from runs.protocol.errors import Conflict, Invalid, NotFound
from runs.protocol.strict_json import Json
from runs.views.form_base import read_number
from runs.views.pages import PageRequest, page

EDITABLE_EXCHANGES, EARLIER_SHOWN = 3, 50


@page(ANSWERERS, model=Invocation, methods=("GET", "POST"))
def fork_page(request: PageRequest, run: Invocation) -> HttpResponse:
    check_forkable(run)
    if (agent := registry.find(run.agent)) is None:
        raise Conflict(
            f"SAYSO_AGENTS no longer has an agent named '{run.agent}'. Restore it to fork this run."
        )
    exchanges = exchanges_of(run)
    keep = _cut(run, exchanges, request.POST or request.GET)
    kept = bodies(entries_of(exchanges[:keep]))
    edits = _edits(exchanges, request.POST)
    # An edited message stays editable, wherever the cut has moved.
    fixed = min([len(entries_of(exchanges[: max(0, keep - EDITABLE_EXCHANGES)])), *edits])
    while 0 < fixed < len(kept) and kept[fixed]["role"] == "tool":  # A result is named by its call.
        fixed -= 1
    has_fixed_plan = isinstance(agent, Team) and agent.plan is not None
    runs_plan = has_fixed_plan and is_cut_before_plan(exchanges, keep)
    current = {"instructions": agent.instructions, "model": ""} | overrides_of(run)
    initial = current | {"message": ""}
    typed = {name: _as_typed(request.POST.get(name, value)) for name, value in initial.items()}
    fields = _fields(kept, fixed, edits)
    problem = None
    if request.method == "POST" and "cut" not in request.POST:
        overrides = {name: typed[name].strip() for name in current if typed[name] != _as_typed(current[name])}
        state = state_after_plan() if has_fixed_plan and not runs_plan else {}
        try:
            copied, edited = _edited_history(kept, edits, typed["message"])
            forked = fork_with_files(
                run,
                copied,
                exchanges,
                keep,
                by=request.caller,
                edited=edited,
                driver_state=state,
                **overrides,
            )
            return redirect(forked)
        except Invalid as error:
            problem = error
    context = {
        "run": run,
        "keep": keep,
        "dropped": len(entries_of(exchanges[keep:])),
        "earlier": [display_message(body) for body in kept[max(0, fixed - EARLIER_SHOWN) : fixed]],
        "earlier_count": fixed,
        "fields": fields,
        "edits_left_out": {position: text for position, text in edits.items() if position >= len(kept)},
        "typed": typed,
        "has_overrides": any(typed[name] != _as_typed(value) for name, value in current.items()),
        "runs_plan": runs_plan,
        "problem": problem,
    }
    return render(request, "runs/fork.html", context, status=422 if problem else 200)


def _cut(run: Invocation, exchanges: list[Exchange], query: QueryDict) -> int:
    """How many exchanges the fork keeps. A reply is generated again. A call stays, with its result."""
    if (keep := read_number(query, "cut" if "cut" in query else "keep")) is not None:
        return min(keep, len(exchanges))
    own = [(at, each) for at, each in enumerate(exchanges) if each.message.invocation_id == run.id]
    if (index := read_number(query, "before")) is not None:
        return next((at for at, each in own if each.message.index >= index), len(exchanges))
    replies = [(at, each) for at, each in own if each.message.role == "assistant"]
    if "block" not in query:
        return replies[-1][0] if replies and not replies[-1][1].results else len(exchanges)
    named = run.blocks.filter(block_id=query["block"]).defer("snapshot").first()
    if named is None:
        raise NotFound("This run has no such block.")
    for at, each in own:
        if each.message.block_id == named.block_id and each.message.role != "assistant":
            return at + 1
    so_far = set(run.blocks.filter(first_seq__lte=named.first_seq).values_list("block_id", flat=True))
    begun = [at for at, each in replies if each.message.block_id in so_far]
    if not begun:
        return replies[0][0] if replies else len(exchanges)
    return begun[-1] + (named.kind not in ("text", "thinking"))


def _as_typed(text: str) -> str:
    """The text as a browser's text box would send it back."""
    return strict_json.storable(text).replace("\r\n", "\n").replace("\r", "\n")


def _edits(exchanges: list[Exchange], posted: QueryDict) -> dict[int, str]:
    """The edited messages by position, on either side of the cut."""
    edits = {}
    for position, body in enumerate(bodies(entries_of(exchanges)) if posted else ()):
        text = posted.get(f"text-{position}")
        if text is not None and _as_typed(text) != _as_typed(display_message(body).text):
            edits[position] = _as_typed(text)
    return edits


def _fields(kept: list[Json], fixed: int, edits: dict[int, str]) -> list[Json]:
    calls: dict[str, str] = {}
    fields = []
    for position, body in enumerate(kept[fixed:], fixed):
        message = display_message(body)
        calls |= zip(call_ids(body), message.summaries, strict=True)
        text = edits.get(position, _as_typed(message.text))
        field = {"position": position, "message": message, "text": text, "is_edited": position in edits}
        fields.append(field | {"call": calls.get(body.get("tool_call_id", ""))})
    return fields


def _edited_history(kept: list[Json], edits: dict[int, str], message: str) -> tuple[list[Json], list[int]]:
    """The fork's messages, and the positions of those that a person changed or added."""
    edits = {position: text for position, text in edits.items() if position < len(kept)}
    for position, text in edits.items():
        if not text.strip() and kept[position]["role"] != "tool" and not kept[position].get("tool_calls"):
            raise Invalid("a message cannot be blank", field=f"text-{position}")
    copied = [_with_text(body, edits[at]) if at in edits else body for at, body in enumerate(kept)]
    added = [{"role": "user", "content": message}] if message.strip() else []
    return copied + added, [*edits, *([len(kept)] if added else [])]


def _with_text(body: Json, text: str) -> Json:
    """Drops the provider's own record of the reply, which would still hold the old text."""
    kept = {key: body[key] for key in ("role", "tool_calls", "tool_call_id") if key in body}
    return kept | {"content": text}
