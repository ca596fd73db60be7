"""The steps of `--apply` that need root: bringing interfaces up, trying MTUs, and installing."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import msgspec

from ...errors import NetbenchError
from . import mtu, steps
from .cabling import Segment
from .plan import Assignment, Plan, not_in_effect
from .probes import SMALL_PACKET_BYTES, Prober
from .state import Nic, Survey
from .transaction import Transaction

Result = TypeVar("Result")
TakeSurvey = Callable[[], Survey]
# A QSFP link can take over ten seconds to train, after it is brought up or its MTU changes.
CARRIER_SECONDS = 20
# A switch that runs the Spanning Tree Protocol blocks a port for 30 s after its link comes up.
FORWARDING_SECONDS = 40
POLL_SECONDS = 0.3


def retry(
    attempt: Callable[[], Result], is_ready: Callable[[Result], bool], seconds: float
) -> Result:
    """Returns the first result that is ready, or else the last one."""
    deadline = time.monotonic() + seconds
    while not is_ready(result := attempt()) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    return result


def bring_up(transaction: Transaction, nics: Sequence[Nic], take_survey: TakeSurvey) -> Survey:
    """Brings the interfaces up, and returns a survey that still shows what to restore."""
    before = {nic.key: nic.state for nic in nics}
    transaction.change(
        (nic.host.name, [steps.set_link(nic.name, "up")], [steps.set_link(nic.name, "down")])
        for nic in nics
    )
    survey = retry(
        take_survey,
        lambda survey: all(nic.state.carrier for nic in survey.nics if nic.key in before),
        CARRIER_SECONDS,
    )

    def as_found(nic: Nic) -> Nic:
        if nic.key not in before:
            return nic
        state = msgspec.structs.replace(nic.state, up=False, addresses=before[nic.key].addresses)
        return replace(nic, state=state)

    return replace(survey, nics=list(map(as_found, survey.nics)))


def take_down_unused(transaction: Transaction, raised: Sequence[Nic], plan: Plan) -> None:
    used = {nic.key for nic in plan.cabling.nics}
    unused = (nic for nic in raised if nic.key not in used)
    transaction.change((nic.host.name, [steps.set_link(nic.name, "down")], []) for nic in unused)


def try_mtus(
    transaction: Transaction, prober: Prober, plan: Plan, testable: Sequence[Segment]
) -> Plan:
    """Raises the MTUs that are on trial, and returns the plan with those that proved to work."""
    on_trial = [change for change in plan.changes if change.mtu.trial]
    transaction.change(
        (
            change.nic.host.name,
            [steps.set_link(change.nic.name, "mtu", change.mtu.trial or 0)],
            [steps.set_link(change.nic.name, "mtu", change.nic.state.mtu)],
        )
        for change in on_trial
        if change.segment in testable
    )
    choices = {}
    deadline = time.monotonic() + FORWARDING_SECONDS
    for segment, size in {each.segment: each.mtu.trial or 0 for each in on_trial}.items():
        outcome = (
            _probe_until(deadline, prober, segment, size) if segment in testable else "untested"
        )
        is_carried = outcome == "carried"
        choices[segment] = (
            mtu.MtuChoice(size) if is_carried else mtu.fall_back(segment, size, outcome)
        )
    assignments = [each.with_mtu(choices.get(each.segment, each.mtu)) for each in plan.assignments]
    return replace(plan, assignments=assignments)


def install(
    transaction: Transaction, changes: Sequence[Assignment], take_survey: TakeSurvey
) -> None:
    """Installs the settings, and waits until they are in effect."""
    transaction.change((each.nic.host.name, each.steps, each.rollback) for each in changes)

    def first_problem(survey: Survey) -> str | None:
        for change in changes:
            assert change.record
            if not (nic := survey.nic(*change.nic.key)):
                return f"{change.nic} has disappeared"
            if not nic.state.carrier:
                return f"{nic} has no carrier"
            if difference := not_in_effect(change.record, nic.state):
                return f"{nic} {difference}"
        return None

    survey = retry(take_survey, lambda survey: not first_problem(survey), CARRIER_SECONDS)
    if problem := first_problem(survey):
        raise NetbenchError(f"{CARRIER_SECONDS} s after the change, {problem}")


def wait_for_forwarding(prober: Prober, segments: Iterable[Segment]) -> None:
    """Waits for links that a change of MTU may have reset."""
    deadline = time.monotonic() + FORWARDING_SECONDS
    for segment in segments:
        _probe_until(deadline, prober, segment, SMALL_PACKET_BYTES)


def _probe_until(deadline: float, prober: Prober, segment: Segment, size: int) -> mtu.Outcome:
    probe = partial(mtu.probe, prober, segment, size)
    return retry(probe, lambda outcome: outcome != "untested", deadline - time.monotonic())
