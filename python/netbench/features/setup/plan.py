"""Decides what each cabled interface should have, and which of them have to change."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Interface, ip_interface

from ...checks import labels
from ...grouping import grouped
from ...model.topology import Port
from ...protocol.messages.setup import Step
from . import addresses, config_files, mtu, steps
from .cabling import Cabling, Segment, describe
from .mtu import MtuChoice
from .options import SetupOptions
from .state import InterfaceState, Manager, Nic, Record, Remark, Settings, Survey

SHARED_FOLDER_ADVICE = "Hosts that share /etc cannot keep different addresses in it"


@dataclass(frozen=True)
class Assignment:
    """The plan for one interface."""

    nic: Nic
    segment: Segment
    address: IPv4Interface
    mtu: MtuChoice
    #: What to install, or None if the interface stays as it is.
    record: Record | None
    #: The interface that had this cable before, and whose settings are removed first.
    moved_from: Nic | None = None

    @property
    def is_manual(self) -> bool:
        return bool(self.record) and self.nic.host.is_mac

    @property
    def steps(self) -> list[Step]:
        if not self.record:
            return []
        if self.is_manual:
            return list(steps.for_mac(self.nic, self.record))
        own = _replace(self.nic.record, self.record, self.nic.state)
        old = self.moved_from
        return [*(_replace(old.record, None, old.state) if old else ()), *own]

    @property
    def rollback(self) -> list[Step]:
        own = _replace(self.record, self.nic.record, self.nic.state)
        old = self.moved_from
        return [*own, *(_replace(None, old.record, old.state) if old else ())]


@dataclass(frozen=True)
class Plan:
    cabling: Cabling
    assignments: list[Assignment]
    other_remarks: list[Remark]

    @property
    def remarks(self) -> list[Remark]:
        """Returns all the remarks, most severe first."""
        about_mtus = dict.fromkeys(each.mtu.remark for each in self.assignments)
        remarks = [*self.cabling.remarks, *self.other_remarks, *filter(None, about_mtus)]
        return sorted(remarks, key=lambda each: ("error", "warning", "note").index(each.severity))

    @property
    def is_blocked(self) -> bool:
        return any(remark.severity == "error" for remark in self.remarks)

    @property
    def changes(self) -> list[Assignment]:
        """Returns the assignments that `--apply` carries out."""
        return [each for each in self.assignments if each.record and not each.is_manual]

    @property
    def hosts_to_change(self) -> list[str]:
        nics = [*(change.nic for change in self.changes), *self.cabling.to_bring_up]
        return list(dict.fromkeys(nic.host.name for nic in nics))

    @property
    def new_settings(self) -> dict[Port, Settings]:
        return {each.nic.key: each.record.settings for each in self.changes if each.record}


def _replace(old: Record | None, new: Record | None, state: InterfaceState) -> list[Step]:
    return [*(steps.remove(old, state) if old else ()), *(steps.install(new, state) if new else ())]


def make(
    survey: Survey,
    cabling: Cabling,
    outcomes: Mapping[Segment, mtu.Outcome],
    options: SetupOptions,
    mtus: Mapping[Segment, MtuChoice] | None = None,
) -> Plan:
    """`outcomes` has the result of probing each segment that has jumbo frames already.

    `mtus` has every segment's MTU, once the trials are over.
    """
    fixed = {nic: reason for nic in cabling.nics if (reason := _why_fixed(nic))}
    vacated = cabling.moved_from.values()
    addressing = addresses.assign(survey, cabling.rails, options.subnet, fixed, vacated)
    assignments, remarks = [], list(addressing.remarks)
    for segment in cabling.segments:
        outcome = outcomes.get(segment)
        choice = mtus[segment] if mtus else mtu.choose(segment, options.mtu, outcome, fixed)
        per_host = Counter(nic.host.name for nic in segment.nics)
        for nic in segment.nics:
            address, harmful = addressing.addresses[nic], addressing.harmful[nic]
            record = None
            if nic in fixed:
                remarks += _conflicts(nic, fixed[nic], address, harmful, choice)
            else:
                settings = _settings(
                    survey, nic, address, harmful, choice, per_host[nic.host.name] > 1
                )
                record = _record_if_changed(survey, nic, settings)
                remarks += (
                    Remark("warning", "address-removed", f"{nic} loses {text}, because {why}.")
                    for text, why in harmful.items()
                    if str(text) in settings.removed_addresses
                )
            moved_from = cabling.moved_from.get(nic)
            assignments.append(Assignment(nic, segment, address, choice, record, moved_from))
    if not any(remark.severity == "error" for remark in remarks):
        for why, nics in grouped((why, nic) for nic, why in fixed.items()).items():
            text = f"Kept as it is, with its MTU, because {why}: {describe(nics)}."
            remarks.append(Remark("note", "kept", text))
    remarks += _caveats(survey, assignments)
    return Plan(cabling, assignments, remarks)


def _why_fixed(nic: Nic) -> str | None:
    """Returns why the interface's settings are not for `setup` to change, if they are not."""
    state = nic.state
    if state.other_file:
        is_generated = state.other_file.startswith("/run/") and "netplan-" in state.other_file
        return f"{'a file in /etc/netplan' if is_generated else state.other_file} configures it"
    if nic.record or nic.host.is_mac:
        return None
    if any(str(address) in state.leased for address in nic.ipv4):
        return "it has its address from a DHCP server"
    if any(str(address) in state.from_daemon for address in nic.ipv4):
        return f"NetworkManager configures it from {state.file_in_use or 'another profile'}"
    if state.daemon and any(route.interface == nic.name for route in nic.host.network.routes):
        return f"it has routes that {state.daemon} would remove"
    if nic.ipv4 and nic.strangers:
        return f"it also serves {nic.strangers[0]}, which is not one of the hosts"
    return None


