"""What a traced turn can lack. Such a turn is shown, but gives no training row."""

from enum import StrEnum

GAP_KEY = "trace_gap"  # The key of an assistant's message that holds its `Gap`.


class Gap(StrEnum):
    NO_CONTENT = "no_content"
    CUT_SHORT = "cut_short"
    NO_HISTORY = "no_history"
    NO_MODEL_SPAN = "no_model_span"
    UNREADABLE = "unreadable"
