import ast
import signal

import pytest

from runs.models import HitlRequest, Invocation
from tests.support.adapters import CASES, finished, python_for_graphs, refund, statuses
from tests.support.model import Turn

pytestmark = [pytest.mark.slow, pytest.mark.any_mode, pytest.mark.timeout(600)]


@pytest.mark.parametrize("way", ["no-input", "same-input"])
def test_a_process_that_restarts_meets_its_request_and_goes_on_with_its_run(launch, desk, model, way):
    model.play(Turn(calls=[refund("A-1")]), Turn("Done."))
    launch(python_for_graphs(), CASES / "langgraph_cases.py", "restart", way)
    (request,) = desk.pending()
    desk.agent.stop()
    desk.answer("approve", request, arguments=refund("A-1", 48)[1])
    launch(python_for_graphs(), CASES / "langgraph_cases.py", "restart", way)

    run = finished(desk)
    assert desk.agent.output == "Refunding 48.00 on A-1\n"
    assert (HitlRequest.objects.count(), Invocation.objects.get().session.key) == (1, "thread-42")
    assert (run["state"], statuses(run)) == ("completed", ["success"])
    assert [each["role"] for each in run["messages"]] == ["user", "assistant", "tool", "assistant"]


def test_ctrl_c_ends_an_agent_whose_calls_wait_in_worker_threads(launch, desk, model):
    model.play(Turn(calls=[refund("A-1"), refund("A-2")]), Turn("Done."))
    launch(python_for_graphs(), CASES / "langgraph_cases.py", "without_a_checkpointer")
    asked = desk.pending(2)
    assert desk.agent.stop(signal.SIGINT) == -signal.SIGINT
    assert [desk.reread(each)["status"] for each in asked] == ["cancelled", "cancelled"]
    assert desk.run()["state"] == "aborted"
    assert "Refunding" not in desk.agent.output


def test_each_shape_of_interrupt_gets_the_answer_that_it_expects(launch, desk):
    launch(python_for_graphs(), CASES / "langgraph_cases.py", "shapes")
    edited = desk.answer("approve", arguments={"amount": 48})
    desk.answer("deny")
    desk.answer("deny", reason="No.")
    desk.answer("approve")
    assert desk.answer("respond", value="eu")["data"]["message"] == "Which region?"
    assert finished(desk)["state"] == "completed"
    assert ast.literal_eval(desk.agent.output) == [
        [{"type": "edit", "args": {"action": "refund", "args": {"amount": 48}}}],
        [{"type": "ignore", "args": None}],
        False,
        {"approved": True},
        "eu",
    ]
    assert desk.reread(edited)["call"]["outcome"] == "succeeded"
