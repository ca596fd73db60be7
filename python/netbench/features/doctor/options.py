from dataclasses import dataclass

from ...model.catalogue import LAUNCHERS
from ...options import values
from ...options.fields import Group, option
from ...options.shared import LinkOptions, nccl_option


@dataclass(frozen=True, kw_only=True)
class DoctorOptions(LinkOptions):
    nccl: str | None = nccl_option()
    launchers: tuple[str, ...] = option(
        (),
        Group.JOBS,
        values.some_of("launcher", {name: name for name in LAUNCHERS}),
        f"Print launch commands for {', '.join(LAUNCHERS)}. -v prints the installed ones.",
        name="for",
    )
    try_jobs: bool = option(
        False,
        Group.JOBS,
        values.SWITCH,
        "Run a small real job, with the current settings and with the recommended ones.",
        name="try",
    )
    log: tuple[str, ...] = option(
        (),
        Group.FILES,
        values.FILES,
        "Explain a job's logs, or its dumps from py-spy, faulthandler or PyTorch's Flight "
        "Recorder: a file (which may be gzipped), a directory, or - for standard input.",
    )

    @property
    def only_reads_logs(self) -> bool:
        return bool(self.log) and not self.hosts
