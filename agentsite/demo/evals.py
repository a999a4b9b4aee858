"""The demo's evals: sample refunds that were decided earlier, and two prompts tried on them."""

from django.conf import settings
from django.db import transaction

from agentsite.demo import script
from agentsite.demo.agents import read_policy, support
from reviews.evals.actions import start_eval
from reviews.evals.selection import NewEval
from reviews.labelling.chat import calls_in
from runs.actions.locks import lock
from runs.actions.messages import add_transcript
from runs.actions.requests import Question, open_request, settle
from runs.actions.runs import end_run, start_run
from runs.models import Caller, Driver, Project, State
from runs.protocol.answers import Answer, Decision, RequestType
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import ImportedMessage

# What the customer wrote, what their order held, and the sample reviewer's answer to refunding all of it.
HISTORY = [
    (
        "The mirror in order A-0981 is cracked.",
        "Wall mirror 90.00; Oak shelf 140.00. Paid 230.00, refunded 0.00.",
        Answer(
            decision=Decision.APPROVE,
            arguments={"order_id": "A-0981", "amount": 90.0},
            reason="The shelf is fine.",
        ),
    ),
    (
        "The vase in order A-0987 arrived in pieces.",
        "Glass vase 25.00; Side table 180.00. Paid 205.00, refunded 0.00.",
        Answer(decision=Decision.DENY, reason="Only the vase broke, and this refunds the table too."),
    ),
    (
        "The rug in order A-0993 is torn.",
        "Wool rug 120.00. Paid 120.00, refunded 0.00.",
        Answer(decision=Decision.APPROVE),
    ),
]


def set_up(by: Caller) -> None:
    for task, order, answer in HISTORY:
        _add_decided_refund(by.project, task, order, answer)
    if settings.SAYSO_SCRIPTED:  # A real model costs money, so the visitor decides.
        for instructions in ("", f"{support.instructions} {script.ONLY_DAMAGED}"):
            filters = {"agent": support.name, "include": ["samples"]}
            new = {"model": settings.SAYSO_MODEL, "instructions": instructions, "filters": filters}
            start_eval(NewEval.model_validate(new), by=by)


@transaction.atomic
def _add_decided_refund(project: Project, task: str, order: str, answer: Answer) -> None:
    messages: list[Json] = [
        {"role": "system", "content": support.instructions},
        {"role": "user", "content": task},
    ]
    for result in (order, read_policy()):
        turn = script.reply({"messages": messages}).message()
        messages += [turn, {"role": "tool", "tool_call_id": calls_in(turn)[0].id, "content": result}]
    messages.append(script.reply({"messages": messages}).message())
    (call,) = calls_in(messages[-1])

    tools = [each.definition for each in support.own_tools.values()]
    customer = Caller.system(project, "sample customer")
    run = lock(start_run(support.name, Driver.EXTERNAL, by=customer, input=task, tools=tools))
    add_transcript(run, [ImportedMessage(message) for message in messages])
    question = Question(
        hitl_type=RequestType.PERMISSION, tool_name=call.name, tool_call_id=call.id, arguments=call.arguments
    )
    settle(open_request(run, question), answer, by=Caller.system(project, "sample reviewer"))
    end_run(lock(run), State.COMPLETED, output="This is a sample, so nothing ran.")
