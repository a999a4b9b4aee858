import threading

from runs.models import HitlRequest, Invocation
from tests.support.model import Turn
from tests.support.plans import CREW, DIAMOND, crew_script, propose
from tests.support.processes import until
from tests.support.runs import fresh


def test_a_diamond_survives_a_kill_at_each_stage(site, model, admin):
    """Each new question to the model is a stage: the first try of it is cut off by `kill -9`."""
    answer, seen, reached = crew_script(propose(*DIAMOND), Turn("All done.")), set(), threading.Event()
    stages = {"Goal.": (2, 4), "Do top.": (4,), "Do bottom.": (2,)}

    class Hang:
        def send(self, handler, request):
            reached.set()
            handler.rfile.read(1)

    def script(request):
        stage = (request["messages"][1]["content"].partition("\n")[0], len(request["messages"]))
        if stage[1] in stages.get(stage[0], ()) and stage not in seen:
            seen.add(stage)
            return Hang()
        return answer(request)

    def kill_at_next_stage():
        until(reached.is_set)
        reached.clear()
        site.restart()

    def waiting(count):
        return until(
            lambda: len(found := list(HitlRequest.objects.filter(status="pending"))) == count and found
        )

    def approve(request):
        api.post(f"/requests/{request.hitl_id}/answer", json={"decision": "approve"}).raise_for_status()

    model.script = script
    site.env["SAYSO_LEASE_SECONDS"] = "6"
    api = site.agents(CREW).start().api(admin)
    run = Invocation.objects.get(
        id=api.post("/invocations", json={"agent": "crew", "input": "Goal."}).json()["id"]
    )
    kill_at_next_stage()  # While planning.
    approve(*waiting(1))
    site.restart()  # Just after the plan's approval.
    approve(*waiting(1))
    kill_at_next_stage()  # In the first task, after its tool.
    left, right = waiting(2)
    site.restart()  # With two requests open.
    approve(left)
    until(lambda: fresh(left.invocation).state == "completed")
    assert fresh(right).is_pending
    approve(right)
    kill_at_next_stage()  # In the last task.
    kill_at_next_stage()  # In the synthesis.

    until(lambda: fresh(run).has_ended)
    assert (fresh(run).state, fresh(run).output, run.children.count()) == ("completed", "All done.", 4)
    assert sorted((site.folder / "ledger").read_text().splitlines()) == ["Do left.", "Do right.", "Do top."]
