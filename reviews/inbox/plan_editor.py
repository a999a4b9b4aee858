"""A team's plan in the inbox: the layout of its graph, and the parsing of its editor."""

from django.http import QueryDict

from runs.models import HitlRequest
from runs.protocol import plans
from runs.protocol.strict_json import Json

WIDTH, HEIGHT, COLUMN_STEP, ROW_STEP = 190, 48, 236, 62
ARROW = "h6m-6 -4l6 4l-6 4"


def prefix_of(hitl_request: HitlRequest) -> str:
    return f"plan-{hitl_request.id.hex[:8]}"


def read_plan(hitl_request: HitlRequest, posted: QueryDict) -> Json:
    return {"summary": hitl_request.arguments["summary"], "tasks": read_tasks(hitl_request, posted)}


def read_tasks(hitl_request: HitlRequest, posted: QueryDict) -> list[Json]:
    name = prefix_of(hitl_request)

    def typed(key: str, field: str) -> str:
        return str(posted.get(f"{name}.{key}.{field}", "")).replace("\r\n", "\n")

    return [
        {field: typed(key, field) for field in ("id", "task", "agent")}
        | {"depends_on": typed(key, "after").replace(",", " ").split()}
        for key in posted.getlist(f"{name}-item")
    ]


def layout_graph(tasks: list[Json], finished: list[Json]) -> Json:
    """Boxes in a column for each stage, and a curve for each dependency."""
    columns = plans.stages([*finished, *tasks])
    rows = max(map(len, columns))
    boxes: dict[str, Json] = {
        task["id"]: task
        | {
            "x": 1 + stage * COLUMN_STEP,
            "y": 1 + (2 * row + rows - len(column)) * ROW_STEP // 2,
            "is_done": task in finished,
        }
        for stage, column in enumerate(columns)
        for row, task in enumerate(column)
    }
    curves = []
    for box in boxes.values():
        for source in (boxes[needed] for needed in box["depends_on"] if needed in boxes):
            x, y = source["x"] + WIDTH, source["y"] + HEIGHT // 2
            to_x, to_y = box["x"] - 1, box["y"] + HEIGHT // 2
            # A curve that skips a column dips below that column's boxes.
            dip = HEIGHT if to_x - x > COLUMN_STEP else 0
            curves.append(f"M{x} {y}C{x + 26} {y + dip} {to_x - 30} {to_y + dip} {to_x - 6} {to_y}{ARROW}")
    size = {"width": (len(columns) - 1) * COLUMN_STEP + WIDTH + 2, "height": rows * ROW_STEP + 2}
    return size | {"boxes": list(boxes.values()), "curves": curves, "box_width": WIDTH, "box_height": HEIGHT}
