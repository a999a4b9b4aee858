from unittest.mock import Mock

from runs.actions.members import set_role
from runs.agui.serving.stream import read_events


def test_a_persons_stream_ends_when_they_are_demoted(admin, reviewer):
    follower = Mock(read=lambda: ["an event"], failure=lambda code, message: [code])
    assert read_events(follower, reviewer.caller) == ["an event"]
    set_role(reviewer.user, "annotator", by=admin.caller)
    assert read_events(follower, reviewer.caller) == ["unauthenticated"]
