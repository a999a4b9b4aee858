"""Reading Sayso's exports with Hugging Face `datasets`. Needs the extra `datasets`."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from datasets import Dataset, Features, Json, List, Value


def load_export(path: str | PathLike[str]) -> Dataset:
    """A file of any export format, whole and in memory.

    Use it in place of `datasets.load_dataset("json")`, which guesses types from the start of a file: that
    fails when the first tool call comes late, and turns an argument such as "2024-05-20" into a datetime.
    """
    with Path(path).open(encoding="utf-8") as file:
        rows = [_parse(line, f"{path}, line {number}") for number, line in enumerate(file, 1) if line.strip()]
    if not rows:
        raise ValueError(f"{path} has no rows. The export's report says what was left out, and why.")
    if any(row.keys() != rows[0].keys() for row in rows):
        raise ValueError(f"{path} has rows with different columns. Load each format from a file of its own.")
    features = Features({name: _feature(name, value) for name, value in rows[0].items()})
    return Dataset.from_list(rows, features=features)


def _parse(line: str, place: str) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except ValueError as error:
        raise ValueError(f"{place} is not JSON: {error}") from None
    if not isinstance(row, dict):
        raise ValueError(f"{place} is not a JSON object.")
    return row


def _feature(column: str, value: Any) -> Any:
    if column in ("completions", "labels"):
        return List(Value("bool" if column == "labels" else "string"))
    if isinstance(value, bool | str):
        return Value("bool" if isinstance(value, bool) else "string")
    return List(Json()) if isinstance(value, list) else Json()
