"""What `setup` prints."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from ... import units
from ...checks import labels
from ...checks.verdict import FAILED, GOOD, NOT_MEASURED, Verdict
from ...grouping import grouped
from ...options.fields import flag
from ...protocol.messages.setup import Step
from ...report.blocks import Block, Details, Script, Section, Status, Table, Text
from . import config_files, steps
from .cabling import Cabling, Rail, describe
from .options import SetupOptions
from .plan import Assignment, Plan
from .state import Record, Remark, Survey

SHAPES = {
    "none": "none found",
    "pair": "a pair of hosts",
    "switch": "a switch",
    "ring": "a ring",
    "mesh": "a full mesh",
    "partial": "only some of the hosts are cabled to each other",
}
BLANK = Script([""])
# The options that say how the hosts are reached, which every next command needs too.
HOST_OPTIONS = ("hosts", "hostfile", "launcher", "python", "ports")
REPEATED_OPTIONS = {"--apply": ("iface", "subnet", "mtu"), "--undo": ("iface",)}


def of_plan(plan: Plan) -> list[Block]:
    blocks: list[Block] = [_cabling(plan.cabling), BLANK]
    if plan.assignments and not plan.is_blocked:
        blocks += [_overview(plan.assignments), BLANK]
        changes = grouped((each.nic.host.name, each) for each in plan.assignments if each.record)
        for host, assignments in changes.items():
            lines = [block for each in assignments for block in _exact_change(each)]
            blocks += [Section(f"On {host}", lines), BLANK]
    return [*blocks, *_remarks(plan.remarks)]


def of_revised_plan(plan: Plan) -> list[Block]:
    return [
        BLANK,
        Text("The hosts showed more under sudo, so the plan is now this:"),
        BLANK,
        *of_plan(plan),
    ]


def of_new_remarks(plan: Plan, shown: Plan) -> list[Block]:
    return _remarks([remark for remark in plan.remarks if remark not in shown.remarks])


def _remarks(remarks: Sequence[Remark]) -> list[Block]:
    return [
        Text(remark.text)
        if remark.severity == "note"
        else Status("fail" if remark.severity == "error" else "warn", remark.text)
        for remark in remarks
    ]


def _cabling(cabling: Cabling) -> Block:
    def line(rail: Rail) -> Text:
        ends = " ↔ ".join(map(str, rail)) if len(rail) == 2 else describe(rail)
        speed = min(nic.speed for nic in rail)
        port = rail[0].physical_port
        twin = next(other[0] for other in cabling.rails if other[0].physical_port == port)
        facts = [units.line_rate(speed)] if speed else []
        if twin is not rail[0]:
            facts = [f"the same physical port as {twin.name}"]
        return Text(ends + "".join(f" ({fact})" for fact in facts))

    nothing = Text("No interface that setup may configure reaches another host.")
    lines = list(map(line, cabling.rails)) or [nothing]
    return Section("Cabling", lines, SHAPES[cabling.shape] if cabling.rails else "")


def _overview(assignments: Sequence[Assignment]) -> Block:
    def row(each: Assignment) -> list[str]:
        nic = each.nic
        kept = " (kept)" if each.record and each.address in nic.ipv4 else ""
        change = f"by {each.record.settings.manager}" if each.record else "none"
        return [nic.host.name, nic.name, f"{each.address}{kept}", str(each.mtu), change]

    by_host = grouped((each.nic.host.name, row(each)) for each in assignments)
    rows = [row for rows in by_host.values() for row in rows]
    blocks: list[Block] = [Table(["host", "interface", "address", "MTU", "change"], rows)]
    if any(each.mtu.trial for each in assignments):
        text = (
            "Testing jumbo frames needs root, so --apply does it first. It keeps the larger MTU, "
            "as written below, only where such frames arrive."
        )
        blocks.append(Text(text, "quiet"))
    return Section("Plan", blocks)


def _exact_change(assignment: Assignment) -> Iterator[Block]:
    """Yields the files to write, or if there are none, the commands to run."""
    record = assignment.record
    assert record
    files = config_files.files(record)
    for file in files:
        yield Text(f"Write {file['path']}:")
        yield _script(file["content"].splitlines()[1:])
    if assignment.is_manual:
        yield Text("Run these yourself, since setup does not change a Mac:")
        yield _script(list(map(steps.as_text, assignment.steps)))
        return
    if not files:
        yield _script(list(map(steps.as_text, steps.activate(record, assignment.nic.state))))
    yield Details([Text("All the steps:"), _script(list(map(steps.as_text, assignment.steps)))])


def _script(lines: Sequence[str]) -> Script:
    return Script([f"    {line}" for line in lines])


def question(action: str, hosts: Sequence[str]) -> str:
    return f"{action} on {labels.all_host_names(hosts)}, with sudo?"


def plan_question(plan: Plan) -> str:
    action = (
        "Bring up the interfaces that are down" if plan.cabling.to_bring_up else "Apply this plan"
    )
    return question(action, plan.hosts_to_change)


def activity(text: str) -> Block:
    return Text(f"{text}…", "quiet")


def command_line(options: SetupOptions, command: str, *flags: str) -> Script:
    """Returns another command for the same hosts. `setup` also repeats the other options."""
    repeated = [*HOST_OPTIONS, *(name for each in flags for name in REPEATED_OPTIONS[each])]
    given = {name: value for name, value in options.given.items() if name in repeated}
    if "launcher" in given:
        given["launcher"] = shlex.join(options.launcher)
    words = (word for name, value in given.items() for word in (flag(name), value))
    return _script([shlex.join(["netbench", command, *words, *flags])])


def conclusion(plan: Plan, options: SetupOptions, has_changed: bool) -> list[Block]:
    manual = [each.nic for each in plan.assignments if each.is_manual]
    if plan.is_blocked:
        headline = "nothing was changed. Correct what is marked ✗, and run setup again."
        return [BLANK, Verdict("fail", "STOPPED", headline, FAILED)]
    if plan.hosts_to_change and not options.apply:
        verdict = Verdict("measured", "PLAN", "nothing was changed. To apply it, run:", GOOD)
        return [BLANK, verdict, command_line(options, "setup", "--apply")]
    if manual:
        headline = f"the commands above configure {describe(manual)}. After them, run:"
        verdict = Verdict("incomplete", "TO DO", headline, NOT_MEASURED)
        return [BLANK, verdict, command_line(options, "verify")]
    if has_changed:
        mtus = " or ".join(dict.fromkeys(str(each.mtu) for each in plan.changes))
        nics = describe(each.nic for each in plan.changes)
        return [BLANK, Verdict("measured", "APPLIED", f"{nics}, with MTU {mtus}.", GOOD)]
    headline = "every cabled interface already has its address and MTU."
    if options.apply:
        return [BLANK, Verdict("measured", "NO CHANGE", headline, GOOD)]
    verdict = Verdict("measured", "NO CHANGE", f"{headline} To test the links, run:", GOOD)
    return [BLANK, verdict, command_line(options, "verify")]


def next_step(options: SetupOptions, has_passed: bool) -> list[Block]:
    if has_passed:
        text = "Next, check what a job needs, and get its launch command:"
        return [BLANK, Text(text), command_line(options, "doctor")]
    return [
        BLANK,
        Text("The settings are in place. After correcting what verify found, run it again:"),
        command_line(options, "verify"),
        Text("To remove the settings:"),
        command_line(options, "setup", "--undo"),
    ]


def of_removal(
    records: Mapping[str, Sequence[Record]],
    changes: Sequence[tuple[str, Sequence[Step], Sequence[Step]]],
) -> Iterator[Block]:
    def describe_removal(record: Record) -> Text:
        settings, original = record.settings, record.original
        added = [text for text in settings.addresses if text not in original.addresses]
        paths = [file["path"] for file in config_files.files(record)]
        removed = " and ".join([*added, *paths])
        state = f"MTU {original.mtu}" + ("" if original.up else ", and down")
        return Text(
            f"{record.interface}: {f'remove {removed}; ' if removed else ''}return to {state}."
        )

    for host, recorded in records.items():
        commands = [
            steps.as_text(step) for name, each, _ in changes if name == host for step in each
        ]
        yield Section(
            f"On {host}", [*map(describe_removal, recorded), Details([_script(commands)])]
        )


def removal_conclusion(records: Mapping[str, Sequence[Record]], survey: Survey) -> list[Block]:
    details: tuple[str, ...] = ()
    if any(host.is_mac for host in survey.hosts):
        details = ("On a Mac, reverse its commands yourself: sudo networksetup -setdhcp SERVICE.",)
    for host, recorded in records.items():
        for record in recorded:
            if (nic := survey.nic(host, record.interface)) and (path := nic.state.other_file):
                how = "run sudo netplan apply there" if "netplan" in path else "reboot that host"
                details += (f"{path} also configures {nic}. To put that into effect, {how}.",)
    if not records:
        return [Verdict("measured", "NO CHANGE", "setup has no settings to remove.", GOOD, details)]
    headline = f"the earlier settings are back on {labels.all_host_names(list(records))}."
    return [Verdict("measured", "REMOVED", headline, GOOD, details)]
