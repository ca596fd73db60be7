"""Source lines are read as the job sees its files, which may be inside a container."""

import math

import pytest

from netbench.agent.stacks.sources import SourceFile, read_calls

pytestmark = pytest.mark.parallel


@pytest.mark.parametrize(
    ("target", "calls"),
    [
        ("/workspace", [("comm.Barrier",)]),
        ("workspace/.", [("comm.Barrier",)]),
        ("../../workspace", [("comm.Barrier",)]),
        ("/app", []),
    ],
)
def test_a_symbolic_link_stays_below_the_containers_root(tmp_path, target, calls):
    (tmp_path / "workspace").mkdir()
    (tmp_path / "workspace/job.py").write_text("comm.Barrier()\n")
    (tmp_path / "app").symlink_to(target)
    file = SourceFile(str(tmp_path), "/app/job.py", math.inf)
    assert list(read_calls({file: [1]}).values()) == calls
