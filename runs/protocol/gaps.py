"""What a turn from a trace or a log can lack. Such a turn is shown, but gives no training row."""

from enum import StrEnum

GAP_KEY = "trace_gap"  # The key of an assistant's message that holds its `Gap`.
REST_KEY = "continues_reply"  # True on the rest of a reply whose start an earlier import stored.


class Gap(StrEnum):
    NO_CONTENT = "no_content"
    CUT_SHORT = "cut_short"
    NO_HISTORY = "no_history"
    NO_MODEL_SPAN = "no_model_span"
    UNREADABLE = "unreadable"
    UNREAD_LINE = "unread_line"
