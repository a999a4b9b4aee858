"""The files of SWE-agent and mini-swe-agent."""

import re

from runs.importers.chat import Conversation
from runs.importers.format import Format, storing
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import ImportedMessage, Trajectory
from runs.protocol.values import as_name, decoded, is_true, objects_in, others

# Both agents wrap the task in a template, whose first words are the same in every run.
_TASK = re.compile(r"(?:ISSUE:|<pr_description>|Please solve this issue:)\s*(.{1,200})", re.DOTALL)
_SUCCESSES = ("", "submitted")


def detect(record: Json) -> bool:
    history = decoded(record.get("history"))
    first = history[0] if isinstance(history, list) and history else None
    return isinstance(first, dict) or ("history" in record and "trajectory" in record)


def read(record: Json) -> Trajectory:
    """A `.traj` file. `history` is what the model saw; `trajectory` repeats it, step by step."""
    conversation = Conversation()
    for message, where in objects_in(record.get("history"), "history"):
        for turn in conversation.add(message, where):
            turn.is_context = is_true(message.get("is_demo"))
            # The thought is the message's own text, less the action.
            turn.source = others(turn.source, "is_demo", "thought")
    trajectory = conversation.trajectory(record, "history", "trajectory")
    config = decoded(record.get("replay_config"))
    for key in ("agent", "model", "name"):
        config = config.get(key) if isinstance(config, dict) else None
    trajectory.model = trajectory.model or as_name(config)
    return with_outcome(conversation, trajectory, conversation.optional_object(record.get("info"), "info"))


def with_outcome(conversation: Conversation, trajectory: Trajectory, info: Json) -> Trajectory:
    """Add what SWE-agent and mini-swe-agent record alike."""
    mark_observations(trajectory.turns)
    tasks = (turn for turn in trajectory.turns if turn.body["role"] == "user" and not turn.is_context)
    task = next(tasks, None)
    if task and (found := _TASK.search(str(task.body["content"]))):
        trajectory.title = found[1]
    names = {"input_tokens": "tokens_sent", "output_tokens": "tokens_received", "cost": "instance_cost"}
    trajectory.usage = conversation.usage(info.get("model_stats"), "info.model_stats", **names)
    if (status := as_name(info.get("exit_status"))).lower().partition(" ")[0] not in _SUCCESSES:
        trajectory.error = f"The agent stopped without submitting: {status}"
    return trajectory


def mark_observations(turns: list[ImportedMessage]) -> None:
    """Mark the user messages after the model's first turn as tool output, in demonstrations and real runs."""
    acted = set()
    for turn in turns:
        if turn.body["role"] == "assistant":
            acted.add(turn.is_context)
        turn.is_observation = turn.body["role"] == "user" and turn.is_context in acted


def detect_mini(record: Json) -> bool:
    if as_name(record.get("trajectory_format")).startswith("mini-swe-agent"):
        return True
    messages = record.get("messages")
    return isinstance(messages, list) and any(
        isinstance(message, dict) and as_name(message.get("content")).startswith("<returncode>")
        for message in messages
    )


def read_mini(record: Json) -> Trajectory:
    """mini-swe-agent: `{"info", "messages", "trajectory_format"}`, or in older files the messages alone."""
    conversation = Conversation()
    info = conversation.optional_object(record.get("info"), "info")
    for message, where in objects_in(record.get("messages"), "messages"):
        # The last message, with the role `exit`, is the submission.
        conversation.add(message | {"role": "user"} if message.get("role") == "exit" else message, where)
    trajectory = conversation.trajectory(record, "messages")
    model = conversation.optional_object(info.get("config"), "info.config").get("model")
    trajectory.model = trajectory.model or as_name(
        model.get("model_name") if isinstance(model, dict) else model
    )
    return with_outcome(conversation, trajectory, info)


SWE_AGENT = Format("swe-agent", detect, storing(read))
MINI_SWE_AGENT = Format("mini-swe-agent", detect_mini, storing(read_mini))
