"""The configuration files that hold an interface's settings, in each manager's format."""

import uuid

from ...protocol.messages.setup import FILE_MARK, Step
from .state import Daemon, Record

HEADER = "# Written by netbench setup. Remove it with netbench setup --undo."
# With these, an interface answers ARP only for its own addresses, and asks only from them.
STRICT_ARP = {"arp_ignore": 1, "arp_announce": 2}
# At boot, NetworkManager starts the profile with the highest priority. A catch-all's is 0.
PROFILE_PRIORITY = 100


def files(record: Record) -> list[Step]:
    """Returns the steps that write the interface's files. The manager's own file is first."""
    writer = _WRITERS.get(record.settings.manager)
    if not writer:
        return []
    return [writer(record), *([_sysctls(record)] if record.settings.strict_arp else [])]


def netplan_id(record: Record) -> str:
    """Returns the name of netplan's definition. systemd-networkd uses the first that matches."""
    prefix = f"00-{FILE_MARK}" if record.settings.precedes_catch_all else ""
    return prefix + record.interface


def generated_by_netplan(record: Record, renderer: Daemon) -> str:
    if renderer == "NetworkManager":
        return f"/run/NetworkManager/system-connections/netplan-{netplan_id(record)}.nmconnection"
    return f"/run/systemd/network/10-netplan-{netplan_id(record)}.network"


def read_by_daemon(record: Record) -> str | None:
    """Returns the file from which a running daemon is to configure the interface, if any."""
    settings = record.settings
    if settings.manager == "netplan":
        return settings.renderer and generated_by_netplan(record, settings.renderer)
    return next((file["path"] for file in files(record)), None)


def _file(path: str, mode: int, *lines: str) -> Step:
    return Step(path=path, content="\n".join([HEADER, *lines, ""]), mode=mode)


def _netplan(record: Record) -> Step:
    settings = record.settings
    renderer = settings.renderer and settings.renderer.removeprefix("systemd-")
    addresses = ", ".join(f'"{address}"' for address in settings.addresses)
    priority = [
        "      networkmanager:",
        f'        passthrough: {{connection.autoconnect-priority: "{PROFILE_PRIORITY}"}}',
    ]
    return _file(
        f"/etc/netplan/70-{FILE_MARK}{record.interface}.yaml",
        # netplan warns about a file that other users can read.
        0o600,
        "network:",
        "  version: 2",
        "  ethernets:",
        f"    {netplan_id(record)}:",
        *([f"      match: {{name: {record.interface}}}"] if settings.precedes_catch_all else []),
        *([f"      renderer: {renderer}"] if renderer else []),
        *(priority if renderer == "NetworkManager" else []),
        f"      addresses: [{addresses}]",
        f"      mtu: {settings.mtu}",
        "      dhcp4: false",
        f"      link-local: [{'ipv6' if settings.has_ipv6 else ''}]",
        # Booting must not wait for a cable that is unplugged.
        "      optional: true",
    )


def _network_manager(record: Record) -> Step:
    def section(name: str, addresses: list[str]) -> list[str]:
        numbered = (f"address{number}={text}" for number, text in enumerate(addresses, 1))
        otherwise = "link-local" if record.settings.has_ipv6 else "ignore"
        return [f"[{name}]", f"method={'manual' if addresses else otherwise}", *numbered]

    name, addresses = FILE_MARK + record.interface, record.settings.addresses
    return _file(
        f"/etc/NetworkManager/system-connections/{name}.nmconnection",
        # NetworkManager ignores a profile that other users can read.
        0o600,
        "[connection]",
        f"id={name}",
        f"uuid={uuid.uuid5(uuid.NAMESPACE_URL, record.path)}",
        "type=ethernet",
        f"interface-name={record.interface}",
        f"autoconnect-priority={PROFILE_PRIORITY}",
        "[ethernet]",
        f"mtu={record.settings.mtu}",
        *section("ipv4", [address for address in addresses if ":" not in address]),
        *section("ipv6", [address for address in addresses if ":" in address]),
    )


def _networkd(record: Record) -> Step:
    return _file(
        # Only the first file that matches applies, so this one sorts before a catch-all.
        f"/etc/systemd/network/05-{FILE_MARK}{record.interface}.network",
        0o644,
        "[Match]",
        f"Name={record.interface}",
        "[Link]",
        f"MTUBytes={record.settings.mtu}",
        "RequiredForOnline=no",
        "[Network]",
        *(f"Address={address}" for address in record.settings.addresses),
        f"LinkLocalAddressing={'ipv6' if record.settings.has_ipv6 else 'no'}",
    )


def sysctl_key(interface: str, setting: str) -> str:
    """Returns the key in the form with slashes, since an interface's name can have dots."""
    return f"net/ipv4/conf/{interface}/{setting}"


def _sysctls(record: Record) -> Step:
    lines = (f"{sysctl_key(record.interface, key)} = {value}" for key, value in STRICT_ARP.items())
    return _file(f"/etc/sysctl.d/70-{FILE_MARK}{record.interface}.conf", 0o644, *lines)


_WRITERS = {"netplan": _netplan, "NetworkManager": _network_manager, "systemd-networkd": _networkd}
