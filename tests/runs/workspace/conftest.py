import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from django.db import connection

from runs.worker import lease_renewal
from tests.support.runs import work
from tests.support.workspaces import Coder, make_project, require_sandbox


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path / "project")


@pytest.fixture
def outside():
    """A folder that every user of the host may read and write, so that only the sandbox keeps it out."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        (folder / "note.txt").write_text("private words")
        (folder / "note.txt").chmod(0o666)
        yield folder


@pytest.fixture
def coder(transactional_db, monkeypatch, model, reviewer, project):
    require_sandbox()
    return Coder(monkeypatch, model, reviewer, project)


@pytest.fixture
def worker():
    """`worker()` works in the background until nothing is queued, with leases watched as in a real one."""
    over = threading.Event()

    def watch():
        while not over.wait(0.05):
            lease_renewal.check_leases()
            connection.close()

    with ThreadPoolExecutor() as pool:
        pool.submit(watch)
        yield lambda: pool.submit(work)
        over.set()
