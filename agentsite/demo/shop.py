"""The sample shop and the scratch folder that the demo's tools really act on. Both are in the demo's home."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from django.conf import settings

from runs.protocol.strict_json import Json

ORDERS = [
    ("A-1042", "Oak desk lamp", "lighting", 130.0),
    ("A-1042", "Reading chair", "seating", 350.0),
    ("A-1017", "Light bulb, warm white", "lighting", 8.5),
    ("A-1029", "Wool throw", "textiles", 64.0),
    ("A-1051", "Floor lamp", "lighting", 210.0),
    ("A-1058", "Linen cushion", "textiles", 32.0),
]
FILES = {
    "config/limits.toml": "[checkout]\nmax_items = 20\ntimeout_seconds = 5\n",
    "logs/checkout.log": "timeout after 5 s\n" * 40,
    "logs/checkout.1.old": "ok\n" * 3000,
    "logs/checkout.2.old": "ok\n" * 5000,
}


def query(statement: str, *values: Any) -> list[Json]:
    with closing(sqlite3.connect(settings.SAYSO_HOME / "shop.sqlite3", timeout=30)) as shop, shop:
        shop.row_factory = sqlite3.Row
        return [dict(row) for row in shop.execute(statement, values)]


def scratch(path: str = "") -> Path:
    root = (settings.SAYSO_HOME / "scratch").resolve()
    if not (found := (root / path).resolve()).is_relative_to(root):
        raise ValueError(f"{path} is outside the scratch folder.")
    return found


def restock() -> None:
    for table, columns in (("items", "order_id, item, category, price"), ("refunds", "order_id, amount")):
        query(f"DROP TABLE IF EXISTS {table}")
        query(f"CREATE TABLE {table} ({columns})")
    for row in ORDERS:
        query("INSERT INTO items VALUES (?, ?, ?, ?)", *row)
    shutil.rmtree(scratch(), ignore_errors=True)
    for path, content in FILES.items():
        scratch(path).parent.mkdir(parents=True, exist_ok=True)
        scratch(path).write_text(content)
