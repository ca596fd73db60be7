import ipaddress
from dataclasses import dataclass
from typing import Any

from ...errors import UsageError
from ...model.targets import SLURM, Expectations, Selector
from ...options import quantities, values
from ...options.fields import Group, option, with_help
from ...options.shared import HostOptions, LinkOptions

# Linux turns IPv6 off on an interface with a smaller MTU.
MIN_MTU, MAX_MTU = 1280, 65535
RESERVED_SUBNETS = ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3")


def _subnet(value: object) -> ipaddress.IPv4Network:
    text = values.text(value)
    try:
        address = ipaddress.IPv4Interface(text)
    except ValueError:
        address = None
    if address is None or "/" not in text:
        raise UsageError(f"'{text}' is not an IPv4 subnet. Write it like 10.20.0.0/16.")
    subnet = address.network
    if address.ip != subnet.network_address:
        raise UsageError(f"'{text}' is an address in a subnet. Did you mean '{subnet}'?")
    for reserved in map(ipaddress.IPv4Network, RESERVED_SUBNETS):
        if subnet.overlaps(reserved):
            raise UsageError(f"'{text}' overlaps {reserved}, which is reserved.")
    return subnet


def _mtu(value: object) -> int:
    if (mtu := quantities.count(values.text(value), MAX_MTU)) < MIN_MTU:
        raise UsageError(f"{mtu} is under the minimum of {MIN_MTU}. The usual are 1500 and 9000.")
    return mtu


@dataclass(frozen=True, kw_only=True)
class SetupOptions(HostOptions):
    launcher: tuple[str, ...] = with_help(
        HostOptions, "launcher", "How to reach the hosts: ssh or a command, but not slurm."
    )
    iface: tuple[Selector, ...] = with_help(
        LinkOptions,
        "iface",
        "Only these interfaces: names or globs, a:eth0,b:eth1, or fastest. Default: every wired "
        "interface that neither ssh nor a default route uses.",
    )
    ports: tuple[int, int] | None = with_help(
        LinkOptions, "ports", "Listen only on these TCP and UDP ports, such as 5201-5210."
    )
    subnet: ipaddress.IPv4Network | None = option(
        None,
        Group.LINKS,
        values.ValueType(_subnet, "CIDR"),
        "Take the addresses from this range, which is split if several subnets are needed. "
        "Default: private /24 subnets that no host routes.",
    )
    mtu: int | None = option(
        None,
        Group.LINKS,
        values.ValueType(_mtu, "N"),
        "Set this MTU. Default: 9000 where the path is shown to carry it, and otherwise 1500.",
    )
    apply: bool = option(
        False, Group.CHANGES, values.SWITCH, "Apply the plan with sudo, and then run verify."
    )
    undo: bool = option(False, Group.CHANGES, values.SWITCH, "Remove what --apply added.")
    yes: bool = option(False, Group.CHANGES, values.SWITCH, "Do not ask for confirmation.")
    # A host's network is configured on the host itself, and the plan is not a stored run.
    container: str | None = None
    image: str | None = None
    sudo: bool = False
    config: str | None = None
    expect: Expectations = ()
    name: str | None = None
    out: str | None = None
    force: bool = False

    def from_environment(self) -> dict[str, Any]:
        changes = super().from_environment()
        # Slurm kills all of a step's processes when it ends, including one that is rolling back.
        if changes.get("launcher") == SLURM:
            raise UsageError(
                "setup does not work under Slurm. Name the hosts, to reach them by ssh."
            )
        return changes

    def check(self) -> None:
        if self.apply and self.undo:
            raise UsageError("Give either --apply or --undo, not both.")
        if self.undo and (self.subnet or self.mtu):
            raise UsageError("--undo restores the earlier settings, so it takes no new ones.")
        if self.yes and not (self.apply or self.undo):
            raise UsageError("--yes only confirms --apply or --undo. Add one of them.")
