"""`python -m benchmarks [NAME...]`: measures speed and memory through the real server."""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks import contention, growth, hook, hosting, importing, streaming, workspace

BENCHMARKS = {
    "resume": hosting.resume,
    "ingest": streaming.ingest,
    "viewers": streaming.viewers,
    "long-run": growth.long_run,
    "large-tables": growth.large_tables,
    "backlog": growth.backlog,
    "storage": growth.storage,
    "contention": contention.contention,
    "deltas": streaming.deltas,
    "import-export": growth.import_and_export,
    "import-floor": importing.import_floor,
    "prefixes": importing.prefixes,
    "waiting": hosting.waiting,
    "together": hosting.together,
    "start": hosting.start,
    "workers": hosting.workers,
    "hook": hook.hook,
    "workspace": workspace.workspace,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Measure speed and memory.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(BENCHMARKS)}")
    names = parser.parse_args().names
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"There is no benchmark named {', '.join(unknown)}. These exist: {', '.join(BENCHMARKS)}.")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    verdicts = []
    for name in names or BENCHMARKS:
        print(f"\n{name} (load {os.getloadavg()[0]:.1f})", flush=True)
        with tempfile.TemporaryDirectory(prefix="sayso-benchmark-") as folder:
            for text, is_met in BENCHMARKS[name](Path(folder)):
                print(f"  { {True: 'met   ', False: 'MISSED', None: '      '}[is_met] } {text}", flush=True)
                verdicts.append(is_met)
    sys.exit(False in verdicts)


if __name__ == "__main__":
    main()
