from dataclasses import dataclass

from ...model.targets import SLURM, SSH
from ...options import values
from ...options.fields import Group, option
from ...options.shared import HostOptions


@dataclass(frozen=True, kw_only=True)
class WatchOptions(HostOptions):
    duration: float | None = option(
        None, Group.JOBS, values.DURATION, "How long to watch, up to 1h. Default: 10s."
    )
    match: str | None = option(
        None,
        Group.JOBS,
        values.free_text("TEXT"),
        "Watch the job that has this text in a command line, or that has this PID.",
        recorded=False,
    )

    @property
    def has_custom_launcher(self) -> bool:
        return self.launcher not in (SSH, SLURM)
