"""Template filters for agents' text, which is untrusted. They are built in, so no `{% load %}` is needed."""

import html
import json
from datetime import datetime, timedelta
from functools import cache
from typing import Any

import nh3
import regex
from django import template
from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe
from markdown_it import MarkdownIt

from runs.protocol import strict_json

register = template.Library()

# Past these lengths text is only escaped: some inputs take a lexer or a parser quadratic time.
HIGHLIGHT_CHARACTERS = 20_000
MARKDOWN_CHARACTERS = 100_000

CRLF_NOTE = (
    '<small title="Every line ends with a carriage return and a line feed."> (CRLF line endings)</small>'
)

HIDDEN_CHARACTER = regex.compile(
    r"[[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]--[ \t\n]]", regex.VERSION1
)
_TAGS = {"p", "br", "hr", "a", "em", "strong", "s", "code", "pre", "span", "blockquote", "ul", "ol", "li"}
_TAGS |= {"table", "thead", "tbody", "tr", "th", "td", "h1", "h2", "h3", "h4", "h5", "h6"}
_cleaner = nh3.Cleaner(
    tags=_TAGS,
    attributes={"a": {"href"}, "span": {"class"}, "ol": {"start"}},
    url_schemes={"http", "https", "mailto"},
    link_rel="noopener noreferrer nofollow",
)


@register.filter
def plain(value: Any) -> str:
    """A string as it is, anything else as JSON. Unfiltered, a lone surrogate would break the response."""
    if isinstance(value, str):
        return strict_json.storable(value)
    return "" if value is None else strict_json.dumps(value)


@register.filter
def pretty(value: Any) -> str:
    return strict_json.storable(json.dumps(value, indent=2, ensure_ascii=False))


@register.filter
def visible(value: Any) -> SafeString:
    """Escaped, with each invisible or direction-changing character spelt out."""
    if isinstance(value, str) and has_crlf_endings(value):
        return mark_safe(visible(value.replace("\r\n", "\n")) + CRLF_NOTE)
    return _reveal(html.escape(value if isinstance(value, str) else strict_json.dumps(value)))


@register.filter
def visible_line(text: str) -> SafeString:
    """`visible` for a name, in which a line break or a tab is unexpected too."""
    marked = _reveal(html.escape(text))
    return mark_safe(regex.sub(r"[\t\n]", _spell_out, marked))


@register.filter
def highlight(code: str, language: str = "") -> SafeString:
    """Code for a `<pre>`, exactly as `visible` shows it but coloured. `language` may be a file's name."""
    if has_crlf_endings(code):
        return mark_safe(highlight(code.replace("\r\n", "\n"), language) + CRLF_NOTE)
    lexer = _lexer(str(language)[-80:].lower()) if len(code) <= HIGHLIGHT_CHARACTERS else None
    if lexer is None:
        return visible(code)
    from pygments.token import STANDARD_TYPES

    tokens = [(kind, text) for _, kind, text in lexer.get_tokens_unprocessed(code)]
    if "".join(text for _, text in tokens) != code:  # A lexer must not be able to hide anything.
        return visible(code)
    parts = []
    for kind, text in tokens:
        family = STANDARD_TYPES.get(kind, "")
        family = family if family.startswith("g") else family[:1]
        parts.append(f'<span class="t-{family}">{html.escape(text)}</span>' if family else html.escape(text))
    return _reveal("".join(parts))


@register.filter
def markdown(value: Any) -> SafeString:
    """Sanitised HTML. An image becomes a link, so that nothing loads by itself."""
    text = plain(value)
    if len(text) > MARKDOWN_CHARACTERS:
        return format_html("<pre>{}</pre>", text)
    return mark_safe(_cleaner.clean(_markdown().render(text)))


@register.filter
def unmarked(value: Any) -> str:
    """A short piece of Markdown as plain text, on one line."""
    blocks = _markdown().parse(plain(value))
    words = (
        "".join(" " if part.type.endswith("break") else part.content for part in block.children or [block])
        for block in blocks
    )
    return " ".join(" ".join(words).split())


@register.filter
def when(moment: datetime | None) -> SafeString:
    """A time that the page keeps relative, with the exact one on hover."""
    if moment is None:
        return mark_safe("")
    return format_html('<time datetime="{}">{}</time>', moment.isoformat(), f"{moment:%Y-%m-%d %H:%M} UTC")


@register.filter
def duration(length: timedelta | float | None) -> str:
    if length is None or isinstance(length, str):
        return ""
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    for limit, size, unit in ((90, 1, "s"), (5400, 60, "min"), (172_800, 3600, "h")):
        if seconds < limit:
            return f"{seconds / size:.{1 if seconds / size < 10 else 0}f} {unit}".replace(".0 ", " ")
    return f"{seconds / 86_400:.0f} d"


def has_crlf_endings(text: str) -> bool:
    """Whether all of its lines end in CRLF. Then one note replaces a mark on every line."""
    return "\r" in text and text.count("\r") == text.count("\n") == text.count("\r\n")


def _reveal(escaped: str) -> SafeString:
    return mark_safe(HIDDEN_CHARACTER.sub(_spell_out, escaped))


def _spell_out(found: regex.Match[str]) -> str:
    return f'<mark class="unseen">U+{ord(found[0]):04X}</mark>'


@cache
def _markdown() -> MarkdownIt:
    parser = MarkdownIt(
        "js-default", {"breaks": True, "highlight": lambda code, name, _: highlight(code, name)}
    )
    return parser.disable("image")


@cache
def _lexer_names() -> dict[str, str]:
    from pygments.lexers import get_all_lexers

    lexers = [(names, files) for _, names, files, _ in get_all_lexers(plugins=False) if names]
    by_suffix = {file[2:]: names[0] for names, files in lexers for file in files if file.startswith("*.")}
    return by_suffix | {name: names[0] for names, _ in lexers for name in names}


def _lexer(language: str) -> Any:
    from pygments.lexers import get_lexer_by_name

    name = _lexer_names().get(language.rpartition(".")[2]) if language else None
    return get_lexer_by_name(name) if name else None
