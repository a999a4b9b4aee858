"""The WebSockets of pages: one for a project's live regions, and one for a run's page."""

import asyncio
import json
import re
from typing import Any
from urllib.parse import parse_qsl

from runs.consumers.base import TRY_AGAIN, PageSocket
from runs.live import bus
from runs.live.database import in_thread
from runs.models import HitlRequest, Invocation, Project, Status
from runs.models.invocations import WORKING
from runs.protocol.errors import NotFound
from runs.run_page.feed import Stalled, watch

BURST_SECONDS = 0.25


class ProjectSocket(PageSocket):
    """Tells a project's pages which of their regions to fetch again."""

    def project(self, **route: Any) -> Project | None:
        return Project.objects.filter(slug=route["slug"]).first()

    async def stream(self) -> None:
        seen: dict[str, object] = {}
        async with bus.subscribe(bus.project_topic(self.caller.project.pk)) as subscription:
            notices: list[dict[str, Any]] = []
            while True:
                waiting, current = await in_thread(self._fingerprints)
                about = {notice["about"] for notice in notices}
                about.update(name for name in current if current[name] != seen.get(name))
                seen = current
                await self.send(json.dumps({"about": sorted(about), "waiting": waiting}))
                await asyncio.sleep(BURST_SECONDS)
                notices = await subscription.take()

    def _fingerprints(self) -> tuple[int, dict[str, object]]:
        """The number of pending requests, and cheap values that reveal a change whose notice was lost."""
        requests = HitlRequest.objects.filter(project=self.caller.project)
        runs = Invocation.objects.filter(project=self.caller.project)
        waiting = requests.filter(status=Status.PENDING).count()
        newest_request, newest_run = (
            rows.order_by("-created_at").values_list("id", flat=True).first() for rows in (requests, runs)
        )
        working = runs.filter(state__in=WORKING).count()
        current: dict[str, object] = {
            "requests": (waiting, newest_request),
            "runs": (waiting, working, newest_run),
        }
        return waiting if self.caller.may_answer else 0, current


class RunSocket(PageSocket):
    """`?from=` is the window, and `?cursor=` lists what the page has as `<run>.<seq>.<version>`."""

    run: Invocation

    def project(self, **route: Any) -> Project | None:
        runs = Invocation.objects.select_related("project").only("project", "root_id")
        if run := runs.filter(id=route["id"]).first():
            self.run = run
        return run.project if run else None

    async def stream(self) -> None:
        query = dict(parse_qsl(self.scope["query_string"].decode("latin-1")))
        start = re.fullmatch("[0-9]{1,9}", query.get("from", ""))
        seen = re.findall(r"([0-9a-f]{12})\.([0-9]{1,18})\.([0-9]{1,18})", query.get("cursor", ""))
        cursor = {run: (int(seq), int(version)) for run, seq, version in seen}
        try:
            await watch(self.run, int(start[0]) if start else 0, cursor, self.send)
        except NotFound:
            await self.send(json.dumps({"deleted": True}))
        except Stalled:
            await self.close(TRY_AGAIN)
            await asyncio.Future()  # Returning would close it again, with a code that stops reconnection.
