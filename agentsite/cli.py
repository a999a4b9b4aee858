"""The `sayso` command, which is also `manage.py`."""

import os
import sys

from agentsite import home

# Django's own list would bury these among some forty commands for developers.
USAGE = """\
usage: sayso COMMAND [OPTIONS]

Sayso puts people in charge of AI agents. To see it work, run: sayso demo

  demo            Serve a demo with sample agents
  serve           Serve the pages and the API, and run the agents of SAYSO_AGENTS
  worker          Run agents, in scaled mode
  adduser         Create a user, or give one a role
  changepassword  Set a forgotten password
  signin          Print a one-time link that signs a user in
  unlink          Detach an account from single sign-on
  token           Print a new API token
  rules           Export the rules, or apply a file or a preset
  steer           Send guidance to a run
  import          Import trajectories as runs
  export          Write a dataset
  eval            Replay past decisions on another model or prompt
  prune           Delete old runs
  backup          Write an embedded home to one file
  restore         Fill a new home or database from a backup

`sayso COMMAND --help` lists a command's options, and `sayso help --commands` adds Django's commands."""


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "agentsite.settings"
    command = sys.argv[1] if len(sys.argv) > 1 else "help"
    if sys.argv[1:] in ([], ["help"], ["-h"], ["--help"]):
        print(USAGE)
        return
    if command in ("version", "--version"):
        print(f"sayso {_version()}")
        return
    if command == "demo":
        _use_demo_home()

    import django
    from django.core.exceptions import ImproperlyConfigured
    from django.core.management import execute_from_command_line, get_commands
    from django.db import OperationalError

    try:
        home.check_packages()
        django.setup()
        import agentsite.celery  # noqa: F401 - actions send their tasks through the current app
        from agentsite.server import startup
        from runs.protocol.errors import Refused
    except ImproperlyConfigured as error:
        sys.exit(f"sayso: {error}")
    try:
        is_ours = get_commands().get(command) in ("agentsite", "runs", "reviews")
        if is_ours and not {"-h", "--help"} & set(sys.argv):
            startup.migrate()
        execute_from_command_line(["sayso", *sys.argv[1:]])
    except (Refused, ImproperlyConfigured) as error:
        sys.exit(f"sayso: {error}")
    except OperationalError as error:
        sys.exit(
            f"sayso: the database cannot be used ({error}). Check DATABASE_URL, or the disk of SAYSO_HOME."
        )


def _version() -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version("sayso")
    except PackageNotFoundError:
        return "from source"


def _use_demo_home() -> None:
    """The demo never touches real data, and runs no agents but its own."""
    os.environ.update(
        SAYSO_HOME=str(home.locate() / "demo"), SAYSO_DEMO="1", SAYSO_AGENTS="agentsite.demo.agents"
    )
    for name in ("DATABASE_URL", "REDIS_URL", "SAYSO_URL"):
        os.environ.pop(name, None)
    for name in list(os.environ):
        if name.startswith(("SAYSO_OIDC_", "SAYSO_PASSWORDS")):
            del os.environ[name]
    for name in ("SAYSO_SLACK_BOT_TOKEN", "SAYSO_SLACK_APP_TOKEN"):  # It would take the real server's clicks.
        os.environ.pop(name, None)
