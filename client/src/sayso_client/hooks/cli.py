"""The `sayso-hook` command. Each branch imports only what it needs."""

import argparse
import os
import sys
from pathlib import Path
from typing import NoReturn

from sayso_client.encoding import describe
from sayso_client.errors import SaysoError
from sayso_client.hooks.events import BLOCKING_STATUS, EventHandler
from sayso_client.hooks.protocols import PROTOCOLS

INSTALLED_WAIT = 8 * 3600
LONGEST_WAIT = 7 * 86_400
ACTIONS = ("install", "uninstall", "check")


def _seconds(text: str) -> float:
    if not 0 < float(text) <= LONGEST_WAIT:
        raise argparse.ArgumentTypeError(f"must be over 0 and at most {LONGEST_WAIT}")
    return float(text)


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sayso-hook",
        description="Send a coding agent's tool calls to Sayso for approval. Without an action, handle one "
        "event from standard input. Reads SAYSO_URL and SAYSO_TOKEN, or else what `install` saved.",
    )
    parser.add_argument("action", nargs="?", choices=ACTIONS, help="set up, remove or test the hooks")
    parser.add_argument("agent", choices=PROTOCOLS)
    parser.add_argument("--project", action="store_true", help="use this folder's settings, not your own")
    parser.add_argument(
        "--wait",
        type=_seconds,
        metavar="SECONDS",
        help="how long a call waits for a decision (install's default: 8 hours)",
    )
    return parser.parse_args(argv)


def _manage(options: argparse.Namespace) -> None:
    from sayso_client.hooks import check, install

    protocol, project = PROTOCOLS[options.agent], Path.cwd() if options.project else None
    if options.action == "install":
        lines = install.install(protocol, project, options.wait or INSTALLED_WAIT)
    elif options.action == "uninstall":
        lines = install.uninstall(protocol, project)
    else:
        lines = check.check(protocol, project)
    for line in lines:
        print(line, flush=True)


def main(argv: list[str] | None = None) -> NoReturn:
    options = _parse(argv)
    if options.action:
        try:
            _manage(options)
        except (SaysoError, OSError) as error:
            sys.exit(f"sayso-hook: {error}")
        sys.exit(0)
    protocol = PROTOCOLS[options.agent]
    try:
        status = EventHandler(protocol, options.wait or protocol.default_wait).run()
    except BaseException as error:  # Python's own status, 1, would let the call run.
        print(f"Not run. sayso-hook failed ({describe(error)}).", file=sys.stderr)
        status = BLOCKING_STATUS
    sys.stderr.flush()
    os._exit(status)  # After a timeout, the thread that waits must not go on to spend an approval.
