"""Entry points write no rows themselves, and no route hides another."""

import re
from pathlib import Path

import pytest

import reviews.urls
import runs.urls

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


def test_each_api_path_is_in_one_router():
    # Django serves a path from the first router that has it, so another router's methods would give 405.
    paths = [
        path for router in (*runs.urls.routers, *reviews.urls.routers) for path in router.path_operations
    ]
    assert sorted(paths) == sorted(set(paths))
