"""mini-swe-agent: `{"info", "messages", "trajectory_format"}`, or in older files the messages alone."""

from runs.importers.chat import Conversation
from runs.importers.format import Format, storing
from runs.importers.formats.swe_agent import with_outcome
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import Trajectory
from runs.protocol.values import as_name, objects_in


def detect(record: Json) -> bool:
    if as_name(record.get("trajectory_format")).startswith("mini-swe-agent"):
        return True
    messages = record.get("messages")
    return isinstance(messages, list) and any(
        isinstance(message, dict) and as_name(message.get("content")).startswith("<returncode>")
        for message in messages
    )


def read(record: Json) -> Trajectory:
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


FORMAT = Format("mini-swe-agent", detect, storing(read))