def _conflicts(
    nic: Nic,
    why_fixed: str,
    address: IPv4Interface,
    harmful: Mapping[IPv4Interface, str],
    choice: MtuChoice,
) -> Iterator[Remark]:
    needs = [f"lose {text}, because {why}" for text, why in harmful.items()]
    if address not in nic.ipv4:
        needs.insert(0, f"have an address such as {address}")
    if nic.state.mtu != (choice.trial or choice.mtu):
        needs.append(f"have MTU {choice.mtu} and not {nic.state.mtu}")
    if not nic.state.up:
        needs.append("be up")
    if needs:
        action = "Change that by hand"
        if path := nic.state.other_file:
            # The same file often configures the interface that ssh uses.
            action = f"Correct or remove the part about {nic.name}, and keep the rest of the file"
            action += ". Then run sudo netplan apply" if "netplan" in path else ""
        text = (
            f"{nic} must {', and '.join(needs)}. But {why_fixed}, and setup changes only its own "
            f"configuration. {action}. Or leave the interface out with --iface."
        )
        yield Remark("error", "configured-elsewhere", text)


def _manager(survey: Survey, nic: Nic) -> Manager:
    if nic.host.is_mac:
        return "networksetup"
    # A file for a bond, bridge or VLAN would also have to create it.
    if nic.interface.kind in ("bond", "bridge", "vlan"):
        return "ip"
    return "netplan" if survey.states[nic.host.name].has_netplan else nic.state.daemon or "ip"


def _settings(
    survey: Survey,
    nic: Nic,
    address: IPv4Interface,
    harmful: Mapping[IPv4Interface, str],
    choice: MtuChoice,
    shares_segment: bool,
) -> Settings:
    manager = _manager(survey, nic)
    # A daemon removes any address that is not in its file, so those set by hand go there too.
    by_hand = (ip_interface(text) for text in nic.original.addresses if text in nic.state.addresses)
    others = (str(ip) for ip in by_hand if not (ip.is_link_local or ip == address or ip in harmful))
    earlier = nic.record.settings if nic.record else None
    added = set(earlier.addresses if earlier else ()) - set(nic.original.addresses)
    removed = {*map(str, harmful), *(earlier.removed_addresses if earlier else ())}
    in_use = nic.state.file_in_use or ""
    has_catch_all = manager == "netplan" and in_use.startswith("/run/systemd/network/10-netplan-")
    return Settings(
        manager=manager,
        precedes_catch_all=(
            bool(earlier and earlier.precedes_catch_all)
            or (has_catch_all and not in_use.endswith(f"/10-netplan-{nic.name}.network"))
        ),
        has_ipv6=nic.state.has_ipv6,
        renderer=nic.state.daemon if manager == "netplan" else None,
        addresses=(str(address), *others),
        removed_addresses=tuple(sorted(removed - added - {str(address)})),
        mtu=choice.trial or choice.mtu,
        # Otherwise either interface answers ARP for both, and one carries all the traffic.
        strict_arp=shares_segment and not nic.host.is_mac,
    )


