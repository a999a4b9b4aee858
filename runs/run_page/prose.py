"""Text that is still streaming is drawn in passages, so that a frame redraws only the last one."""

import re

SHORTEST, LONGEST = 300, 2_000

_FENCE = re.compile(r" {0,3}(`{3,20}|~{3,20})")
_LINES = re.compile(rf"[^\n]{{0,{LONGEST}}}\n|[^\n]{{1,{LONGEST}}}(?: |\Z)|[^\n]{{1,{LONGEST}}}")


def passages(text: str) -> list[str]:
    """Markdown, cut between paragraphs where it can be. More text changes only the last passages."""
    found, current, fence, opening, after_blank = [], "", "", "", False
    for line in _LINES.findall(text):
        between_paragraphs = after_blank and not fence and not line[0].isspace()
        if len(current) >= (SHORTEST if between_paragraphs else LONGEST):
            found.append(current)
            current = opening if fence else ""
        current += line
        after_blank = line.isspace()
        if mark := _FENCE.match(line):
            if not fence:
                fence, opening = mark[1], f"{line[:40].rstrip()}\n"
            elif mark[1].startswith(fence):
                fence = ""
    return [*found, current]
