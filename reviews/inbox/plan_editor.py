"""A team's plan in the inbox: its graph, and reading it back from its editor."""

from django.http import QueryDict

from runs.models import HitlRequest
from runs.protocol import plans
from runs.protocol.strict_json import Json

WIDTH, HEIGHT, ACROSS, DOWN = 190, 48, 236, 62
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


def draw(tasks: list[Json], finished: list[Json]) -> Json:
    """Boxes in a column for each stage, and a curve for each dependency."""
    columns = plans.stages([*finished, *tasks])
    rows = max(map(len, columns))
    boxes: dict[str, Json] = {
        task["id"]: task
        | {
            "x": 1 + at * ACROSS,
            "y": 1 + (2 * row + rows - len(column)) * DOWN // 2,
            "is_done": task in finished,
        }
        for at, column in enumerate(columns)
        for row, task in enumerate(column)
    }
    curves = []
    for box in boxes.values():
        for source in (boxes[needed] for needed in box["depends_on"] if needed in boxes):
            x, y, to_x, to_y = (
                source["x"] + WIDTH,
                source["y"] + HEIGHT // 2,
                box["x"] - 1,
                box["y"] + HEIGHT // 2,
            )
            # One that skips a column bows below the boxes that it would otherwise pass behind.
            bow = HEIGHT if to_x - x > ACROSS else 0
            curves.append(f"M{x} {y}C{x + 26} {y + bow} {to_x - 30} {to_y + bow} {to_x - 6} {to_y}{ARROW}")
    size = {"width": (len(columns) - 1) * ACROSS + WIDTH + 2, "height": rows * DOWN + 2}
    return size | {"boxes": list(boxes.values()), "curves": curves, "box_width": WIDTH, "box_height": HEIGHT}
