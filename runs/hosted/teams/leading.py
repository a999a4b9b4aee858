"""A team's run: a conversation whose calls are routes and plans, and whose results are the tasks'."""

from collections.abc import Mapping

from runs.actions.events import show
from runs.actions.leases import Lease, park, release
from runs.actions.messages import append_messages
from runs.actions.runs import end_run
from runs.agent.arguments import parse_arguments
from runs.agent.team import Team
from runs.agent.tools import Tool
from runs.conversation.history import Exchange
from runs.hosted import reports
from runs.hosted.compaction import Compactor
from runs.hosted.loop import FILTERED
from runs.hosted.model_calls import end_model_call
from runs.hosted.run_context import RunContext
from runs.hosted.steps import StreamedReply, facts_of, pass_boundary, store_turn
from runs.hosted.teams import planning, tasks
from runs.hosted.teams.progress import Progress
from runs.models import HitlRequest, Invocation, State
from runs.protocol import plans, schemas, strict_json
from runs.protocol.errors import Invalid
from runs.protocol.events import BlockEvent
from runs.protocol.strict_json import Json

BAD_PLANS_IN_A_ROW = 5
RESULTS_PREFIX = "The plan's results:\n\n"


def lead(team: Team, lease: Lease) -> None:
    with RunContext(team, lease) as work:
        memory = Compactor(work)
        while True:
            with work.held() as run:
                if not Leader(team, work, run).reach_models_turn() or not pass_boundary(work, run):
                    return
            offer = planning.offer(team, run, work.history.refresh().exchanges)
            turn = memory.take_turn(offer)
            with work.held() as run:
                memory.keep_measures(run)
                Leader(team, work, run).act_on(turn, offer.tools)
            if run.has_ended:
                return


def is_cut_before_plan(exchanges: list[Exchange], keep: int) -> bool:
    """Whether a fork of a team with a fixed plan ends on a goal, so that the plan is still ahead of it."""
    if keep == 0:
        return True
    last, following = exchanges[keep - 1].message, exchanges[keep : keep + 1]
    has_results_next = any(
        each.message.role == "user" and str(each.message.body.get("content")).startswith(RESULTS_PREFIX)
        for each in following
    )
    return last.role == "user" and (last.index == 0 or has_results_next)


def state_after_plan() -> Json:
    """The `driver_state` of a fork that was given the plan's results, and must not run the plan again."""
    return {"team": {"stage": "thinking"}}


