"""The first line of a watch that has a finding: what the problem is, and on which host."""

from collections.abc import Callable, Sequence

from ...checks import labels
from ...model.index import IndexedRun
from ...model.run import Finding
from . import failure_rules, hangs, straggler_rules, throttling_rules
from .idle_twins import loads_with_idle_twin
from .load import highest_load
from .slower_links import find_slower_link
from .timeline import Timeline


def word(finding: Finding) -> str:
    """Returns the word that opens the report if this is its main finding."""
    return "FAIL" if finding.severity == "error" else finding.code.upper().replace("-", " ")


def first_line(run: IndexedRun, findings: Sequence[Finding]) -> tuple[str, str] | None:
    """Returns the word and headline for the first of `findings` that the samples show, if any."""
    for finding in findings if run.watch else ():
        if line := failure_rules.first_line(run, finding):
            return line
        hang = run.derived(hangs.find_hang)
        if hang and hang.code == finding.code:
            return hang.word, hang.headline
        describe = _DESCRIPTIONS.get(finding.code)
        if describe and (headline := describe(run, finding)):
            return word(finding), headline
    return None


def _link_down(run: IndexedRun, finding: Finding) -> str | None:
    down = run.derived(hangs.down_interfaces)
    if finding.host:
        return f"The job uses {_interface_on_host(finding)}, whose link is down."
    hosts = list(dict.fromkeys(host.name for host, _ in down))
    return f"The job's link is down on {labels.host_list(hosts)}." if hosts else None


def _stall(run: IndexedRun, finding: Finding) -> str | None:
    if stalled := run.derived(hangs.stalled_connections):
        hosts = labels.host_list(sorted({name for end in stalled for name in (end.host, end.peer)}))
        where = f"to or from {finding.host}" if finding.host else f"between {hosts}"
        return f"The job's packets {where} are not acknowledged."
    if flows := run.derived(hangs.timed_out_rdma_flows):
        hosts = labels.host_list(list(dict.fromkeys(flow.host for flow in flows)))
        return f"The job has no traffic, and RDMA times out on {hosts}."
    if pauses := hangs.retransmission_pauses(run.derived(Timeline)):
        share = sum(pauses) / run.derived(Timeline).seconds
        return f"The job spends {share:.0%} of its time waiting for retransmissions."
    return None


def _slower_link(run: IndexedRun, finding: Finding) -> str | None:
    if not (slower := run.derived(find_slower_link)):
        return None
    used = f"{slower.flow.interface} on {labels.host_list(slower.hosts)}"
    if slower.lacks_rdma:
        return f"The job uses TCP over {used}, and leaves RDMA idle."
    return f"The job uses {used}, not the faster {', '.join(slower.recommended.interfaces)}."


def _network_bound(run: IndexedRun, finding: Finding) -> str | None:
    load = run.derived(highest_load)
    if not load:
        return None
    where = " on ".join(filter(None, ("+".join(load.interfaces), finding.host)))
    return f"{where} is busy {load.busy_share:.0%} of the time."


def _twin_idle(run: IndexedRun, finding: Finding) -> str | None:
    if not (loads := run.derived(loads_with_idle_twin)):
        return None
    return (
        f"The job uses {loads[0].flow.interface}, and leaves {_interface_on_host(finding)} of the "
        "same port idle."
    )


def _interface_on_host(finding: Finding) -> str:
    return " on ".join(filter(None, (finding.interface, finding.host)))


_DESCRIPTIONS: dict[str, Callable[[IndexedRun, Finding], str | None]] = {
    "straggler": straggler_rules.headline,
    "gpu-throttled": throttling_rules.headline,
    "link-down": _link_down,
    "stall": _stall,
    "job-on-slower-link": _slower_link,
    "twin-idle": _twin_idle,
    "network-bound": _network_bound,
}
