from unittest.mock import Mock

from runs.actions.members import set_role
from runs.agui.serving.stream import _read


def test_a_persons_stream_ends_when_they_are_demoted(admin, reviewer):
    follower = Mock(read=lambda: ["an event"], failure=lambda code, message: [code])
    assert _read(follower, reviewer.caller) == ["an event"]
    set_role(reviewer.user, "annotator", by=admin.caller)
    assert _read(follower, reviewer.caller) == ["unauthenticated"]
