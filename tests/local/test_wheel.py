import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.timeout(600)
def test_the_wheel_is_abi3_and_ships_the_presets_and_templates(tmp_path):
    command = [sys.executable, "-m", "maturin", "build", "--release", "--quiet", "--out", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*-abi3-*.whl")
    package = ROOT / "python"
    wanted = [
        *package.glob("netbench/bench_configs/*"),
        *package.glob("netbench/report/templates/*"),
    ]
    assert len(wanted) > 3
    assert {str(path.relative_to(package)) for path in wanted} <= set(
        zipfile.ZipFile(wheel).namelist()
    )
