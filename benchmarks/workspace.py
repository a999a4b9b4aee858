"""What a step in a workspace costs, on a folder of 10,000 files."""

import statistics
import time
from itertools import pairwise

from agentsite.demo.model_server import ModelServer, Turn
from benchmarks.bench import MODES, start_run, wait_for
from tests.support.deployment import Deployment

FILES, FILES_PER_FOLDER, ROUNDS = 10_000, 50, 41
TARGET_MS = 100

AGENTS = '''
from runs.agent import Agent, Workspace

def do_nothing() -> str:
    """Do nothing."""
    return "done"

support = Agent(name="support", tools=[do_nothing], workspace=Workspace({folder!r}))
'''


def workspace(folder):
    project = folder / "project"
    for number in range(FILES):
        path = project / f"package{number // FILES_PER_FOLDER}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n" * 200)
    for mode, shape in MODES.items():
        copied, plain, edits = _measure(folder / mode, project, shape)
        added = edits - plain
        yield f"{mode}: the first copy of {FILES:,} files takes {copied:.1f} s", None
        yield (
            f"{mode}: a one-file step adds {added:.0f} ms to a plain step's {plain:.0f} ms",
            added < TARGET_MS,
        )


def _measure(folder, project, shape):
    """Plain steps and edits alternate. A step lasts from one request to the model until the next."""
    asked_at = []

    def script(request):
        asked_at.append(time.perf_counter())
        step = len(asked_at)
        if step > 2 * ROUNDS:
            return Turn("Done.")
        edit = ("shell", {"command": f"echo 'step = {step}' >> package0/module0.py"})
        return Turn(calls=[("do_nothing", {}) if step % 2 else edit])

    model = ModelServer(script)
    agents = AGENTS.format(folder=str(project))
    try:
        with Deployment(folder, agents=agents, model_url=model.url, **shape) as deployment:
            api, began = deployment.api(), time.perf_counter()
            run_id = start_run(api, "Edit one file.")
            while len(asked_at) <= 2 * ROUNDS:  # Polling the server would slow the steps.
                assert api.get(f"/invocations/{run_id}").json()["state"] != "failed"
                time.sleep(2)
            wait_for(api, run_id, "completed")
            assert f"+step = {2 * ROUNDS}" in deployment.signed_in().get(f"/runs/{run_id}/changes/").text
    finally:
        model.shutdown()
    steps = [(after - before) * 1000 for before, after in pairwise(asked_at)]
    return asked_at[0] - began, statistics.median(steps[::2]), statistics.median(steps[1::2])
