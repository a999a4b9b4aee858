"""Where in each listed run a search matched."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

import regex
from django.db.models import BooleanField, Case, ExpressionWrapper, F, Q, Value, When, Window
from django.db.models.functions import RowNumber
from django.urls import reverse

from runs.models import Invocation
from runs.models.fulltext import Term, matching, unbreak_words
from runs.models.search import Passage, with_text

HITS_PER_RUN = 3
BEFORE, LENGTH = 50, 220
_ENDING = regex.compile(r"(?<=\p{L}{3})(?:ies|ing|ed|es|[sey])$", regex.IGNORECASE)


@dataclass(frozen=True)
class Hit:
    caption: str
    url: str
    pieces: list[tuple[str, bool]]  # The excerpt, with whether each piece matched.


def find_hits(runs: Sequence[Invocation], terms: Sequence[Term]) -> dict[UUID, list[Hit]]:
    """The first passages of each run that contain all the terms, or else some of them."""
    hits: dict[UUID, list[Hit]] = defaultdict(list)
    if not terms:
        return hits
    has_all = Case(When(matching(Passage, terms, every=True), then=Value(0)), default=Value(1))
    # A run's output repeats its last step, which is the better link.
    is_repeat = ExpressionWrapper(Q(key="output"), BooleanField())
    order: list[Any] = [has_all, is_repeat, "pk"] if len(terms) > 1 else [is_repeat, "pk"]
    rank = Window(RowNumber(), partition_by=F("invocation"), order_by=order)
    found = Passage.objects.filter(matching(Passage, terms), invocation__in=runs).annotate(rank=rank)
    pattern = _pattern(terms)
    for passage in with_text(found.filter(rank__lte=HITS_PER_RUN).order_by("rank")):
        pieces, shown = _excerpt(passage.text, pattern), hits[passage.invocation_id]
        if all(hit.pieces != pieces for hit in shown):
            shown.append(Hit(passage.caption, _url(passage), pieces))
    return hits


def _url(passage: Passage) -> str:
    kind, _, name = passage.key.partition(" ")
    page = reverse("run", args=[passage.invocation_id])
    if kind in ("output", "error"):
        return f"{page}?ending"
    step = {"block": passage.block_id} if passage.block_id else {"request": name} if kind == "request" else {}
    return f"{page}?{urlencode(step)}" if step else page


def _pattern(terms: Sequence[Term]) -> "regex.Pattern[str]":
    """A regex that approximates the database's match. It only selects and highlights the excerpt."""

    def word_pattern(word: str, is_prefix: bool) -> str:
        stems = word.isascii() and word.isalpha() and len(word) > 2
        return regex.escape(_ENDING.sub("", word)) + ("[a-z0-9]*" if stems or is_prefix else "")

    phrases = (r"[\W_]*".join(word_pattern(word, term.is_prefix) for word in term.words) for term in terms)
    edge = "[a-z0-9]"
    return regex.compile(
        f"((?:(?<!{edge})|(?!{edge}))(?:{'|'.join(phrases)})(?:(?!{edge})|(?<!{edge})))", regex.I
    )


def _excerpt(text: str, pattern: "regex.Pattern[str]") -> list[tuple[str, bool]]:
    text = " ".join(unbreak_words(text).split())
    at = found.start() if (found := pattern.search(text)) else 0
    start = 0 if at <= BEFORE else text.find(" ", at - BEFORE, at) + 1 or at - BEFORE
    excerpt = "…" * (start > 0) + text[start : start + LENGTH] + "…" * (start + LENGTH < len(text))
    return [(piece, position % 2 == 1) for position, piece in enumerate(pattern.split(excerpt)) if piece]
