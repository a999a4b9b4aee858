"""The class and the HTML of each part of a transcript."""

import logging
from urllib.parse import urlencode

from django.template.loader import render_to_string
from django.utils.html import format_html

from runs.conversation.links import block_url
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


class Markup:
    def __init__(self, scene: Window) -> None:
        self.scene = scene

    def step(self, item: Item) -> tuple[str, str]:
        mark, query = item_mark(item), self._query(item)
        name, kind = kind_of(item)
        context = {"block": item.block, "data": item.data, "item": item, "mark": mark, "query": query}
        context["base"] = item.run.get_absolute_url()
        html = _by_own_template(item, context)
        if html is None:
            html = render_to_string(f"runs/blocks/{name}.html", context | kind.describe(item))
        classes = {
            f"run-step run-{name} run-is-{mark.tone}": True,
            "run-transient": item.is_transient,
            "run-copied": item.data.get("is_context"),
            "run-fault": mark.sign == "✕",
        }
        return " ".join(filter(classes.get, classes)), f"{self._actions(item, query)}{html}"

    def _query(self, item: Item) -> str:
        """Names the block, as it is on this page, to the views that show more of it."""
        query: dict[str, object] = {"block": item.block.block_id}
        if item.result:
            query["result"] = item.result.block_id
        if self.scene.is_replay:
            query["seq"] = item.last_seq
        return urlencode(query)

    def _actions(self, item: Item, query: str) -> str:
        """Every address here is URL-encoded and every word our own, so nothing needs escaping."""
        if not item.block.pk:
            return ""
        base, links = item.run.get_absolute_url(), ""
        if item.step:
            links += (
                f'<a href="{base}steps/{item.step.pk}/" title="What the model saw">{_usage(item.step)}</a>'
            )
        links += f'<a href="{base}block/?{query}">Data</a>'
        if item.run.driver == Driver.HOSTED and item.kind in FORKABLE:
            links += f'<a class="run-for-answerers" href="{base}fork/?{query}">Fork</a>'
        return (
            f'<div class="run-actions">{links}<a href="{self._url(item)}" data-to="{item.id}">Link</a></div>'
        )

    def _url(self, item: Item) -> str:
        if item.child_run and not item.block.pk:
            return item.child_run.get_absolute_url()
        return block_url(item.run.id, item.block.block_id, self.scene.run.id)

    def outline_line(self, item: Item, title: str, mark: Mark, depth: int) -> tuple[str, str]:
        if item.requests:
            title += f" · {item.requests[-1].outcome}"
            mark = mark_of("edited") if mark.tone == "good" and item.requests[-1].edited else mark
        elif item.kind in ("text", "guidance") and mark.tone != "busy":
            mark = Mark("¶" if item.kind == "text" else "→", "idle", "")
        return outline_line(self._url(item), item.id, title, mark, depth)

    def rest_of_text(self, item: Item, size: int) -> tuple[str, str]:
        link = '<a href="{}block/?{}">Read all {} characters</a>'
        return "run-rest", format_html(link, item.run.get_absolute_url(), self._query(item), f"{size:,}")


def _by_own_template(item: Item, context: Json) -> str | None:
    if name := kinds.templates.get(item.block.kind):
        try:
            return render_to_string(name, context)
        except Exception:  # An operator's template must not take the whole page down.
            logger.exception("The template %s failed on the block %s", name, item.block.block_id)
    return None


def _usage(step: ModelCall) -> str:
    words = [f"Step {step.step}"]
    if step.input_tokens is not None:
        words.append(f"{step.input_tokens:,} in · {step.output_tokens or 0:,} out")
    if step.cost is not None:
        words.append(f"${step.cost:.4f}")
    return " · ".join(words)


def passage_of_text(text: str, is_prompt: bool) -> tuple[str, str]:
    return ("run-plain", format_html("{}", text)) if is_prompt else ("prose", markdown(text))


def outline_line(url: str, target: str, title: str, mark: Mark, depth: int) -> tuple[str, str]:
    sign = '<span class="run-sign run-is-{}" role="img" aria-label="{}">{}</span>'
    html = format_html(
        f'<a href="{{}}" data-to="{{}}">{sign}{{}}</a>',
        url,
        target,
        mark.tone,
        mark.word or "step",
        mark.sign,
        title,
    )
    return f"run-line run-depth-{min(depth, 4)}", html
