"""The loop for a team: the model's calls are routes and plans, and the tasks give their results."""

from collections.abc import Mapping

from runs.actions.events import show
from runs.actions.leases import release, suspend_locked
from runs.actions.messages import append_messages
from runs.actions.runs import end_run
from runs.agent.arguments import parse_arguments
from runs.agent.team import Team
from runs.agent.tools import Tool
from runs.conversation.history import Exchange
from runs.hosted import outcomes
from runs.hosted.compaction import Compactor
from runs.hosted.run_context import RunContext
from runs.hosted.steps import StreamedReply, fail_filtered_run, prepare_step, store_turn
from runs.hosted.teams import planning, tasks
from runs.hosted.teams.tasks import Progress
from runs.models import HitlRequest, Invocation, State
from runs.protocol import plans, schemas, state_keys, strict_json
from runs.protocol.errors import Invalid
from runs.protocol.events import BlockEvent
from runs.protocol.state_keys import TeamStage
from runs.protocol.strict_json import Json

BAD_PLANS_IN_A_ROW = 5
RESULTS_PREFIX = "The plan's results:\n\n"


def run_team(team: Team, context: RunContext) -> None:
    compactor = Compactor(context)
    while True:
        with context.events.held() as run:
            if not Leader(team, context, run).advance_to_model_turn() or not prepare_step(context, run):
                return
        offer = planning.offer(team, run, context.history.refresh().exchanges)
        turn = compactor.take_turn(offer)
        with context.events.held() as run:
            compactor.save_estimates(run)
            Leader(team, context, run).handle_reply(turn, offer.tools)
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
    return {state_keys.TEAM: {"stage": TeamStage.THINKING}}


class Leader:
    """Advances a team's run within one transaction. Hold the run's lock."""

    def __init__(self, team: Team, context: RunContext, run: Invocation) -> None:
        self.team, self.context, self.run = team, context, run
        self.progress = Progress.of(run)

    def advance_to_model_turn(self) -> bool:
        """Return False if the run was suspended, released or ended first."""
        progress = self.progress
        if self.context.must_stop(self.run):
            release(self.run)
            return False
        if progress.stage == TeamStage.NEW:
            self._start()
        if progress.stage == TeamStage.APPROVING and (
            hitl_request := tasks.resolved(self.run, progress.asked)
        ):
            self._apply_answer(hitl_request)
        if progress.stage == TeamStage.RUNNING and tasks.advance(self.run, progress, self.team.max_parallel):
            self._conclude()
        progress.save(self.run)
        if progress.stage != TeamStage.THINKING and not self.run.has_ended:
            suspend_locked(self.run)
        return self.run.state == State.RUNNING

    def handle_reply(self, turn: StreamedReply, tools: Mapping[str, Tool]) -> None:
        if turn.reply.finish_reason == "content_filter":
            fail_filtered_run(self.run, turn)
            return
        message = store_turn(self.context, self.run, turn)
        blocks = turn.blocks.calls
        if written := message.body.get("tool_calls"):
            self.progress.call, *self.progress.refused_calls = (
                {
                    "id": each["id"],
                    "name": each["function"]["name"],
                    "block": blocks[at],
                    "index": message.index,
                }
                for at, each in enumerate(written)
            )
            self._handle_call(written[0]["function"], tools)
        else:
            self._end(message.body["content"])
        self.progress.save(self.run)

    def _start(self) -> None:
        plan = self.team.fixed_plan
        if plan is None:
            self.progress.stage = TeamStage.THINKING
            return
        # A retry after a failure starts here again, and skips the finished tasks.
        finished = {task["id"] for task in self.progress.finished}
        unfinished = [task for task in plan["tasks"] if task["id"] not in finished]
        plan = plan | {"tasks": self.progress.tasks or unfinished}
        if self.team.approve_plan:
            planning.ask_for_approval(self.team, self.run, self.progress, plan)
        else:
            tasks.begin(self.run, self.progress, plan)

    def _handle_call(self, function: Json, tools: Mapping[str, Tool]) -> None:
        progress, name = self.progress, function["name"]
        try:
            if name not in tools:
                known = ", ".join(tools) or "none"
                raise Invalid(f"There is no tool named '{name}' now. The tools are: {known}.")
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

    def _apply_answer(self, hitl_request: HitlRequest) -> None:
        """Start an approved plan. Otherwise tell the model, and abort unless the reviewer sent a reply."""
        progress = self.progress
        if hitl_request.is_approved:
            progress.replans += bool(progress.failure)
            notes, edit = [], {}
            if hitl_request.edited:
                notes.append(f"changed the plan to {strict_json.dumps(hitl_request.arguments)}")
                edit = {name: getattr(hitl_request, name) for name in ("arguments", "original_arguments")}
            if hitl_request.reason:
                notes.append(f"said: {hitl_request.reason}")
            progress.report = f"[The reviewer {' and '.join(notes)}]\n" if notes else ""
            self._show_call(status="running", **edit)
            tasks.begin(self.run, progress, hitl_request.arguments)
            return
        outcome = outcomes.not_permitted(hitl_request)
        self._tell_model(outcome.output, outcome.status)
        if hitl_request.outcome != "replied":
            by = f" by {hitl_request.resolved_by_name}" if hitl_request.resolved_by_id else ""
            why = f": {hitl_request.reason}" if hitl_request.reason else "."
            error = f"The plan was not approved ({hitl_request.outcome}{by}){why}"
            end_run(self.run, State.ABORTED, error=error)

    def _conclude(self) -> None:
        progress = self.progress
        report = progress.report + tasks.conclude(progress)
        if progress.failure and planning.may_plan(self.team, progress):
            report += "\n\nPlan what is left, building on the completed tasks, or give up and say why."
        self._tell_model(report, "failed" if progress.failure else "success")
        if progress.is_route and not progress.failure:
            self._end(progress.finished[-1]["result"])

    def _end(self, output: str) -> None:
        """End the run, unless guidance has arrived: then the model gets another turn."""
        progress = self.progress
        if self.run.guidance.filter(delivered_at=None).exists():
            return
        if not progress.failure:
            end_run(self.run, State.COMPLETED, output=output)
            return
        end_run(self.run, State.FAILED, output=output, error=progress.failure)
        # A retry of the run continues with the remaining tasks.
        progress.stage, progress.replans = TeamStage.NEW, 0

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
        progress.stage = TeamStage.THINKING
        progress.call, progress.refused_calls, progress.report = None, [], ""

    def _show_call(self, **data: object) -> None:
        if self.progress.call:
            show(self.run, BlockEvent(self.progress.call["block"], "patch", data))
