from dataclasses import dataclass

from ...options import values
from ...options.fields import Group, option
from ...options.shared import ExportOptions, StoreOptions


@dataclass(frozen=True, kw_only=True)
class ReportOptions(ExportOptions):
    last: int | None = option(
        None,
        Group.FILES,
        values.count(1_000_000),
        "Use the newest N runs of a job: of those that RUN names, or else of the runs with the "
        "same command, name and hosts as that one. RUN is latest by default.",
    )


@dataclass(frozen=True, kw_only=True)
class RunsOptions(StoreOptions):
    keep: int | None = option(
        None,
        Group.FILES,
        values.count(1_000_000),
        "Delete all but the newest N runs, with their HTML reports. Named runs, your own files "
        "and the baseline that last-good still needs are kept.",
    )
    force: bool = option(
        False, Group.FILES, values.SWITCH, "With --keep, delete the baseline too.", recorded=False
    )
