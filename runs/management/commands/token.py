from argparse import ArgumentParser
from typing import Any

from django.contrib.auth.models import User
from django.core.management import BaseCommand, CommandError

from runs.actions.members import DEFAULT_PROJECT, create_token, find_project
from runs.models import Caller


class Command(BaseCommand):
    help = "Print a new API token. Only its hash is stored."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        holder = parser.add_mutually_exclusive_group(required=True)
        holder.add_argument("--agent", metavar="NAME", help="Starts runs and asks; can never answer.")
        holder.add_argument("--user", metavar="NAME", help="Has that user's role.")
        holder.add_argument("--auditor", metavar="NAME", help="Reads GET /audit, and nothing else.")
        parser.add_argument(
            "--owner", metavar="USER", help="With --agent: counts as the starter of its runs."
        )
        parser.add_argument("--project", default=DEFAULT_PROJECT)

    def handle(
        self,
        *args: Any,
        agent: str | None,
        user: str | None,
        auditor: str | None,
        owner: str | None,
        project: str,
        **options: Any,
    ) -> None:
        by = Caller.system(find_project(project))
        name, is_auditor = agent or user or auditor or "", auditor is not None
        self.stdout.write(
            create_token(name, by=by, user=_find(user), owner=_find(owner), is_auditor=is_auditor)
        )


def _find(username: str | None) -> User | None:
    user = User.objects.filter(username=username).first()
    if username is not None and user is None:
        raise CommandError(f"There is no user '{username}'. Create one with `sayso adduser`.")
    return user
