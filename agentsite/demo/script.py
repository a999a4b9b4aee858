"""The demo's scripted model.

A script is a generator that yields replies and is sent each reply's first tool result. Every request replays
it from the history, so it follows whatever the reviewer decided, and survives a restart.
"""

import re
from collections.abc import Callable, Generator
from dataclasses import replace

from agentsite.demo import screening
from agentsite.demo.model_server import Turn
from runs.protocol import guidance
from runs.protocol.strict_json import Json

Script = Generator[Turn, str, Turn]

PAUSE_SECONDS = 0.03
OFF_SCRIPT = "I am a scripted sample, and only know {}. Set `SAYSO_MODEL` to try a real model."
# In the support agent's instructions, this sentence changes what the script does.
ONLY_DAMAGED = "Refund only the damaged item."


def reply(request: Json) -> Turn:
    if screening.is_screening(request):
        return screening.reply(request)
    system, *history = request["messages"]
    is_task = [
        each["role"] == "user" and not each["content"].startswith(guidance.PREFIXES) for each in history
    ]
    task, *since = history[len(history) - 1 - is_task[::-1].index(True) :]
    role = re.match(r"You are (\w+)", system["content"])
    script = SCRIPTS.get(role[1] if role else "", _unknown_agent)(task["content"])
    if ONLY_DAMAGED in system["content"]:
        script = _support(task["content"], only_damaged=True)
    results = [
        each["content"]
        for before, each in zip([task, *since], since, strict=False)
        if before.get("tool_calls")
    ]
    try:
        turn = next(script)
        for result in results:
            turn = script.send(result)
    except StopIteration as end:
        turn = end.value
    if since and since[-1]["role"] == "user":
        heard = since[-1]["content"].removeprefix(guidance.HUMAN_PREFIX).strip()
        turn = replace(
            turn, text=f"I read your guidance, “{heard}”, though a script cannot act on it. {turn.text}"
        )
    return replace(turn, pause=PAUSE_SECONDS)


def _call(text: str, tool: str, thinking: str = "", **arguments: object) -> Turn:
    return Turn(text, [(tool, dict(arguments))], thinking)


def _not_done(what: str, result: str) -> Turn:
    return Turn(f"{what} This is what I was told:\n\n> " + result.replace("\n", "\n> "))


def _support(task: str, only_damaged: bool = False) -> Script:
    if not (named := re.search(r"A-\d+", task.upper())):
        return Turn(OFF_SCRIPT.format("how to handle an order, such as “Refund A-1051”"))
    order = named[0]
    found = yield _call(
        "I will look the order up.", "look_up_order", "First the order, then the policy.", order_id=order
    )
    if not (sums := re.search(r"Paid ([\d.]+), refunded (\d+\.\d+)", found)):
        return _not_done("I could not find that order.", found)
    if not (left := round(float(sums[1]) - float(sums[2]), 2)):
        return Turn(f"Order {order} has already been refunded in full.")
    for item, price in re.findall(r"(\w+) (\d+\.\d+)", found.partition(" Paid")[0]) if only_damaged else ():
        if item.lower() in task.partition(".")[0].lower():
            left = min(left, float(price))
    yield _call("", "read_policy")
    if "whichever" in task:
        question = f"Should order {order} be refunded or replaced?"
        choice = yield _call(
            "The customer leaves the choice to us.",
            "ask_user",
            question=question,
            options=["Refund it", "Replace it"],
            context=found,
        )
        if "answered: Refund" not in choice:
            return _not_done("I have not refunded anything.", choice)
    why = f"The customer reports damage, and the policy allows a refund, so I will refund order {order}."
    result = yield _call(why, "refund", order_id=order, amount=left)
    if "stopped this call and replied" in result and (amount := re.search(r"(?<![\w-])\d+(\.\d+)?", result)):
        result = yield _call(
            "I will use the reviewer’s amount.", "refund", order_id=order, amount=float(amount[0])
        )
    if not (done := re.search(r"^Refunded ([\d.]+) on order (.+)\.$", result, re.MULTILINE)):
        return _not_done("I have not refunded anything.", result)
    changed = " A reviewer adjusted it before it ran." if "reviewer changed" in result else ""
    return Turn(f"I have refunded **{done[1]}** on order {done[2]}.{changed} Sorry for the trouble.")


