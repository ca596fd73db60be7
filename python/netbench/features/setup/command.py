from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from ...checks.verdict import FAILED, GOOD, NOT_MEASURED
from ...cluster.cluster import Cluster
from ...cluster.replies import gather
from ...errors import NetbenchError, UsageError
from ...plan import selection
from ...progress import Progress
from ...protocol.messages.agent import AgentRequests
from ...protocol.roles import SETUP
from ...report.blocks import Block
from ...steps.discovery import explain
from . import applying, cabling, mtu, steps, view
from . import plan as plans
from . import survey as surveys
from .options import SetupOptions
from .plan import Plan
from .probes import Prober
from .state import Record, Survey
from .transaction import Transaction


class BlockedError(NetbenchError):
    exit_status = FAILED


class User(Protocol):
    def show(self, blocks: Iterable[Block]) -> None: ...

    def confirm(self, question: str) -> None:
        """Returns if the user agrees, and raises `NetbenchError` otherwise."""

    def ask_password(self, hosts: Sequence[str], is_retry: bool) -> str | None: ...


@dataclass(frozen=True)
class Result:
    exit_status: int
    plan: Plan | None = None
    has_changed: bool = False
    #: Whether the plan is in effect, so that its links can be verified.
    is_ready: bool = False
    #: For `--undo`, what was removed from each host.
    removed: dict[str, list[Record]] = field(default_factory=dict)


def run(options: SetupOptions, user: User, progress: Progress) -> Result:
    if len(options.hosts) < 2 and not options.undo:
        raise UsageError("A cable has two ends. Name two hosts or more, as in --hosts a,b.")
    with Cluster.start(options, progress) as cluster:
        if cluster.unreached:
            finding = explain(cluster.unreached[0])
            raise NetbenchError(f"Nothing was changed. {finding.evidence} {finding.fix}")
        selection.check_selectors("--iface", options.iface, cluster.hosts)
        agents = cluster.agents.values()
        starting = (agent.call(None, AgentRequests.start, [SETUP], role=SETUP) for agent in agents)
        gather(starting, "starting its worker")
        return (_undo if options.undo else _configure)(cluster, options, user)


def _make_plan(survey: Survey, prober: Prober, options: SetupOptions, may_bring_up: bool) -> Plan:
    candidates = surveys.candidates(survey, options.iface)
    # Protected interfaces only listen, to show which of the others are on the same network.
    prober.listen([*candidates, *(nic for nic in survey.nics if nic.protected_for)])
    found = cabling.recognise(survey, prober.discover(candidates), options.iface, may_bring_up)
    outcomes = {
        segment: mtu.probe(prober, segment, mtu.smallest(segment))
        for segment in found.segments
        if mtu.smallest(segment) > mtu.STANDARD_MTU
    }
    return plans.make(survey, found, outcomes, options)


def _configure(cluster: Cluster, options: SetupOptions, user: User) -> Result:
    prober, take_survey = Prober(cluster), partial(surveys.take, cluster, options)
    plan = _make_plan(take_survey(), prober, options, may_bring_up=True)
    user.show(view.of_plan(plan))
    has_changed = False
    if options.apply and plan.hosts_to_change and not plan.is_blocked:
        user.confirm(view.plan_question(plan))
        with Transaction.start(cluster, user.ask_password) as transaction:
            plan = _apply(transaction, prober, take_survey, plan, options, user)
        has_changed = bool(plan.changes)
    user.show(view.conclusion(plan, options, has_changed))
    if plan.is_blocked:
        return Result(FAILED, plan)
    if options.apply and any(each.is_manual for each in plan.assignments):
        return Result(NOT_MEASURED, plan, has_changed)
    return Result(GOOD, plan, has_changed, is_ready=options.apply)


def _apply(
    transaction: Transaction,
    prober: Prober,
    take_survey: applying.TakeSurvey,
    shown: Plan,
    options: SetupOptions,
    user: User,
) -> Plan:
    """Returns the plan that was applied."""
    transaction.become_root(shown.hosts_to_change)
    if brought_up := shown.cabling.to_bring_up:
        user.show([view.activity(f"Bringing up {cabling.describe(brought_up)}")])
    # Root can read more files, and an interface that was down can now be traced.
    survey = applying.bring_up(transaction, brought_up, take_survey)
    has_new_carrier = any(nic.state.carrier and not nic.state.up for nic in survey.nics)
    plan = applying.retry(
        partial(_make_plan, survey, prober, options, may_bring_up=False),
        lambda plan: all(remark.code != "no-cable" for remark in plan.remarks),
        applying.FORWARDING_SECONDS if has_new_carrier else 0,
    )
    _stop_if_blocked(plan, shown, user)
    if brought_up or plan.new_settings != shown.new_settings:
        user.show(view.of_revised_plan(plan))
        if plan.changes:
            user.confirm(view.plan_question(plan))
        transaction.become_root(plan.hosts_to_change)
    applying.take_down_unused(transaction, brought_up, plan)
    testable = mtu.testable(prober, plan.cabling.segments)
    if any(change.mtu.trial for change in plan.changes):
        user.show([view.activity("Testing jumbo frames")])
    mtus = applying.try_mtus(transaction, prober, plan, testable)
    tried = plans.make(survey, plan.cabling, {}, options, mtus)
    _stop_if_blocked(tried, plan, user)
    user.show(view.of_new_remarks(tried, plan))
    # A failed trial also lowers the MTU of hosts that had the larger one already.
    if not set(tried.hosts_to_change) <= set(plan.hosts_to_change):
        user.confirm(view.question("Lower the MTU", tried.hosts_to_change))
        transaction.become_root(tried.hosts_to_change)
    applying.install(transaction, tried.changes, take_survey)
    applying.wait_for_forwarding(prober, testable)
    return tried


def _stop_if_blocked(plan: Plan, shown: Plan, user: User) -> None:
    if plan.is_blocked:
        user.show(view.of_new_remarks(plan, shown))
        raise BlockedError("The plan cannot be applied")


def _undo(cluster: Cluster, options: SetupOptions, user: User) -> Result:
    survey = surveys.take(cluster, options)
    records: dict[str, list[Record]] = {}
    changes = []
    for host, record in surveys.to_undo(survey, options.iface):
        nic = survey.nic(host, record.interface)
        if nic and nic.protected_for:
            raise NetbenchError(
                f"Nothing was changed: {nic.protected_for} now uses {nic}, so removing its "
                "settings could cut the host off. Reach the hosts by another network, or "
                "leave that interface out with --iface."
            )
        records.setdefault(host, []).append(record)
        state = nic.state if nic else None
        rollback = list(steps.install(record, state))
        changes.append((host, list(steps.remove(record, state)), rollback))
    user.show(view.of_removal(records, changes))
    if records:
        user.confirm(view.question("Remove these settings", list(records)))
        with Transaction.start(cluster, user.ask_password) as transaction:
            transaction.become_root(records)
            transaction.change(changes)
            # Only root may be able to read the files that still configure the interfaces.
            survey = surveys.take(cluster, options)
    user.show(view.removal_conclusion(records, survey))
    return Result(GOOD, has_changed=bool(records), removed=records)
