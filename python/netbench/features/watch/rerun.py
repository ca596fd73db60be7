"""Writes the command that repeats a watch with more rights, or from another place."""

from pathlib import Path

from ... import store
from ...checks.findings.fixes import rerun, unrecorded_reminder
from ...model.run import Run
from ...model.targets import SLURM
from .options import WatchOptions

NEEDS_SUDO = "This needs sudo without a password"


def as_root(run: Run, options: WatchOptions) -> str:
    """Returns how to watch as the hosts' root, who can read every process and container."""
    if options.has_custom_launcher:
        return (
            "Give a --launcher that runs as root beside the job, or reach the hosts by ssh and add "
            "--sudo."
        )
    if options.in_container:
        command = with_changes(run, options, container=None, image=None, sudo=True)
        return f"Watch it from the hosts, as root. {NEEDS_SUDO}:{command}"
    return f"Watch it as root. {NEEDS_SUDO}:{with_changes(run, options, sudo=True)}"


def with_changes(run: Run, options: WatchOptions, **changes: str | bool | None) -> str:
    """Returns the user's command with `changes`, on a line of its own."""
    hosts = run.options.get("hosts")
    # --redact recognises names, but not a range or a host file. Slurm cannot use sudo.
    if not hosts or "[" in hosts or options.launcher == SLURM:
        names = ",".join(host.name for host in options.hosts)
        changes = {"hosts": names, "hostfile": None, "launcher": None, **changes}
    # A second run could not be stored in the same file.
    if options.out and store.is_folder(options.out):
        changes["out"] = None if Path(options.out) == store.DEFAULT_FOLDER else options.out
    reminder = unrecorded_reminder(run, changes_place="container" in changes)
    return f"\n    {rerun(run, None, **changes).line}\n{reminder}".rstrip()
