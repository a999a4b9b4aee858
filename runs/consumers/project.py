"""Tells a project's pages which of their regions to fetch again."""

import asyncio
import json
from typing import Any

from runs.consumers.base import PageSocket
from runs.live import bus
from runs.live.database import in_thread
from runs.models import HitlRequest, Invocation, Project, State, Status

BURST_SECONDS = 0.25


class ProjectSocket(PageSocket):
    def project(self, **route: Any) -> Project | None:
        return Project.objects.filter(slug=route["slug"]).first()

    async def stream(self) -> None:
        seen: dict[str, object] = {}
        async with bus.subscribe(bus.project_topic(self.caller.project.pk)) as subscription:
            notices: list[dict[str, Any]] = []
            while True:
                waiting, marks = await in_thread(self._marks)
                about = {notice["about"] for notice in notices} | {
                    name for name in marks if marks[name] != seen.get(name)
                }
                seen = marks
                await self.send(json.dumps({"about": sorted(about), "waiting": waiting}))
                await asyncio.sleep(BURST_SECONDS)
                notices = await subscription.take()

    def _marks(self) -> tuple[int, dict[str, object]]:
        """Cheap signs of change, for when a notice was lost."""
        requests = HitlRequest.objects.filter(project=self.caller.project)
        runs = Invocation.objects.filter(project=self.caller.project)
        waiting = requests.filter(status=Status.PENDING).count()
        newest_request, newest_run = (
            rows.order_by("-created_at").values_list("id", flat=True).first() for rows in (requests, runs)
        )
        at_work = runs.filter(state__in=(State.QUEUED, State.RUNNING)).count()
        marks: dict[str, object] = {
            "requests": (waiting, newest_request),
            "runs": (waiting, at_work, newest_run),
        }
        return waiting if self.caller.may_answer else 0, marks
