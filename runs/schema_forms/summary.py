"""A call in one line, for lists."""

import json
from typing import Any

from runs.protocol import strict_json


def show_number(number: float) -> str:
    """Exactly the number, with two decimals if no more are needed, as for money."""
    is_short = isinstance(number, float) and abs(number) < 1e15 and round(number, 2) == number
    return f"{number:.2f}" if is_short else str(number)


def summarize_call(name: str, arguments: Any, *, width: int = 120) -> str:
    """Plain text such as `refund(order_id="A-1042", amount=480.00)`. Mask secrets first."""
    if not isinstance(arguments, dict):
        inside = "" if arguments is None else _brief(arguments, width)
    else:
        # Each of the first few arguments gets a share of the line, so a long one cannot push the rest out.
        share = max(width // max(len(arguments), 1), 24)
        first = list(arguments.items())[: width // 4]
        inside = ", ".join(f"{key[:40]}={_brief(value, share)}" for key, value in first)
    return strict_json.storable(f"{name}({shorten(inside, width)})")


def _brief(value: Any, width: int) -> str:
    if isinstance(value, float):
        return show_number(value)
    if isinstance(value, str):
        return json.dumps(shorten(value, width), ensure_ascii=False)
    return shorten(json.dumps(value, ensure_ascii=False), width)


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"
