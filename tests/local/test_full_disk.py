"""The nightly script, on small file systems that fill up after a good night."""

import os
import sys

import pytest

from netbench import store
from support import cli, metrics, outputs
from support.nights import Nights, night

pytestmark = [pytest.mark.parallel, pytest.mark.slow, pytest.mark.usefixtures("namespaces")]

RECIPE = (metrics.SHIPPED / "nightly.sh").read_text()
# The real commands and the real store, with a passing run in place of the measurements.
NETBENCH_STUB = """
from netbench import store
from netbench.cli import main
from netbench.features.verify import command

def measure(recording, progress):
    good = store.load("good.json")
    recording.run.hosts, recording.run.links = good.hosts, good.links

command.run = measure
main()
"""
FAULTS = {
    "results full": "fill results",
    "results out of inodes": "use_up_inodes results",
    "results read-only": "mount -o remount,ro results",
    "nowhere to store the run": "fill results; no_fallback",
    "metrics full too": "fill results; fill metrics; no_fallback",
    "no file can be made": "use_up_inodes results; use_up_inodes metrics; no_fallback",
}
SCRIPT = """
fill() {{ cat /dev/zero > $1/filler; }}
use_up_inodes() {{ for n in $(seq 32); do true > $1/filler$n; done; }}
no_fallback() {{ SPARE=none; }}
netbench() {{ "$PYTHON" netbench_stub.py "$@"; }}
for folder in results metrics spare; do
    mkdir $folder && mount -t tmpfs -o size=256k,nr_inodes=32 small $folder || exit 99
done
cp earlier/* results && cp good.prom metrics/netbench.prom || exit 99
export SPARE=spare
{{ {fault}; }} 2> /dev/null
({recipe})
echo $? > status
cp metrics/netbench.prom published.prom
"""
# Redirects the fallback directories, so that the machine's real ones are not touched.
FALLBACK_PATCH = """
import os, pathlib
from netbench.store import rescue
rescue._temporary_directories = lambda: [pathlib.Path(os.environ["SPARE"]).absolute()]
"""


@pytest.mark.parametrize("fault", FAULTS)
def test_the_previous_nights_pass_is_not_published_again(tmp_path, fault):
    Nights(tmp_path / "earlier").add(good := night())
    (tmp_path / "good.json").write_bytes(store.encode(good))
    (tmp_path / "good.prom").write_text(outputs.metrics([good]))
    assert metrics.values((tmp_path / "good.prom").read_text(), "run_ok") == [1]
    (tmp_path / "netbench_stub.py").write_text(FALLBACK_PATCH + NETBENCH_STUB)
    script = SCRIPT.format(fault=FAULTS[fault], recipe=RECIPE)
    variables = {**os.environ, "PYTHON": sys.executable, "HOSTS": "a,b", "METRICS": "metrics"}
    command = ["unshare", "--mount", "--net", "sh", "-c", script]
    outcome = cli.finish(cli.start(command, tmp_path, env=variables))
    assert outcome.status == 0, outcome.text
    assert (tmp_path / "status").read_text() in ("2\n", "3\n"), outcome.text
    published = (tmp_path / "published.prom").read_text()
    expected = [] if fault == "no file can be made" else [0]
    assert metrics.values(published, "run_ok", 'cluster="a,b"') == expected, outcome.text
