from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from runs.actions import members
from runs.management.commands.adduser import read_password


class Command(BaseCommand):
    """It replaces Django's command of this name, which leaves no audit entry."""

    help = "Set a forgotten password. The user is signed out everywhere."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name")

    def handle(self, *args: Any, name: str, **options: Any) -> None:
        if (user := members.find_user(name)) is None:
            raise CommandError(f"There is no user '{name}'. Create one with `sayso adduser`.")
        members.check_may_have_password(user)
        members.hash_password(user, read_password())
        members.store_password(user)
        self.stdout.write(f"The password of {name} is changed.")
