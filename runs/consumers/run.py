"""The socket of a run's page."""

import asyncio
import json
import re
from typing import Any
from urllib.parse import parse_qs

from runs.consumers.base import TRY_AGAIN, PageSocket
from runs.models import Invocation, Project
from runs.protocol.errors import NotFound
from runs.run_page.feed import Stalled, watch


class RunSocket(PageSocket):
    """`?from=` is the window, and `?cursor=` lists what the page has as `<run>.<seq>.<version>`."""

    run: Invocation

    def project(self, **route: Any) -> Project | None:
        runs = Invocation.objects.select_related("project").only("project", "root_id")
        if run := runs.filter(id=route["id"]).first():
            self.run = run
        return run.project if run else None

    async def stream(self) -> None:
        query = {
            name: values[0] for name, values in parse_qs(self.scope["query_string"].decode("latin-1")).items()
        }
        start = re.fullmatch("[0-9]{1,9}", query.get("from", ""))
        seen = re.findall(r"([0-9a-f]{12})\.([0-9]{1,18})\.([0-9]{1,18})", query.get("cursor", ""))
        cursor = {run: (int(seq), int(version)) for run, seq, version in seen}
        try:
            await watch(self.run, int(start[0]) if start else 0, cursor, self.send)
        except NotFound:
            await self.send(json.dumps({"deleted": True}))
        except Stalled:
            await self.close(TRY_AGAIN)
            await asyncio.Future()  # Returning would close it again, and for good.
