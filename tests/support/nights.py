"""Builds a directory of nightly runs, and runs the CLI in-process, which is much faster."""

from datetime import datetime, timedelta, timezone
from pathlib import Path

from typer.testing import CliRunner

from netbench import store
from netbench.cli import app
from netbench.errors import NetbenchError

from .builders import host, nic
from .cli import Outcome
from .simulation import verified

FIRST_NIGHT = datetime(2026, 1, 1, 3, tzinfo=timezone.utc)


def night(share=1.0, names="ab", ports=("mgmt0", "qsfp0")):
    """Returns a `verify` run in which qsfp0 reaches `share` of its ceiling."""
    hosts = [
        host(name, *(nic(port, f"10.0.{p}.{n}/24") for p, port in enumerate(ports)))
        for n, name in enumerate(names, 1)
    ]
    run = verified(hosts, lambda link: share if "qsfp0" in link.interfaces[link.sender] else 1)
    run.version, run.options = "0.1.0", {"hosts": ",".join(names)}
    return run


class Nights:
    def __init__(self, folder):
        self.folder, self._count = Path(folder), 0

    def add(self, *runs):
        """Stores the runs a day apart, as the command would. Returns the last one's path."""
        for run in runs:
            run.started = (FIRST_NIGHT + timedelta(days=self._count)).isoformat()
            self._count += 1
            asked = run.options.get("hosts", "").split(",")
            path = store.reserve(run, asked, f"{self.folder}/", force=False)
            store.replace(path, store.encode(run))
        return path

    def days(self):
        """Returns the day of the month of each stored run."""
        return [int(path.name[6:8]) for path in sorted(self.folder.glob("2026*.json"))]


def netbench(*args, columns=80):
    result = CliRunner().invoke(app, list(map(str, args)), env={"COLUMNS": str(columns)})
    if isinstance(result.exception, NetbenchError):
        return Outcome(result.exception.exit_status, result.stdout, str(result.exception))
    if not isinstance(result.exception, SystemExit | None):
        raise result.exception
    return Outcome(result.exit_code, result.stdout, result.stderr)


def published(folder, *runs):
    """Stores the runs, and returns the two files of metrics that the nightly script writes."""
    Nights(folder).add(*runs)
    return [
        netbench(*command, "--format", "prometheus", "--results", folder).stdout
        for command in (("report", "latest"), ("compare", "last-good"))
    ]
