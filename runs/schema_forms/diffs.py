"""The difference between two texts, line by line, with the changed words marked."""

import re
from difflib import SequenceMatcher

from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

from runs.text import CRLF_NOTE, HIGHLIGHT_CHARACTERS, has_crlf_endings, visible

CONTEXT_LINES = 3
MAX_WORDS = 2_000  # Comparing words takes quadratic time, so a larger change is marked only by line.

_WORD = re.compile(r"\w+|[ \t]+|.", re.DOTALL)


def show_diff(old: str, new: str) -> SafeString | None:
    """HTML for a `<pre>`. None if the texts are equal, or too long to compare."""
    if old == new or len(old) + len(new) > HIGHLIGHT_CHARACTERS:
        return None
    is_crlf = all(has_crlf_endings(text) for text in (old, new) if text)
    before, after = (_lines(text.replace("\r\n", "\n") if is_crlf else text) for text in (old, new))
    if before[-1:] == after[-1:] == [""]:  # Both end with a line break, which is then no line of its own.
        before, after = before[:-1], after[:-1]
    lines: list[str] = []
    for hunk in SequenceMatcher(None, before, after).get_grouped_opcodes(CONTEXT_LINES):
        if first := hunk[0][1]:
            lines.append(f'<span class="t-gu">@@ line {first + 1}</span>')
        for change, start, stop, new_start, new_stop in hunk:
            if change == "equal":
                lines += [f" {visible(line)}" for line in before[start:stop]]
            else:
                lines += _changed_lines(before[start:stop], after[new_start:new_stop])
    return mark_safe("\n".join(lines) + (CRLF_NOTE if is_crlf else ""))


def _lines(text: str) -> list[str]:
    return text.split("\n") if text else []


def _changed_lines(removed: list[str], added: list[str]) -> list[str]:
    old, new = (_WORD.findall("\n".join(lines)) for lines in (removed, added))
    if removed and added and len(old) + len(new) <= MAX_WORDS:
        changes = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        removed = _mark_words([(old[start:stop], change) for change, start, stop, _, _ in changes], "del")
        added = _mark_words([(new[start:stop], change) for change, _, _, start, stop in changes], "ins")
    else:
        removed, added = [visible(line) for line in removed], [visible(line) for line in added]
    return [
        *(f'<span class="t-gd">-{line}</span>' for line in removed),
        *(f'<span class="t-gi">+{line}</span>' for line in added),
    ]


def _mark_words(stretches: list[tuple[list[str], str]], tag: str) -> list[str]:
    """Lines of HTML. A mark ends with its line."""
    html = [
        "\n".join(
            format_html("<{0}>{1}</{0}>", tag, visible(part)) if part and change != "equal" else visible(part)
            for part in "".join(words).split("\n")
        )
        for words, change in stretches
    ]
    return "".join(html).split("\n")
