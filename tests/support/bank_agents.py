"""The agent file of the tests with real processes. Its tools act on files in the working folder."""

import json
import os
import signal
import threading
import time
from functools import wraps
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from runs.agent import Agent, Budget, ToolContext, tool
from runs.hosted.streaming import ReplyBlocks
from runs.hosted.tool_scheduler import ToolScheduler
from runs.hosted.tool_thread import ToolThread

counting = threading.Lock()


def crash_point(name):
    """`kill -9` this process if a file `crash-<name>-<n>` exists, after passing this point `n` times."""
    with counting:
        for armed in list(Path().glob(f"crash-{name}-*")):
            if passes := int(armed.name.rpartition("-")[2]):
                armed.rename(f"crash-{name}-{passes - 1}")
            else:
                armed.unlink()
                os.kill(os.getpid(), signal.SIGKILL)


def crashing(owner, method, *, before=None, after=None):
    original = getattr(owner, method)

    @wraps(original)
    def call(*args):
        crash_point(before)
        result = original(*args)
        crash_point(after)
        return result

    setattr(owner, method, call)


crashing(ReplyBlocks, "add", after="mid_stream")
crashing(ToolScheduler, "finish_turn", before="on_resume")
crashing(ToolScheduler, "start_call", after="before_start_is_stored")
crashing(ToolThread, "begin", before="before_tool")
crashing(ToolThread, "store_outcome", before="before_result_is_stored", after="after_tool")


def act(ctx, name, **arguments):
    entry = {"tool": name, "run": ctx.run_id, "key": ctx.idempotency_key, **arguments}
    with Path("ledger.jsonl").open("a") as ledger:
        ledger.write(json.dumps(entry) + "\n")
    crash_point("in_tool")
    while Path(f"hold-{name}").exists():
        time.sleep(0.02)
    return f"{name} is done."


def in_whole_cents(amount):
    if round(amount, 2) != amount:
        raise ValueError("must be in whole cents")
    return amount


@tool(requires_permission=True)
def pay(account: str, amount: Annotated[float, AfterValidator(in_whole_cents)], ctx: ToolContext) -> str:
    return act(ctx, "pay", account=account, amount=amount)


@tool(requires_permission=True, idempotent=True)
def set_limit(amount: float, ctx: ToolContext) -> str:
    return act(ctx, "set_limit", amount=amount)


@tool
def send_letter(ctx: ToolContext) -> str:
    return act(ctx, "send_letter")


@tool
def open_account(ctx: ToolContext) -> str:
    given = [*ctx.checkpoint.state, ctx.checkpoint.answer] if ctx.checkpoint else []
    if len(given) < 2:
        ctx.ask(f"Question {len(given) + 1}?", state=given)
    return act(ctx, "open_account", answers=given)


teller = Agent(
    name="teller",
    tools=[pay, set_limit, send_letter, open_account],
    sub_agents=["teller"],
    budget=Budget(steps=None),
)
