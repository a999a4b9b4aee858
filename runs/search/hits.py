"""Where in each listed run a search matched."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import nsmallest
from urllib.parse import urlencode
from uuid import UUID

import regex
from django.urls import reverse

from runs.models import Invocation
from runs.models.fulltext import Term, count_matches, unbreak_words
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
    if not (terms and runs):
        return hits
    pattern, best = _pattern(terms), _best_passages(runs, terms)
    for passage in sorted(with_text(Passage.objects.filter(pk__in=best)), key=lambda each: best[each.pk]):
        pieces, shown = _excerpt(passage.text, pattern), hits[passage.invocation_id]
        if all(hit.pieces != pieces for hit in shown):
            shown.append(Hit(passage.caption, _url(passage), pieces))
    return hits


def _best_passages(runs: Sequence[Invocation], terms: Sequence[Term]) -> dict[int, int]:
    """Each run's best passages, as their ranks by their keys. It reads the index once for each term."""
    of_runs, found = Passage.objects.filter(invocation__in=runs), defaultdict(list)
    for pk, run, key, count in count_matches(of_runs, terms, "invocation_id", "key"):
        # A run's output repeats its last step, which is the better link.
        found[run].append((count < len(terms), key == "output", pk))
    return {pk: rank for own in found.values() for rank, (*_, pk) in enumerate(nsmallest(HITS_PER_RUN, own))}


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
