"""The steps of `--apply` that need root: bringing interfaces up, trying MTUs, and installing."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import msgspec

from ...errors import NetbenchError
from ...protocol.messages.setup import Step
from . import config_files, mtu, steps
from .cabling import Segment
from .plan import SHARED_FOLDER_ADVICE, Assignment, Plan, not_in_effect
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


def take_down_unused(transaction: Transaction, brought_up: Sequence[Nic], plan: Plan) -> None:
    used = {nic.key for nic in plan.cabling.nics}
    unused = (nic for nic in brought_up if nic.key not in used)
    transaction.change((nic.host.name, [steps.set_link(nic.name, "down")], []) for nic in unused)


def try_mtus(
    transaction: Transaction, prober: Prober, plan: Plan, testable: Sequence[Segment]
) -> dict[Segment, mtu.MtuChoice]:
    """Raises the MTUs that are on trial, and returns each segment's MTU as the trial decides."""
    choices = {each.segment: each.mtu for each in plan.assignments}
    raised = [each for each in plan.changes if each.mtu.trial and each.segment in testable]

    def set_mtu(each: Assignment, size: int | None = None) -> list[Step]:
        return [steps.set_link(each.nic.name, "mtu", size or each.nic.state.mtu)]

    transaction.change(
        (each.nic.host.name, set_mtu(each, each.mtu.trial), set_mtu(each)) for each in raised
    )
    deadline = time.monotonic() + FORWARDING_SECONDS
    for segment, choice in choices.items():
        if size := choice.trial:
            outcome = (
                _probe_until(deadline, prober, segment, size) if segment in testable else "untested"
            )
            is_carried = outcome == "carried"
            choices[segment] = (
                mtu.MtuChoice(size) if is_carried else mtu.fall_back(segment, choice, outcome)
            )
    failed = (each for each in raised if choices[each.segment].mtu != each.mtu.trial)
    transaction.change((each.nic.host.name, set_mtu(each), []) for each in failed)
    return choices


def install(
    transaction: Transaction, changes: Sequence[Assignment], take_survey: TakeSurvey
) -> None:
    """Installs the settings, and waits until they are in effect."""
    transaction.change((each.nic.host.name, each.steps, each.rollback) for each in changes)

    def first_problem(survey: Survey) -> str | None:
        for change in changes:
            assert change.record
            stored = survey.states[change.nic.host.name].own_files
            for file in config_files.files(change.record):
                if stored.get(file["path"], file["content"]) != file["content"]:
                    raise NetbenchError(
                        f"{file['path']} on {change.nic.host.name} was overwritten, probably from "
                        f"another host. {SHARED_FOLDER_ADVICE}"
                    )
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
