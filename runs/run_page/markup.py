"""The CSS classes and the HTML of each part of a transcript."""

import logging
from urllib.parse import urlencode

from django.template.loader import render_to_string
from django.utils.html import format_html

from runs.conversation.messages import block_url, urls_of
from runs.models import Driver, ModelCall
from runs.protocol import kinds
from runs.protocol.strict_json import Json
from runs.run_page.kinds import kind_of
from runs.run_page.status import Mark, item_mark, mark_of
from runs.run_page.tree import Item
from runs.run_page.window import Window
from runs.text import markdown

logger = logging.getLogger(__name__)

FORKABLE = ("text", "thinking", "tool_use", "guidance")


def render_step(window: Window, item: Item) -> tuple[str, str]:
    mark, query = item_mark(item), _query(window, item)
    name, kind = kind_of(item)
    context = {"block": item.block, "data": item.data, "item": item, "mark": mark}
    context |= {"urls": urls_of(item.run.id), "query": query}
    html = _render_custom_template(item, context)
    if html is None:
        html = render_to_string(f"runs/blocks/{name}.html", context | kind.describe(item))
    classes = {
        f"run-step run-{name} run-is-{mark.tone}": True,
        "run-transient": item.is_transient,
        "run-copied": item.data.get("is_context"),
        "run-fault": mark.sign == "✕",
    }
    links = _action_links(window, item, query) if item.block.pk else ""
    return " ".join(filter(classes.get, classes)), f"{links}{html}"


def _query(window: Window, item: Item) -> str:
    """The query string that identifies this version of the block to the views that show it in full."""
    query: dict[str, object] = {"block": item.block.block_id}
    if item.result:
        query["result"] = item.result.block_id
    if window.is_replay:
        query["seq"] = item.last_seq
    return urlencode(query)


def _action_links(window: Window, item: Item, query: str) -> str:
    """The addresses are URL-encoded and the labels are ours, so nothing needs escaping."""
    urls, links = urls_of(item.run.id), ""
    if call := item.step:
        links += f'<a href="{urls["run_steps"]}{call.pk}/" title="What the model saw">{_usage(call)}</a>'
    links += f'<a href="{urls["run_block"]}?{query}">Data</a>'
    if item.run.driver == Driver.HOSTED and item.kind in FORKABLE:
        links += f'<a class="run-for-answerers" href="{urls["run_fork"]}?{query}">Fork</a>'
    return (
        f'<div class="run-actions">{links}<a href="{_url(window, item)}" data-to="{item.id}">Link</a></div>'
    )


def _url(window: Window, item: Item) -> str:
    if item.child_run and not item.block.pk:
        return urls_of(item.child_run.id)["run"]
    return block_url(item.run.id, item.block.block_id, window.run.id)


def render_item_line(window: Window, item: Item, title: str, mark: Mark, depth: int) -> tuple[str, str]:
    if item.requests:
        title += f" · {item.requests[-1].outcome}"
        mark = mark_of("edited") if mark.tone == "good" and item.requests[-1].edited else mark
    elif item.kind in ("text", "guidance") and mark.tone != "busy":
        mark = Mark("¶" if item.kind == "text" else "→", "idle", "")
    return render_line(_url(window, item), item.id, title, mark, depth)


def render_read_more(window: Window, item: Item, size: int) -> tuple[str, str]:
    url = f"{urls_of(item.run.id)['run_block']}?{_query(window, item)}"
    return "run-read-more", format_html('<a href="{}">Read all {} characters</a>', url, f"{size:,}")


def _render_custom_template(item: Item, context: Json) -> str | None:
    if name := kinds.templates.get(item.block.kind):
        try:
            return render_to_string(name, context)
        except Exception:  # An operator's template must not take the whole page down.
            logger.exception("The template %s failed on the block %s", name, item.block.block_id)
    return None


def _usage(step: ModelCall) -> str:
    labels = [f"Step {step.step}"]
    if step.input_tokens is not None:
        labels.append(f"{step.input_tokens:,} in · {step.output_tokens or 0:,} out")
    if step.cost is not None:
        labels.append(f"${step.cost:.4f}")
    return " · ".join(labels)


def render_text(text: str, is_prompt: bool) -> tuple[str, str]:
    return ("run-plain", format_html("{}", text)) if is_prompt else ("prose", markdown(text))


def render_line(url: str, target: str, title: str, mark: Mark, depth: int) -> tuple[str, str]:
    """One line of the outline."""
    template = '<span class="run-sign run-is-{}" role="img" aria-label="{}">{}</span>'
    sign = format_html(template, mark.tone, mark.label or "step", mark.sign)
    html = format_html('<a href="{}" data-to="{}">{}{}</a>', url, target, sign, title)
    return f"run-line run-depth-{min(depth, 4)}", html
