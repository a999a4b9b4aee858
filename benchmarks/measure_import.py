"""`measure_import floor|sayso FOLDER` stores a folder of runs, and prints what that cost as JSON.

Both are timed from the first file to the last commit, so neither includes starting Python and Django.
"""

import io
import json
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import django
from django.conf import settings
from django.core.management import call_command, load_command_class


def floor(folder, database):
    """Parse each file, and insert each message into a table and an FTS5 index, all in one transaction."""
    with closing(sqlite3.connect(database)) as db:
        db.executescript("""
            PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;
            CREATE TABLE message (id INTEGER PRIMARY KEY, run TEXT, role TEXT, text TEXT);
            CREATE VIRTUAL TABLE words USING fts5(
                text, content='message', content_rowid='id', tokenize='porter unicode61 remove_diacritics 2');
        """)
        for path in sorted(folder.iterdir()):
            for message in json.loads(path.read_bytes())["messages"]:
                row = (path.name, message["role"], message["content"])
                added = db.execute("INSERT INTO message (run, role, text) VALUES (?, ?, ?)", row)
                db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (added.lastrowid, row[2]))
        db.commit()


def size_of(database):
    with closing(sqlite3.connect(database)) as db:
        return db.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()[0]


def main(which, folder):
    if which == "sayso":
        django.setup()
        database, command = settings.DATABASES["default"]["NAME"], load_command_class("runs", "import")
    else:
        database = folder.with_name(f"floor-{time.time_ns()}.sqlite3")
    before, began, began_cpu = size_of(database), time.perf_counter(), time.process_time()
    if which == "sayso":
        call_command(command, str(folder), stdout=io.StringIO())
    else:
        floor(folder, database)
    cost = {"seconds": time.perf_counter() - began, "cpu": time.process_time() - began_cpu}
    print(json.dumps(cost | {"growth": size_of(database) - before}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
