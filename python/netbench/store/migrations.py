"""Filling in the fields that were added since a run was stored."""

from ..model.codes import Reason
from ..model.run import Run

_REASONS = {reason.text: reason for reason in Reason}


def upgraded(run: Run) -> Run:
    """The first release gave a link's reason only in words."""
    for link in (one for judged in run.links for one in (judged, judged.tcp) if one):
        if link.reason and not link.reason_code:
            link.reason_code = _REASONS.get(link.reason, Reason.FAULT)
    return run
