"""Chooses how a watch shows the ranks' stacks: where they stand, or where they spend their time."""

from ...model.index import IndexedRun
from ...report.blocks import Section
from ...report.views import stacks
from .stack_positions import final_positions
from .stragglers import find_stragglers
from .wording import rank_names


def section(run: IndexedRun) -> Section | None:
    if not run.watch:
        return None
    if positions := run.derived(final_positions):
        unread = positions.unread
        note = f"No stack could be read of {rank_names(unread)}." if unread else ""
        return stacks.compared(positions.comparison, note)
    has_straggler = any(finding.code == "straggler" for finding in run.findings)
    found = run.derived(find_stragglers) if has_straggler else None
    return stacks.profiled(run, {rank.key for rank in found.ranks} if found else ())
