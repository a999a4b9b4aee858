"""Full-text search on a table's text: FTS5 on SQLite, `tsvector` on PostgreSQL.

Both split words at punctuation, ignore case and accents, and stem English. The database keeps the index of
memories in step with their table. Passages may not hold their text, so they use `add_words` and
`remove_words`.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import regex
from django.db import connection, models
from django.db.models.expressions import RawSQL

ModelT = TypeVar("ModelT", bound=models.Model)

_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*")
_TERM = regex.compile(r'["“”]([^"“”]*)["“”]|(\S+)')
_UNSPACED = regex.compile(r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}ー]\p{M}*)")
_BREAK = "\x1f"
_LONGEST_WORD = 200
_LONGEST_TERM = 32


@dataclass(frozen=True)
class Term:
    """A phrase. With `is_prefix`, its last word also matches longer words."""

    words: tuple[str, ...]
    is_prefix: bool = False


def words_in(text: str) -> list[str]:
    return [word[:_LONGEST_WORD] for word in _WORD.findall(unicodedata.normalize("NFC", text))]


def parse_terms(query: str) -> list[Term]:
    """Parse a search query. Only quotes and a final `*` are special, so no query is a syntax error."""
    found = [
        (words_in(break_words(quoted or bare)), bare.endswith("*")) for quoted, bare in _TERM.findall(query)
    ]
    return list(dict.fromkeys(Term(tuple(words[:_LONGEST_TERM]), star) for words, star in found if words))


def break_words(text: str) -> str:
    """Make each character a word in scripts without spaces, so that a phrase finds any run of them."""
    return text if text.isascii() else _UNSPACED.sub(rf"{_BREAK}\1{_BREAK}", text)


def unbreak_words(text: str) -> str:
    return text.replace(_BREAK, "")


def add_words(model: type[models.Model], texts: Iterable[tuple[int, str]]) -> None:
    """Index stored rows, each given as its key and its text."""
    table = model._meta.db_table
    if connection.vendor == "sqlite":
        statement = f"INSERT INTO {table}_fts (text, rowid) VALUES (%s, %s)"
    else:
        statement = f"UPDATE {table} SET words = sayso_words(%s) WHERE id = %s"
    with connection.cursor() as cursor:
        cursor.executemany(statement, [(text, pk) for pk, text in texts])


def remove_words(model: type[models.Model], texts: Iterable[tuple[int, str]]) -> None:
    """Call it before deleting rows. FTS5 needs exactly the text that it was given.

    PostgreSQL keeps the words in the row, and so does not read `texts`.
    """
    if connection.vendor == "sqlite":
        index = f"{model._meta.db_table}_fts"
        statement = f"INSERT INTO {index} ({index}, rowid, text) VALUES ('delete', %s, %s)"
        with connection.cursor() as cursor:
            cursor.executemany(statement, list(texts))


def finds_all_at_once(term: Term) -> bool:
    """FTS5 gathers every match of a prefix before it returns the first, so a LIMIT saves nothing."""
    return term.is_prefix and connection.vendor == "sqlite"


def matching(model: type[models.Model], term: Term) -> models.Q:
    """The condition that a row holds the term."""
    table, query = model._meta.db_table, [_query([term])]
    if connection.vendor == "sqlite":
        return models.Q(pk__in=RawSQL(f"SELECT rowid FROM {table}_fts WHERE {table}_fts MATCH %s", query))
    return models.Q(RawSQL("words @@ sayso_query(%s)", query, models.BooleanField()))


def count_matches(rows: models.QuerySet[Any], terms: Sequence[Term], *names: str) -> list[tuple[Any, ...]]:
    """For each of `rows` that holds any term: its key, the named columns as stored, and how many it holds."""
    table, columns = rows.model._meta.db_table, ", ".join(f'"{name}"' for name in ("id", *names))
    among, parameters = rows.order_by().values("pk").query.sql_with_params()
    if connection.vendor == "sqlite":
        one = f"SELECT rowid AS id FROM {table}_fts WHERE {table}_fts MATCH %s AND +rowid IN among"
        matches = " UNION ALL ".join([one] * len(terms))
        counted = f"WITH among AS ({among}) SELECT id, COUNT(*) AS terms FROM ({matches}) GROUP BY id"
        statement = f"SELECT {columns}, terms FROM ({counted}) JOIN {table} USING (id)"
        values = [*parameters, *(_query([term]) for term in terms)]
    else:
        count = " + ".join(["(words @@ sayso_query(%s))::int"] * len(terms))
        statement = (
            f"SELECT {columns}, {count} FROM {table} WHERE words @@ sayso_query(%s) AND id IN ({among})"
        )
        values = [*(_query([term]) for term in terms), _query(terms), *parameters]
    with connection.cursor() as cursor:
        cursor.execute(statement, values)
        return cursor.fetchall()


def best_matches(rows: models.QuerySet[ModelT], terms: Sequence[Term], limit: int) -> list[ModelT]:
    """Those of `rows` that hold any of the terms, the most relevant first."""
    if not terms:
        return []
    table = rows.model._meta.db_table
    among, parameters = rows.order_by().values("pk").query.sql_with_params()
    if connection.vendor == "sqlite":
        # The plus stops SQLite from running the match once for each row.
        ranked = (
            f"SELECT rowid FROM {table}_fts WHERE {table}_fts MATCH %s AND +rowid IN ({among}) ORDER BY rank"
        )
    else:
        ranked = (
            f"SELECT id FROM {table}, sayso_query(%s) AS query WHERE words @@ query AND id IN ({among}) "
            "ORDER BY ts_rank(words, query, 1) DESC"
        )
    with connection.cursor() as cursor:
        cursor.execute(f"{ranked}, 1 DESC LIMIT %s", [_query(terms), *parameters, limit])
        ids = [found for (found,) in cursor.fetchall()]
    by_id = rows.in_bulk(ids)
    return [by_id[each] for each in ids if each in by_id]


def _query(terms: Sequence[Term]) -> str:
    if connection.vendor == "sqlite":
        phrases = ['"' + " ".join(term.words) + '"' + "*" * term.is_prefix for term in terms]
        return " OR ".join(phrases)
    phrases = [" <-> ".join(f"'{word}'" for word in term.words) + ":*" * term.is_prefix for term in terms]
    return " | ".join(f"({phrase})" for phrase in phrases)
