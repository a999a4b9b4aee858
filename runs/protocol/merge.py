"""How events change a block's data."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby

from runs.protocol import kinds
from runs.protocol.errors import Invalid
from runs.protocol.paths import parse_path, set_path
from runs.protocol.strict_json import Json, check_json, clone

logger = logging.getLogger(__name__)


def merge(data: Json, op: str, change: Json) -> Json:
    """The standard merge. It may alter `data`, and never keeps a reference into `change`."""
    if op == "apply":
        return clone(change)
    if op == "delta":
        return _merge_deltas(data, [change])
    for path, value in change.items():
        check_json(value, path, len(parse_path(path)))
        set_path(data, path, clone(value))
    return data


def merge_custom(kind: str, data: Json, op: str, change: Json) -> Json:
    """A kind's own merge. It is the user's code, so never call this with a run locked."""
    try:
        merged = kinds.merges[kind](clone(data), op, clone(change))
        if not isinstance(merged, dict):
            raise TypeError(f"it returned a {type(merged).__name__}, not a dict")
        check_json(merged, "")
    except Exception as error:
        raise Invalid(f"the merge of the kind '{kind}' failed: {type(error).__name__}: {error}") from error
    return merged


def fold(kind: str, data: Json, changes: Iterable[tuple[str, Json]]) -> Json:
    """Merge a series of `(op, data)` into `data`. The standard merge takes time linear in their size.

    An event on which a kind's own merge fails gets the standard one, so that its block can still be read.
    """
    if kind in kinds.merges:
        for op, change in changes:
            try:
                data = merge_custom(kind, data, op, change)
            except Invalid:
                logger.exception("A %s event of the kind '%s' gets the standard merge", op, kind)
                with suppress(Invalid):
                    data = merge(clone(data), op, change)
        return data
    for op, group in groupby(changes, key=lambda change: change[0]):
        if op == "delta":
            data = _merge_deltas(data, (change for _, change in group))
        else:
            for _, change in group:
                data = merge(data, op, change)
    return data


def _merge_deltas(data: Json, deltas: Iterable[Json]) -> Json:
    # Appending piece by piece would copy the whole text each time.
    pieces: dict[str, list[str]] = {}
    for delta in deltas:
        for key, value in delta.items():
            current = data.get(key)
            if isinstance(current, str) and isinstance(value, str):
                pieces.setdefault(key, [current]).append(value)
            elif isinstance(current, list) and isinstance(value, list):
                current.extend(clone(value))
            else:
                pieces.pop(key, None)
                data[key] = clone(value)
    for key, parts in pieces.items():
        data[key] = _join_surrogates("".join(parts))
    return data


def _join_surrogates(text: str) -> str:
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")
