"""Joins the pieces of a reply that a log wrote on several lines."""

from runs.protocol.chat import content_text
from runs.protocol.gaps import REST_KEY
from runs.protocol.parts import join_content
from runs.protocol.strict_json import Json


def join_bodies(bodies: list[Json]) -> Json:
    body = {key: value for each in bodies for key, value in each.items()}
    contents = (each["content"] for each in bodies if each.get("content"))
    lists = ([{"type": "text", "text": each}] if isinstance(each, str) else each for each in contents)
    body["content"] = join_content([part for parts in lists for part in parts])
    if "tool_calls" in body:
        body["tool_calls"] = [call for each in bodies for call in each.get("tool_calls") or ()]
    if "reasoning_content" in body:
        thoughts = (content_text(each.get("reasoning_content")) for each in bodies)
        body["reasoning_content"] = "\n\n".join(filter(None, thoughts))
    return body


def with_whole_replies(messages: list[Json]) -> list[Json]:
    """The messages as one import of the whole log would have stored them."""
    joined: list[Json] = []
    last_reply = None
    for message in messages:
        if message.get(REST_KEY) and last_reply is not None:
            joined[last_reply] = join_bodies([joined[last_reply], message])
            del joined[last_reply][REST_KEY]
            continue
        if message.get("role") == "assistant":
            last_reply = len(joined)
        joined.append(message)
    return joined
