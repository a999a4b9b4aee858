"""Paths into JSON, such as `a.b[0].c` or `m[1][2]` (also spelt `m[1].[2]`)."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from runs.protocol import limits
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json

Step = str | int

_SEGMENT = re.compile(r"([^\[\]]*)((?:\[(?:0|[1-9][0-9]{0,17})\])*)")

_padding_left: ContextVar[float] = ContextVar("padding_left", default=float("inf"))


@contextmanager
def limited_padding() -> Iterator[None]:
    """Limit the total padding of lists in a batch. Each path has its own limit, but a batch has thousands."""
    token = _padding_left.set(limits.BATCH_PADDING)
    try:
        yield
    finally:
        _padding_left.reset(token)


def parse_path(path: str) -> list[Step]:
    steps: list[Step] = []
    for segment in path.split("."):
        match = _SEGMENT.fullmatch(segment)
        if not match or not segment or not (match[1] or steps):
            problem = "has a negative index" if re.search(r"\[-[0-9]+\]", segment) else "is malformed"
            raise Invalid(f"the path '{path}' {problem}; write it like a.b[0].c")
        if match[1]:
            steps.append(match[1])
        steps.extend(int(index) for index in re.findall("[0-9]+", match[2]))
    if len(steps) > limits.JSON_DEPTH:
        raise Invalid(f"the path '{path[:80]}…' is deeper than {limits.JSON_DEPTH} levels")
    return steps


def format_path(steps: Iterable[Step]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")


def set_path(data: Json, path: str, value: Any) -> None:
    """Set a value in place, creating missing or null containers and padding short lists."""
    steps = parse_path(path)
    node: Any = data
    padding = 0
    for depth, step in enumerate(steps):
        last = depth == len(steps) - 1
        expected: Any = list if isinstance(step, int) else dict
        if not isinstance(node, expected):
            needed = "a list" if isinstance(step, int) else "an object"
            raise Invalid(f"the path '{path}' needs {needed} at '{format_path(steps[:depth])}'")
        container = None if last else list if isinstance(steps[depth + 1], int) else dict
        if isinstance(step, int) and step >= len(node):
            padding += step - len(node)
            if padding > limits.PATCH_PADDING:
                raise Invalid(f"the path '{path}' pads by more than {limits.PATCH_PADDING:,} items")
            _padding_left.set(_padding_left.get() - (step - len(node)))
            if _padding_left.get() < 0:
                raise Invalid(f"with the path '{path}' the batch pads by over {limits.BATCH_PADDING:,} items")
            node.extend(container() if container else None for _ in range(step + 1 - len(node)))
        if container is None:
            node[step] = value
        else:
            if (node[step] if isinstance(step, int) else node.get(step)) is None:
                node[step] = container()
            node = node[step]