def _record_if_changed(survey: Survey, nic: Nic, settings: Settings) -> Record | None:
    record = Record(
        hostname=nic.host.hostname,
        interface=nic.name,
        mac=nic.record.mac if nic.record else nic.interface.mac or "",
        settings=settings,
        original=nic.original,
    )
    present = survey.states[nic.host.name].files
    files = config_files.files(record)
    is_stored = all(file["path"] in present for file in files)
    is_recorded = nic.record.settings == settings if nic.record else not files
    is_done = is_stored and is_recorded and not not_in_effect(record, nic.state)
    return None if is_done else record


def not_in_effect(record: Record, state: InterfaceState) -> str | None:
    """Returns how the interface differs from its settings, or None if they are in effect."""
    settings, path = record.settings, config_files.read_by_daemon(record)
    if not state.up:
        return "is down"
    if path and state.daemon and state.file_in_use != path:
        return f"is configured from {state.file_in_use or 'no file'}, and not from {path}"
    if missing := [text for text in settings.addresses if text not in state.addresses]:
        return f"does not have {missing[0]}"
    if left := [text for text in settings.removed_addresses if text in state.addresses]:
        return f"still has {left[0]}"
    if state.mtu != settings.mtu:
        return f"has MTU {state.mtu}, and not {settings.mtu}"
    if settings.strict_arp and state.arp != config_files.STRICT_ARP:
        return "does not have its ARP settings"
    return None


def _caveats(survey: Survey, assignments: Sequence[Assignment]) -> Iterator[Remark]:
    records = {
        each.nic: record for each in assignments if (record := each.record or each.nic.record)
    }
    if temporary := [nic for nic, record in records.items() if record.settings.manager == "ip"]:
        text = (
            f"The settings of {describe(temporary)} will not last through a reboot, because "
            "neither netplan, NetworkManager nor systemd-networkd can keep them. After each one, "
            "run setup --apply again."
        )
        yield Remark("warning", "not-persistent", text)
    for nic, record in records.items():
        in_use, path = nic.state.file_in_use, config_files.read_by_daemon(record)
        is_first_match = nic.state.daemon == "systemd-networkd" and in_use and path
        if is_first_match and os.path.basename(in_use or "") < os.path.basename(path or ""):
            text = (
                f"systemd-networkd configures {nic} from {in_use}, which would win over setup's "
                "file. Narrow that file's match, or in netplan that of its source."
            )
            yield Remark("error", "configured-elsewhere", text)
        paths = (file["path"] for file in config_files.files(record) if not nic.record)
        if found := next(
            (path for path in paths if path in survey.states[nic.host.name].files), ""
        ):
            text = (
                f"{found} exists on {nic.host.name}, but setup has no record of writing it there. "
                f"If nothing else uses it, delete it. {SHARED_FOLDER_ADVICE}."
            )
            yield Remark("error", "configured-elsewhere", text)
    changing = dict.fromkeys(each.nic.host.name for each in assignments if each.record)
    if hosts := [host for host in changing if survey.states[host].unreadable]:
        text = (
            f"Only root can read some of the configuration on {labels.all_host_names(hosts)}, such "
            f"as {survey.states[hosts[0]].unreadable[0]}. --apply reads it first, and stops if it "
            "conflicts."
        )
        yield Remark("note", "unread-files", text)
