from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from agentsite.sign_on.accounts import unlink
from runs.actions.members import find_user


class Command(BaseCommand):
    help = "Detach an account from single sign-on. It is signed out, and its tokens are revoked."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name")

    def handle(self, *args: Any, name: str, **options: Any) -> None:
        if (user := find_user(name)) is None:
            raise CommandError(f"There is no user '{name}'.")
        unlink(user)
        self.stdout.write(
            f"{name} is unlinked, and keeps their roles. "
            "To let them in again, use `sayso signin` or `sayso changepassword`."
        )
