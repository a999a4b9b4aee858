"""tau-bench's results: `{"task_id", "trial", "reward", "info", "traj"}`."""

from runs.importers.chat import Conversation
from runs.importers.format import Format, storing
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import Trajectory
from runs.protocol.values import as_name


def read(record: Json) -> Trajectory:
    conversation = Conversation()
    info = conversation.optional_object(record.get("info"), "info")
    conversation.add_all(record.get("traj"), "traj")
    for turn in conversation.turns:
        turn.is_error |= turn.body["role"] == "tool" and str(turn.body["content"]).startswith("Error:")
    if not conversation.turns and info.get("error"):
        raise Invalid(
            f"there are no messages, since the trial failed: {str(info['error'])[:200]}", field="traj"
        )
    trajectory = conversation.trajectory(record, "traj")
    # Each domain numbers its tasks from 0, so the number alone would join an airline task to a retail one.
    if trajectory.task_key:
        opening = conversation.turns[0].body
        policy = (
            as_name(opening["content"]).partition("\n")[0].strip("# ") if opening["role"] == "system" else ""
        )
        trajectory.task_key = f"{policy[:60] or 'tau-bench'}: {trajectory.task_key}"
    return trajectory


FORMAT = Format("tau-bench", lambda record: "traj" in record, storing(read))
