class Unusable(Exception):
    """The workspace cannot be used at all, so the run fails. The text tells an operator what to fix."""


class OverLimit(Exception):
    """The copy holds more than a snapshot may. The text completes "The copy ..."."""


class Abandoned(Exception):
    """The run was aborted, or another worker has it now."""
