"""Harbor's Agent Trajectory Interchange Format, 1.4 to 1.7."""

import re

from runs.importers.chat import Conversation, tools_of
from runs.importers.format import Format, storing
from runs.importers.times import as_time
from runs.protocol.dialects import role_of
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import Trajectory
from runs.protocol.values import as_name, as_object, is_true, objects_in, others

_READ = ("source", "message", "reasoning_content", "tool_calls", "observation", "is_copied_context")
_TOTALS = {"input_tokens": "prompt_tokens", "output_tokens": "completion_tokens", "cost": "cost_usd"}
_TASK = re.compile(r"Task Description:\s*(.{1,200})")


def detect(record: Json) -> bool:
    version = as_name(record.get("schema_version"))
    return version.upper().startswith("ATIF") or {"steps", "agent"} <= set(record)


def read(record: Json, within: str = "") -> Trajectory:
    conversation = Conversation()
    embedded = list(objects_in(record.get("subagent_trajectories"), f"{within}subagent_trajectories"))
    children = {position: read(child, f"{where}.") for position, (child, where) in enumerate(embedded)}
    positions = {_identifier(child): position for position, (child, _) in enumerate(embedded)}
    spent: Json = {}
    for step, where in objects_in(record.get("steps"), f"{within}steps"):
        start = len(conversation.turns)
        for reference in _add_step(conversation, step, where):
            if child := children.pop(positions.get(_identifier(reference), -1), None):
                conversation.turns[-1].delegated.append(child)
        for turn in conversation.turns[start:]:
            turn.is_context = is_true(step.get("is_copied_context"))
            turn.at = as_time(step.get("timestamp"))
        for name, amount in conversation.usage(step.get("metrics"), f"{where}.metrics", **_TOTALS).items():
            spent[name] = spent.get(name, 0) + amount

    given = record.get("agent")
    agent = (
        {"name": given} if isinstance(given, str) else conversation.optional_object(given, f"{within}agent")
    )
    names = {ours: f"total_{theirs}" for ours, theirs in _TOTALS.items()}
    totals = conversation.usage(record.get("final_metrics"), f"{within}final_metrics", **names)
    tools = conversation.optional(tools_of, agent.get("tool_definitions"), f"{within}agent.tool_definitions")
    unread = tools is None and agent.get("tool_definitions")
    trajectory = conversation.trajectory(
        record | {"agent": agent if unread else others(agent, "tool_definitions")},
        "steps",
        "subagent_trajectories",
        agent=as_name(agent.get("name")),
        model=as_name(agent.get("model_name")),
        tools=tools,
        usage=spent | totals,
        # A continuation file belongs to the same session.
        session_key=re.sub(r"-cont-\d+$", "", as_name(record.get("session_id"))),
    )
    trajectory.turns[-1].delegated.extend(children.values())  # No step refers to these.
    task = _TASK.search(str(trajectory.turns[0].body["content"]))
    trajectory.title = task[1] if task else ""
    return trajectory


def _add_step(conversation: Conversation, step: Json, where: str) -> list[Json]:
    """Returns the step's references to sub-agents."""
    message = {
        "role": role_of(step.get("source"), f"{where}.source"),
        "content": step.get("message"),
        "reasoning_content": step.get("reasoning_content"),
        "tool_calls": step.get("tool_calls"),
    }
    conversation.add(message, where, tags=False)[0].source = others(step, *_READ)
    observation = as_object(step.get("observation"), f"{where}.observation")
    references = []
    for result, at in objects_in(observation.get("results"), f"{where}.observation.results"):
        referred = [each for each, _ in objects_in(result.get("subagent_trajectory_ref"), at)]
        names = (as_name(each.get("trajectory_path")) or _identifier(each) for each in referred)
        content = result.get("content") or "\n".join(f"Sub-agent: {name}" for name in names)
        output = {"role": "tool", "tool_call_id": result.get("source_call_id"), "content": content}
        conversation.add(output, at, tags=False)[0].source = others(result, "source_call_id", "content")
        references += referred
    return references


def _identifier(trajectory: Json) -> str:
    return as_name(trajectory.get("trajectory_id") or trajectory.get("session_id"))


FORMAT = Format("atif", detect, storing(read))
