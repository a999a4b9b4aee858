"""`sayso-gate -- COMMAND`: request approval, then run the approved command."""

import argparse
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import Annotated, NoReturn

from pydantic import Field

from sayso_client.client import Sayso
from sayso_client.errors import AlreadyStarted, Denied, Pending, SaysoError, Unreachable
from sayso_client.gates import RISKS, Gate

EXIT_CODES = {Unreachable: 69, AlreadyStarted: 73, Pending: 75, Denied: 77, SaysoError: 78}

# No shell runs it, so an edit that holds `&&` or `*` outside quotes would not do what its author meant.
_WORD = r"""(?:[^\s'"\\;&|<>()`$*?~]|'[^']*'|"[^"$`\\]*")+"""
Command = Annotated[
    str,
    Field(
        pattern=rf"^ *{_WORD}(?: +{_WORD})* *$",
        description="Runs without a shell. For pipes, wildcards or variables, write sh -c '…'.",
    ),
]


class CommandFailed(Exception):
    def __init__(self, cause: str, status: int) -> None:
        super().__init__(cause)
        self.status = status


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sayso-gate",
        usage="%(prog)s [options] -- COMMAND [ARGUMENT ...]",
        description="Ask in Sayso's inbox, then run the approved command. Reads SAYSO_URL and SAYSO_TOKEN.",
        epilog="Exits with the command's status; or 77 not approved, 75 still pending, 73 already run, "
        "69 Sayso unreachable, 78 refused by Sayso.",
    )
    parser.add_argument("-m", "--message", help="what to tell the reviewer")
    parser.add_argument("--risk", choices=RISKS)
    parser.add_argument("--tool", default="shell", help="the name that rules match (default: shell)")
    parser.add_argument("--agent", help="who is asking (default: the token's name)")
    parser.add_argument("--key", help="jobs with the same key share one request, and one of them runs")
    parser.add_argument("--no-wait", action="store_true", help="with --key: exit 75 instead of waiting")
    parser.add_argument("--expires-in", type=float, metavar="SECONDS")
    parser.add_argument("--retry-for", type=float, default=20, metavar="SECONDS", help="if Sayso is down")
    parser.add_argument("command", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if options.no_wait and not options.key:
        parser.error("--no-wait needs --key, by which a later job finds the same request")
    return options


def _print_status(text: object) -> None:
    print(f"sayso-gate: {text}", file=sys.stderr, flush=True)


def _gate_and_run(options: argparse.Namespace) -> None:
    sayso = Sayso(retry_for=options.retry_for)

    @Gate(
        connection=sayso.connection,
        name=options.tool,
        agent=options.agent,
        message=options.message,
        risk=options.risk,
        key=(lambda **_: options.key) if options.key else None,
        wait=not options.no_wait,
        expires_in=options.expires_in,
        metadata={"host": socket.gethostname(), "folder": str(Path.cwd())},
        on_pending=lambda decision: _print_status(f"Waiting for a decision at {decision.url}"),
    )
    def shell(command: Command) -> str:
        if sayso.last_decision and sayso.last_decision.note:
            _print_status(sayso.last_decision.note)
        try:
            status = subprocess.run(shlex.split(command)).returncode
        except OSError as error:
            raise CommandFailed(str(error), 127 if isinstance(error, FileNotFoundError) else 126) from None
        if status:
            raise CommandFailed(f"exit status {status}", status if status > 0 else 128 - status)
        return "exit status 0"

    shell(shlex.join(options.command))


def main(argv: list[str] | None = None) -> NoReturn:
    options = _parse(argv)
    # A cancelled CI job gets SIGTERM. As an exception, it takes the request out of the inbox.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        _gate_and_run(options)
    except CommandFailed as failure:
        _print_status(failure)
        sys.exit(failure.status)
    except SaysoError as error:
        _print_status(error)
        sys.exit(next(code for kind, code in EXIT_CODES.items() if isinstance(error, kind)))
    except ValueError:
        _print_status("The command is not valid text, so it cannot be shown to a reviewer.")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)


if __name__ == "__main__":
    main()