class Leader:
    """One look at a locked run."""

    def __init__(self, team: Team, work: RunContext, run: Invocation) -> None:
        self.team, self.work, self.run = team, work, run
        self.progress = Progress.of(run)

    def reach_models_turn(self) -> bool:
        """False if the run was suspended, given up or ended on the way."""
        progress = self.progress
        if self.work.must_stop(self.run):
            release(self.run)
            return False
        if progress.stage == "new":
            self._start()
        if progress.stage == "approving" and (hitl_request := tasks.resolved(self.run, progress.asked)):
            self._heed(hitl_request)
        if progress.stage == "running" and tasks.look(self.run, progress, self.team.max_parallel):
            self._conclude()
        progress.keep(self.run)
        if progress.stage != "thinking" and not self.run.has_ended:
            park(self.run)
        return self.run.state == State.RUNNING

    def act_on(self, turn: StreamedReply, tools: Mapping[str, Tool]) -> None:
        if turn.reply.finish_reason == "content_filter":
            end_model_call(self.run, turn.call, error=FILTERED, **facts_of(turn.reply))
            end_run(self.run, State.FAILED, error=FILTERED)
            return
        message = store_turn(self.work, self.run, turn)
        if written := message.body.get("tool_calls"):
            self.progress.call, *self.progress.refused_calls = (
                {
                    "id": each["id"],
                    "name": each["function"]["name"],
                    "block": turn.blocks.calls[at],
                    "index": message.index,
                }
                for at, each in enumerate(written)
            )
            self._take_call(written[0]["function"], tools)
        else:
            self._end(message.body["content"])
        self.progress.keep(self.run)

    def _start(self) -> None:
        plan = self.team.fixed_plan
        if plan is None:
            self.progress.stage = "thinking"
            return
        # After a failure, a retry comes here again, and what finished is left out.
        finished = {task["id"] for task in self.progress.finished}
        plan = plan | {
            "tasks": self.progress.tasks or [task for task in plan["tasks"] if task["id"] not in finished]
        }
        if self.team.approve_plan:
            planning.ask_for_approval(self.team, self.run, self.progress, plan)
        else:
            tasks.begin(self.run, self.progress, plan)

    def _take_call(self, function: Json, tools: Mapping[str, Tool]) -> None:
        progress, name = self.progress, function["name"]
        try:
            if name not in tools:
                raise Invalid(
                    f"There is no tool named '{name}' now. The tools are: {', '.join(tools) or 'none'}."
                )
            arguments = parse_arguments(function["arguments"])
            self._show_call(arguments=arguments)
            progress.is_route = name == planning.ROUTE
            if progress.is_route:
                schemas.check_value(tools[name].schema, arguments, "arguments")
            given = {"tasks": [arguments | {"id": "goal"}]} if progress.is_route else arguments
            plan = plans.check_plan(given, self.team.sub_agent_names, progress.finished_tasks)
        except Invalid as error:
            self._tell_model(f"Nothing was started. {error}", "failed")
            progress.bad_plans += 1
            if progress.bad_plans % BAD_PLANS_IN_A_ROW == 0:
                cause = f"The model gave {BAD_PLANS_IN_A_ROW} unusable plans in a row. The last: {error}"
                end_run(self.run, State.FAILED, error=cause)
            return
        progress.bad_plans = 0
        self._show_call(status="running" if progress.is_route else "waiting")
        if progress.is_route:
            tasks.begin(self.run, progress, plan, arguments["reason"])
        else:
            planning.ask_for_approval(self.team, self.run, progress, plan)

    def _heed(self, hitl_request: HitlRequest) -> None:
        progress = self.progress
        if hitl_request.is_approved:
            progress.replans += bool(progress.failure)
            notes = [f"changed the plan to {strict_json.dumps(hitl_request.arguments)}"] * hitl_request.edited
            notes += [f"said: {hitl_request.reason}"] * bool(hitl_request.reason)
            progress.report = f"[The reviewer {' and '.join(notes)}]\n" if notes else ""
            edit = {
                "arguments": hitl_request.arguments,
                "original_arguments": hitl_request.original_arguments,
            }
            self._show_call(status="running", **(edit if hitl_request.edited else {}))
            tasks.begin(self.run, progress, hitl_request.arguments)
            return
        outcome = reports.not_permitted(hitl_request)
        self._tell_model(outcome.output, outcome.status)
        if hitl_request.outcome != "replied":
            by = f" by {hitl_request.resolved_by_name}" if hitl_request.resolved_by_id else ""
            why = f": {hitl_request.reason}" if hitl_request.reason else "."
            end_run(
                self.run, State.ABORTED, error=f"The plan was not approved ({hitl_request.outcome}{by}){why}"
            )

    def _conclude(self) -> None:
        progress = self.progress
        report = progress.report + tasks.conclude(progress)
        if progress.failure and planning.may_plan(self.team, progress):
            report += "\n\nPlan what is left, building on the completed tasks, or give up and say why."
        self._tell_model(report, "failed" if progress.failure else "success")
        if progress.is_route and not progress.failure:
            self._end(progress.finished[-1]["result"])

    def _end(self, output: str) -> None:
        """Unless guidance has come, which earns another turn."""
        progress = self.progress
        if self.run.guidance.filter(delivered_at=None).exists():
            return
        if not progress.failure:
            end_run(self.run, State.COMPLETED, output=output)
            return
        end_run(self.run, State.FAILED, output=output, error=progress.failure)
        # So that a retry of the run goes on with what is left.
        progress.stage, progress.replans = "new", 0

    def _tell_model(self, text: str, status: str) -> None:
        progress = self.progress
        if progress.call is None:
            append_messages(self.run, [{"role": "user", "content": RESULTS_PREFIX + text}])
        else:
            others = [(call, "Only a turn's first call counts.", "failed") for call in progress.refused_calls]
            for call, content, ending in [(progress.call, text, status), *others]:
                data = {"tool_use_id": call["id"], "content": content, "is_error": ending == "failed"}
                result = BlockEvent(
                    f"{call['block']}-result", data=data, kind="tool_result", parent_id=call["block"]
                )
                show(self.run, BlockEvent(call["block"], "patch", {"status": ending}), result)
                body = {"role": "tool", "tool_call_id": call["id"], "content": content}
                append_messages(self.run, [body], block_ids=[result.block_id])
        progress.stage, progress.call, progress.refused_calls, progress.report = "thinking", None, [], ""

    def _show_call(self, **data: object) -> None:
        if self.progress.call:
            show(self.run, BlockEvent(self.progress.call["block"], "patch", data))
