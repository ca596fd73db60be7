"""Finds and words the failure of a job whose ranks have crashed, exited or cannot be reached."""

import signal
from collections.abc import Sequence
from typing import NamedTuple

from ... import units
from ...checks import labels
from ...checks.findings.entry import Diagnosis, error
from ...checks.findings.fixes import command, sudo
from ...checks.stacks.wording import rank_numbers
from ...model.index import IndexedRun
from ...model.roll_call import Exit, NcclFault
from ...model.watch import Watch
from .absences import Absence, exited_ranks, find_absence
from .timeline import Timeline
from .wording import (
    capitalised,
    hosts_of,
    netbench_on_all,
    on_hosts,
    only_host,
    rank_names,
    with_pid,
)

# Ranks that fail together take unequal times to exit, so a smaller lead does not show the cause.
MIN_EXIT_LEAD_SECONDS = 0.5
# The other ranks notice within this time that a rank has left.
MAX_FAILURE_DELAY_SECONDS = 2.0
# Launchers and libraries end the other ranks with these signals, once one has failed.
CLEANUP_SIGNALS = (signal.SIGTERM, signal.SIGABRT, signal.SIGINT, signal.SIGHUP, signal.SIGPIPE)
# The numbers are Linux's, whichever system the controller runs on.
SIGNAL_NAMES = {1: "SIGHUP", 2: "SIGINT", 4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE"}
SIGNAL_NAMES |= {9: "SIGKILL", 11: "SIGSEGV", 13: "SIGPIPE", 15: "SIGTERM"}
EXPLAIN_LOG = command(None, "netbench", "doctor", "--log", "FILE")


class Failure(NamedTuple):
    headline: str
    diagnosis: Diagnosis
    is_nccl_error: bool = False


def find_failure(run: IndexedRun) -> Failure | None:
    """Returns how the job has lost a rank or its communicator."""
    watch = run.derived(Timeline).watch
    if not watch.is_marked:
        return None
    if crash := _crash(run, watch):
        return crash
    if absence := find_absence(run):
        return _missing(run, watch, absence)
    errors = [fault for fault in watch.nccl.faults if fault.error] if watch.nccl else []
    return _nccl_error(run, errors) if errors else None


def _crash(run: IndexedRun, watch: Watch) -> Failure | None:
    """Returns the failure of a job in which a rank was seen to exit with an error."""
    exits = [(rank, rank.exit) for rank in exited_ranks(watch) if rank.exit]
    if not (failed_at := [end.at for _, end in exits if end.code]):
        return None
    exits = [(r, end) for r, end in exits if end.at >= min(failed_at) - MAX_FAILURE_DELAY_SECONDS]
    began = min(end.at for _, end in exits)
    cutoff = began + MIN_EXIT_LEAD_SECONDS + watch.clock_error_seconds
    first = [(rank, end) for rank, end in exits if end.at <= cutoff]
    killed = [
        (r, end)
        for r, end in first
        if (end.code or 0) < 0 and -(end.code or 0) not in CLEANUP_SIGNALS
    ]
    ranks, ends = zip(*(killed or first), strict=True)
    how, later = _how(ends), len(exits) - len(ranks)
    when = (
        f"{units.duration(began)} into the watch"
        if began < watch.seconds
        else "just after the watch"
    )
    evidence = f"{capitalised(with_pid(ranks))} {how} {when}."
    if later:
        evidence += f" {units.count(later, 'other rank')} exited too."
    fix, commands = "Find out why, with the job's log as FILE.", [EXPLAIN_LOG]
    if all(end.code == -signal.SIGKILL for end in ends):
        fix += " The kernel's log says whether the OOM killer sent the signal."
        commands += [sudo(host, "dmesg", "--ctime", "--level=err") for host in hosts_of(ranks)]
    diagnosis = error(
        certainty="proved" if all(end.code for end in ends) else "suspected",
        host=only_host(run, hosts_of(ranks)),
        evidence=evidence,
        fix=fix,
        commands=commands,
    )
    return Failure(f"{rank_names(ranks)} {how}.", diagnosis)


def _how(ends: Sequence[Exit]) -> str:
    code, *others = {end.code for end in ends}
    if others or code is None:
        return "failed" if others else "exited"
    if code >= 0:
        return f"exited with status {code}"
    return f"{'were' if ends[1:] else 'was'} killed by {SIGNAL_NAMES.get(-code, f'signal {-code}')}"


def _missing(run: IndexedRun, watch: Watch, absence: Absence) -> Failure:
    exited, numbers, faults = absence.exited, absence.not_found, absence.unreachable
    hosts = list(dict.fromkeys([*absence.closed_by, *(f.host for f in faults if f.host)]))
    sentences = [f"No traffic for {units.duration(run.derived(Timeline).idle_seconds)}."]
    if exited:
        hosts, has = hosts_of(exited), "have" if exited[1:] else "has"
        headline = f"{rank_names(exited)} {has} exited"
        sentences.append(f"{capitalised(with_pid(exited))} {has} exited.")
    elif numbers and watch.roll_call:
        empty = [host.name for host in run.hosts if host.name not in hosts_of(watch.processes)]
        who, is_ = rank_numbers(numbers), "are" if numbers[1:] else "is"
        hosts = hosts or empty
        headline = f"{who}{on_hosts(hosts)} {is_} no longer running"
        sentences.append(
            f"The job has {watch.roll_call.world_size:,} ranks, but {who} {is_} not on any of "
            "these hosts, and no open connection leads to another host."
        )
        sentences += [f"No rank is left on {labels.host_list(empty)}."] if empty else []
    elif faults and not absence.closed_by:
        headline = f"NCCL cannot reach {_names(faults)}"
    else:
        headline = f"a rank{on_hosts(absence.closed_by)} has closed its connections"
    if absence.closed_by and not exited:
        sentences.append(f"Connections were closed from {labels.host_list(absence.closed_by)}.")
        if not numbers:
            sentences[-1] = f"{capitalised(headline)}, as it would by exiting."
    is_dead = any(fault.state == "dead" for fault in faults)
    if faults:
        sentences.append(
            f"NCCL has not reached {_names(faults, with_pids=True)} for over a minute, and "
            "considers it dead."
            if is_dead
            else f"NCCL got no answer from {_names(faults, with_pids=True)} in two queries."
        )
    is_only_unreachable = not (exited or numbers or absence.closed_by)
    if absence.is_awaited:
        sentences.append("The other ranks are waiting.")
    if is_only_unreachable:
        sentences.append("It may have exited, or be frozen or cut off from the network.")
        fix = "See whether that process is running. If not, find out why, with its log as FILE."
    else:
        is_over = absence.is_awaited or faults
        fix = (
            ("The job cannot go on. Find" if is_over else "Unless the job is finishing, find")
            + " out why the rank exited. An error on another rank can cause that, so give the logs "
            "of all the hosts as FILE."
        )
    is_confirmed = not is_only_unreachable and bool(faults)
    is_seen = bool(exited) or (bool(numbers) and absence.is_awaited)
    diagnosis = error(
        certainty="proved"
        if is_dead or is_confirmed or (is_seen and absence.is_awaited)
        else "suspected",
        host=only_host(run, hosts),
        evidence=" ".join(sentences),
        fix=fix,
        commands=[EXPLAIN_LOG],
    )
    return Failure(f"{headline}.", diagnosis)


def _nccl_error(run: IndexedRun, faults: Sequence[NcclFault]) -> Failure:
    errors = " and ".join(f'"{name}"' for name in dict.fromkeys(fault.error for fault in faults))
    fix, commands = "The job cannot go on. Find the cause, with its log as FILE.", [EXPLAIN_LOG]
    if any(fault.error == "Remote process error" for fault in faults):
        fix += " That error means that a peer exited or a link failed, so then test the links."
        commands.append(netbench_on_all(run, "verify"))
    diagnosis = error(
        host=only_host(run, [fault.host or "" for fault in faults]),
        evidence=f"NCCL reports {errors} for {_names(faults, with_pids=True)}.",
        fix=fix,
        commands=commands,
    )
    return Failure(f"NCCL reports {errors} for {_names(faults)}.", diagnosis, is_nccl_error=True)


def _names(faults: Sequence[NcclFault], with_pids: bool = False) -> str:
    """Returns, for example, "rank 1 on b (pid 412)" or "3 processes on a, b"."""
    processes = list(dict.fromkeys((fault.rank, fault.host, fault.pid) for fault in faults))
    numbers = [rank for rank, _, _ in processes if rank is not None]
    unnumbered = f"{len(processes)} processes" if processes[1:] else "a process"
    who = rank_numbers(numbers) if len(numbers) == len(processes) else unnumbered
    pid = processes[0][2] if with_pids and not processes[1:] else None
    hosts = [host for _, host, _ in processes if host]
    return who + on_hosts(hosts) + (f" (pid {pid})" if pid else "")


def incomplete_message(watch: Watch) -> str:
    """Returns why a watch with no finding is incomplete, if ranks are known to be absent."""
    call = watch.roll_call
    if not call or not call.absent or not call.is_complete:
        return ""
    return (
        f"{capitalised(rank_numbers(call.absent))} of {call.world_size:,} "
        f"{'are' if call.absent[1:] else 'is'} not running on these hosts. The job may be starting "
        "or finishing. If it has failed, give its output to netbench doctor --log."
    )
