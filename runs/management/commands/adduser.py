import getpass
import os
import sys
from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError

from runs.actions import members
from runs.models import Role


class Command(BaseCommand):
    help = (
        "Create a user, and the project if it is new. An existing user gets the role and keeps the password."
    )
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name")
        parser.add_argument("--role", required=True, choices=Role.values)
        parser.add_argument("--project", default=members.DEFAULT_PROJECT)
        parser.add_argument(
            "--superuser",
            action=BooleanOptionalAction,
            help="Make an admin of every project, or take that right away.",
        )

    def handle(
        self, *args: Any, name: str, role: str, project: str, superuser: bool | None, **options: Any
    ) -> None:
        existing = members.find_user(name)
        user = existing or members.build_user(name, read_password() if settings.SAYSO_PASSWORDS else None)
        members.assign_role(user, role, project, superuser=superuser)
        now = "an admin of every project" if user.is_superuser else f"{role} in the project '{project}'"
        kept = " The password is unchanged." if existing else ""
        no_password = f" Passwords are off, so `sayso signin {name}` lets them in."
        self.stdout.write(f"{name} is now {now}.{kept if settings.SAYSO_PASSWORDS else no_password}")


def read_password() -> str:
    if password := os.environ.get("SAYSO_PASSWORD"):
        return password
    if not sys.stdin.isatty():
        raise CommandError("There is no terminal to ask for a password. Set SAYSO_PASSWORD.")
    password = getpass.getpass()
    if password != getpass.getpass("Again: "):
        raise CommandError("The two passwords differ.")
    return password
