from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from runs.actions.members import DEFAULT_PROJECT, find_project
from runs.actions.retention import cutoff_for, plan_prune, prune
from runs.models import Caller


class Command(BaseCommand):
    help = "Delete old runs. Unfinished and annotated runs stay, and so do audit entries."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--older-than", required=True, metavar="DAYS", help="Days since the run ended.")
        parser.add_argument("--dry-run", action="store_true", help="Count, and delete nothing.")
        parser.add_argument("--project", default=DEFAULT_PROJECT)

    def handle(self, *args: Any, older_than: str, dry_run: bool, project: str, **options: Any) -> None:
        by, cutoff = Caller.system(find_project(project)), cutoff_for(older_than)
        plan = plan_prune(by.project, cutoff)
        count = plan.to_delete if dry_run else sum(map(len, prune(cutoff, by=by)))
        self.stdout.write(
            f"{'Would delete' if dry_run else 'Deleted'} {count:,} run{'s' * (count != 1)} that ended before "
            f"{cutoff:%Y-%m-%d %H:%M} UTC in the project {project}.\n"
            f"Kept: {plan.unfinished:,} unfinished, {plan.annotated:,} annotated, "
            f"{plan.history:,} that a later run of their session has read."
        )
