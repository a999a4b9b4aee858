from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from runs.actions.members import find_user
from runs.views.signin import LINK_MINUTES, sign_in_link


class Command(BaseCommand):
    help = "Print a link that signs a user in for an hour, with no password and no provider."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name")

    def handle(self, *args: Any, name: str, **options: Any) -> None:
        if (user := find_user(name)) is None:
            raise CommandError(f"There is no user '{name}'. Create one with `sayso adduser`.")
        self.stdout.write(f"This link signs {name} in. It works once, within {LINK_MINUTES} minutes:")
        self.stdout.write(f"\n  {sign_in_link(user)}")
