"""Produces the findings for a log: the root cause of the failure, and any warnings."""

from collections.abc import Iterator
from dataclasses import replace

from ... import units
from ...checks.findings import host_limits
from ...checks.findings.libraries import mpi_not_cuda_aware, nccl_on_sockets
from ...model.run import Finding, Run, Severity
from . import kinds, p2p_check, watchdog
from .causes import MAX_LINES_FROM_ERROR, Timeline
from .dumps import verdicts as dumps
from .events import Event, Log
from .locations import Locator, bare_address
from .signatures import SIGNATURES, components, context, engines, secondary, sockets
from .signatures.signature import DOCTOR, Blame, Role, Signature
from .wording import FindingWriter

_SURVIVED = Signature(
    (),
    kinds.survived_error,
    "The log has this error or retry, but no sign that it ended the job.",
    "No action is needed if the job finished correctly.",
    certainty="suspected",
)
_NCCL_USED_TCP = Signature(
    (),
    nccl_on_sockets,
    "NCCL used TCP sockets for {process}. If the hosts have RDMA NICs, that is several times "
    "slower than it could be.",
    "Unset NCCL_IB_DISABLE, install libibverbs, and start containers with --device "
    "/dev/infiniband. netbench doctor prints the settings to use.",
    commands=(DOCTOR,),
)
_MIXED_TRANSPORTS = replace(
    _NCCL_USED_TCP, evidence="NCCL chose TCP on {host} and RDMA on another host, which cannot work."
)


def diagnose(log: Log, run: Run) -> list[Finding]:
    """Returns the findings for a log, and stores in `run` the stacks that they rest on.

    `run` holds the live hosts, if any were inspected.
    """
    timeline, writer = Timeline(log), FindingWriter(log, run)
    findings = []
    cause = timeline.root_cause()
    if explanation := dumps.explain(log, cause, writer.locator):
        findings.append(dumps.finding(explanation, writer))
        run.stacks = dumps.stored(explanation.ranks, run, findings[0].host)
    elif cause:
        found = _root_cause_finding(log, timeline, cause, writer)
        findings.append(dumps.with_positions(found, log, writer.locator, run))
    if p2p := p2p_check.finding(log, writer):
        findings = p2p_check.ranked(p2p, findings)
    run.not_checked += p2p_check.not_checked(log)
    if dumps.are_of_another_run(log):
        run.not_checked.append(
            "the Flight Recorder dumps, which do not show the log's timeout and so seem to be of "
            "another run"
        )
    # When MPI crashes on a GPU buffer, a CMA failure is part of that crash.
    is_gpu_buffer_crash = cause and cause.signature.entry is mpi_not_cuda_aware
    for signature in SIGNATURES:
        is_secondary = is_gpu_buffer_crash and signature.entry is host_limits.cma_denied
        if signature.role is Role.WARNING and log.matching(signature) and not is_secondary:
            findings.append(writer.finding(signature, log.matching(signature), "warning"))
    if via_sockets := log.matching(context.DATA_VIA_SOCKETS):
        devices = (nic.rdma for host in run.hosts for nic in host.interfaces if nic.rdma)
        has_rdma = log.matching(context.HAS_RDMA) or any(
            device.active and not device.software for device in devices
        )
        is_reported = any(finding.code == nccl_on_sockets.code for finding in findings)
        if (has_rdma or not cause) and not is_reported:
            severity: Severity = "warning" if has_rdma else "note"
            findings.append(writer.finding(_NCCL_USED_TCP, via_sockets[:1], severity))
    survived = min(timeline.survived, key=lambda event: event.signature.role, default=None)
    if survived and survived.signature.role < Role.POSSIBLE_ERROR and not cause:
        findings.append(writer.finding(_SURVIVED, [survived], "note"))
    return findings