def _ops(task: str) -> Script:
    if "report" in task.partition("\n")[0].lower():
        figures = [line for line in task.splitlines() if line.startswith(("Sales:", "Refunds:"))]
        content = "# Weekly report (sample)\n\n" + "".join(f"- {line}\n" for line in figures)
        result = yield _call(
            "I will save the figures as one page.", "write_file", path="reports/week.md", content=content
        )
    elif "logs" in task.lower():
        files = yield _call("I will see what is there.", "list_files")
        old = "\n".join(f"- {line}" for line in files.splitlines() if ".old" in line)
        if not old:
            return Turn("There are no old logs.")
        result = yield _call(
            "Deleting cannot be undone, so I will ask.",
            "confirm",
            action="Delete the rotated checkout logs",
            details=old,
            risk_level="medium",
        )
        if "reviewer approved" in result:
            result = yield _call("", "delete_old_logs")
    elif re.search("timeout|timing out", task.lower()):
        config = yield _call("I will read the limits.", "read_file", path="config/limits.toml")
        content = re.sub(r"timeout_seconds = \d+", "timeout_seconds = 30", config)
        result = yield _call(
            "Checkout gives up too soon, so I will allow it 30 seconds.",
            "write_file",
            path="config/limits.toml",
            content=content,
            old_content=config,
        )
    else:
        return Turn(OFF_SCRIPT.format("how to clear old logs, raise a timeout and write a report"))
    done = re.search(r"^(Wrote|Deleted) .*", result, re.MULTILINE)
    return Turn(f"Done. {done[0]}") if done else _not_done("I changed nothing.", result)


def _analyst(task: str) -> Script:
    return Turn(
        (yield _call("", "sum_refunds" if "refund" in task.partition("\n")[0].lower() else "sum_sales"))
    )


def _reporting(task: str) -> Script:
    tasks = [
        {"id": "sales", "task": "Sum the sales by category.", "agent": "analyst"},
        {"id": "refunds", "task": "Count and sum the refunds.", "agent": "analyst"},
        {
            "id": "write",
            "task": "Write the report to a file.",
            "agent": "ops",
            "depends_on": ["sales", "refunds"],
        },
    ]
    why = "The two figures can be gathered side by side, and then written up."
    result = yield _call(why, "propose_plan", summary="the weekly report", tasks=tasks)
    if not (first := re.search("^## ", result, re.MULTILINE)):
        return _not_done("My script has only that plan, so I have started nothing.", result)
    changed = (
        " It followed the reviewer’s version of the plan." if "reviewer changed the plan" in result else ""
    )
    summary = re.sub(r"^## (.*)", r"**\1**", result[first.start() :], flags=re.MULTILINE)
    return Turn(f"The team has finished.{changed} Its results:\n\n{summary}")


def _coder(task: str) -> Script:
    if "shipping" not in task.lower():
        return Turn(OFF_SCRIPT.format("how to fix the cost of shipping"))
    yield _call("I will see what the project holds.", "shell", command="ls -l")
    yield _call("", "read_file", path="README.md")
    yield _call("", "shell", command="./test.sh")
    yield _call("The tests pass, so they miss this case.", "read_file", path="cases.txt")
    yield _call("I will add it first.", "write_file", path="cases.txt", content="20 7\n99 7\n100 0\n250 0\n")
    yield _call("", "shell", command="./test.sh")
    yield _call("That is the bug.", "read_file", path="shipping.sh")
    yield _call("The comparison misses 100 itself.", "edit_file", path="shipping.sh", old=" > ", new=" >= ")
    yield _call("", "edit_file", path="README.md", old="Orders over 100", new="Orders of 100 or more")
    yield _call("Is the old copy of the rates used?", "shell", command="grep -rn 'rates\\.conf' .")
    yield _call("It is not.", "shell", command="rm -v rates.conf.bak")
    tests = yield _call("", "shell", command="./test.sh")
    if "FAIL" in tests:
        return _not_done("The tests fail, so I have applied nothing.", tests)
    summary = "Ship orders of exactly 100 free, test that boundary, and delete an unused copy of the rates."
    result = yield _call("The tests pass.", "apply_changes", summary=summary)
    done = re.search(r"^Wrote to .*", result, re.MULTILINE | re.DOTALL)
    return Turn(f"Done. {done[0]}") if done else _not_done("The project is unchanged.", result)


def _unknown_agent(task: str) -> Script:
    yield from ()
    return Turn(OFF_SCRIPT.format("the demo’s own instructions"))


SCRIPTS: dict[str, Callable[[str], Script]] = {
    "support": _support,
    "ops": _ops,
    "analyst": _analyst,
    "reporting": _reporting,
    "coder": _coder,
}
