from dataclasses import dataclass
from typing import Any

from ...errors import UsageError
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

    def from_environment(self) -> dict[str, Any]:
        if self.image:
            raise UsageError(
                "--image starts a new container, which has no job to watch. Leave it out, or name "
                "the job's container with --container."
            )
        return super().from_environment()
