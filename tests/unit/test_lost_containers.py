"""What the engine's last report says about a container whose agent was lost."""

import pytest

from netbench.cluster.container_session import why_lost

RUNNING = "running 0 false 71"


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ("", None),
        (RUNNING, None),
        ("running 0 false 95", "its container job was restarted"),
        ("paused 0 false 71", "its container job was paused"),
        ("exited 137 true 0", "its container job stopped, because it ran out of memory"),
        ("exited 1 false 0", "its container job stopped, with exit status 1"),
        ("failed Error: No such container: job", "its container job stopped, and was removed"),
        ("failed EOF", "Docker stopped answering for its container job (EOF)"),
    ],
)
def test_why_lost(state, reason):
    facts = {"engine": "docker", "name": "job", "first_state": RUNNING, "state": state}
    assert why_lost(facts) == reason