def _root_cause_finding(
    log: Log, timeline: Timeline, cause: Event, writer: FindingWriter
) -> Finding:
    failures, locator = timeline.failures, writer.locator
    cause = _with_address(cause, failures, locator)
    signature = cause.signature
    same_errors = [event for event in failures if _error_kind(event) == _error_kind(cause)]
    other_lines = {
        (event.file, event.line)
        for event in failures
        if event.signature.role is not Role.POSSIBLE_ERROR
        and event.signature.entry is not signature.entry
    }
    if verdict := next(_multi_line_verdicts(log, cause), None):
        other_lines -= {(event.file, event.line) for event in log.matching(secondary.TIMEOUT)}
        return writer.finding(*verdict, remark=_secondary_errors_remark(log, len(other_lines)))
    if signature.entry is kinds.unrecognised_error:
        first = _first_error(failures, cause)
        return writer.finding(components.failure_of(first.quotes[first.line]), [first], "warning")
    # Of the lines with the same error, prefer the first that identifies a rank or host.
    best = max([cause, *same_errors], key=lambda event: _specificity(event, locator))
    destination = bare_address(best.facts.get("peer", ""))
    if signature.is_connect_failure and (address := locator.host_only_address(destination)):
        signature = replace(
            sockets.HOST_ONLY_ADDRESS, interface_variables=signature.interface_variables
        )
        best = replace(best, facts=best.facts | {"peer": address})
    signature = _in_engine_terms(log, signature, best)
    is_only_failure = not any(
        event.signature.role is Role.PEER_LOST for event in failures if event.file is best.file
    )
    process = locator.process(best, is_only_failure)
    remark = _secondary_errors_remark(log, len(other_lines))
    other_ranks = {locator.process(event).rank for event in same_errors} - {process.rank, None}
    if process.rank and other_ranks:
        remark = f"{units.count(len(other_ranks), 'other rank')} had the same error. {remark}"
    events = [best, cause, *same_errors]
    return writer.finding(signature, events, process=process, remark=remark.strip())


def _with_address(cause: Event, failures: list[Event], locator: Locator) -> Event:
    """Returns a failure that says more than `cause` because it names the peer, or else `cause`."""
    addressed = [event for event in failures if "peer" in event.facts]
    if cause.signature.role > Role.UNREACHABLE:
        # A connection to an address such as docker0's explains every vaguer network error.
        for event in addressed:
            address = bare_address(event.facts["peer"])
            if event.signature.is_connect_failure and locator.host_only_address(address):
                return event
    if cause.signature.entry not in (kinds.peer_died, kinds.connect_failed):
        return cause
    # PyTorch and gRPC report the failure before they print the line that says which peer and how.
    same_kind = (event for event in addressed if event.signature.entry is cause.signature.entry)
    return next(same_kind, cause)


def _in_engine_terms(log: Log, signature: Signature, event: Event) -> Signature:
    """Returns the signature with the advice of the engine that the job uses, if it has any."""
    if signature.interface_variables or not signature.is_general:
        return signature
    line = event.quotes[event.line]
    own = [engine for engine in engines.ENGINES if engine.own_line.search(line)]
    for engine in [*own, *(engine for engine in engines.ENGINES if log.matching(engine.context))]:
        if fix := engine.advice.get(signature.entry.code):
            return replace(signature, fix=fix, commands=(), suggests_launch_command=False)
    return signature


def _error_kind(event: Event) -> object:
    return event.signature, event.fatality, event.facts.get("exception")


def _multi_line_verdicts(log: Log, cause: Event) -> Iterator[watchdog.Verdict]:
    """Yields the explanations, best first, that follow from several lines taken together."""
    signature, rdma_events = cause.signature, log.matching(context.HAS_RDMA)
    rdma_hosts = {event.host for event in rdma_events if event.host}
    tcp_only = [
        event
        for event in log.matching(context.VIA_SOCKETS)
        if event.host and event.host not in rdma_hosts
    ]
    is_symptom = signature.role >= Role.UNREACHABLE or signature.entry is kinds.collective_mismatch
    if is_symptom and rdma_hosts and tcp_only:
        yield watchdog.Verdict(_MIXED_TRANSPORTS, [tcp_only[0], rdma_events[0], cause])
    if signature.role >= Role.UNKNOWN and (bug := watchdog.find_program_bug(log)):
        yield bug
    is_stall = signature.entry is kinds.collective_timeout and signature.role is Role.PEER_LOST
    if is_stall and log.matching(secondary.TIMEOUT):
        yield watchdog.explain_timeout(log, cause)


def _specificity(event: Event, locator: Locator) -> int:
    """Scores how well the event identifies the rank or host at fault."""
    if event.signature.blames is Blame.PEER:
        return "peer" in event.facts
    # A host named in the message scores 2. A rank or host from the line's prefix scores only 1,
    # since it may be that of a launcher that is reporting on another host.
    return 2 if "subject" in event.facts else any(locator.process(event))


def _first_error(failures: list[Event], cause: Event) -> Event:
    """Returns the line to quote for an unrecognised failure."""
    if cause.signature.role < Role.JOB_FAILED:
        return cause
    # Any earlier error says more than a launcher's report that the job failed.
    for event in failures:
        is_near = event.file is cause.file and event.line >= cause.line - MAX_LINES_FROM_ERROR
        is_clear = event.signature.role is not Role.POSSIBLE_ERROR
        if event.signature is not secondary.TRACEBACK and (is_clear or is_near):
            return event
    return cause


def _secondary_errors_remark(log: Log, count: int) -> str:
    if not count:
        return ""
    lines = ("At least " if log.has_dropped_events else "") + units.count(count, "other error line")
    return f"{lines} {'is a consequence' if count == 1 else 'are consequences'} of this."
