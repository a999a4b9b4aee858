"""Entry points call actions, and write no rows themselves."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
ENTRY_POINTS = {"views", "api", "admin", "consumers", "management", "tasks", "forms"}
WRITE = re.compile(
    r"\.(save\((?!commit=False)|delete\(\)|update\(\w+=|objects\.create\(|bulk_\w+\(|\w+_or_create\()"
    r"|fast_sql\.(insert|update|save)\(|transaction\.atomic"
)


@pytest.mark.parametrize("app", ["runs", "reviews"])
def test_entry_points_write_no_rows(app):
    folder = ROOT / app
    files = [
        f for f in folder.rglob("*.py") if f.relative_to(folder).parts[0].removesuffix(".py") in ENTRY_POINTS
    ]
    assert files
    assert [(file.name, found[0]) for file in files for found in WRITE.finditer(file.read_text())] == []
