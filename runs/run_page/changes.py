"""A workspace's changes as HTML, for the run's pages and the inbox."""

from collections.abc import Callable
from dataclasses import dataclass

from django.utils.safestring import SafeString, mark_safe

from runs.masking.readers import Reader
from runs.models import Invocation
from runs.models.masking import ANY, Column, current_reader
from runs.protocol.masker import Masker
from runs.text import CRLF_NOTE, visible
from runs.workspace.changes import Changes, listed
from runs.workspace.diffs import FileDiff, diffs_of, fill_page

QUESTION = Column(is_question=True)
_CLASSES = {"+": "t-gi", "-": "t-gd", " ": ""}


@dataclass(frozen=True)
class ShownFile:
    position: int  # Among the listed paths.
    diff: FileDiff

    @property
    def html(self) -> SafeString:
        lines = self.diff.lines
        ended = [line.text for line in lines if line.text.endswith("\n")]
        ending = "\r\n" if ended and all(text.endswith("\r\n") for text in ended) else "\n"
        parts = []
        for sign, number, text in lines:
            if sign == "@":
                parts.append('<span class="t-gu">⋯</span>')
                continue
            note = "" if text.endswith("\n") else "<small> (no line break at the end)</small>"
            shown = visible(text.removesuffix(ending))
            parts.append(f'<span class="{_CLASSES[sign]}" data-line="{number}">{sign}{shown}{note}</span>')
        return mark_safe("".join(parts) + (CRLF_NOTE if ending == "\r\n" else ""))


def show_files(run: Invocation, changes: Changes, start: int = 0, column: Column = ANY) -> list[ShownFile]:
    """One page of files from the position `start`, masked as a `column` of the run would be."""
    diffs = fill_page(diffs_of(changes, listed(changes)[start:], mask_for(run, column)))
    return [ShownFile(position, diff) for position, diff in enumerate(diffs, start)]


def mask_for(run: Invocation, column: Column = ANY) -> Callable[[str], str]:
    reader = current_reader.get()
    if not (isinstance(reader, Reader) and reader.may_mask(column)):
        return str
    maskers = [reader.masker_of(run.id)]
    # A fork's files can hold the secrets of the sessions that it came from.
    while source := (run.root or run).forked_from:
        maskers.append(reader.masker_of(source.id))
        run = source
    return Masker.joining(maskers).text
