"""`loads NAME URL TOKEN`: agents that use the real client, until their input closes or five minutes pass."""

import os
import select
import sys
import threading
import time
import uuid

from sayso_client import Sayso

LONGEST_SECONDS = 300


def wait(sayso):
    with sayso.run("waiter") as run:
        run.confirm("Go on?")


def stream(sayso):
    with sayso.run("streamer") as run, run.text() as text:
        while True:
            text.write("word ")
            time.sleep(0.02)


def ask_about_commands(sayso):
    @sayso.gate(agent="coder")
    def shell(command: str) -> None:
        pass

    while True:  # Each command differs, so that no cache helps.
        shell(f"tool299 {uuid.uuid4().hex}" + " --path src/part.py" * 525)


LOADS = {"wait": (wait, 200), "stream": (stream, 50), "commands": (ask_about_commands, 4)}

if __name__ == "__main__":
    (agent, count), client = LOADS[sys.argv[1]], Sayso(*sys.argv[2:])
    for _ in range(count):
        threading.Thread(target=agent, args=(client,), daemon=True).start()
        time.sleep(0.04)
    select.select([sys.stdin], [], [], LONGEST_SECONDS)
    os._exit(0)
