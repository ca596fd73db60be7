"""The steps that install an interface's settings, and those that remove them.

Each list is the other's rollback, so removal also works after only a part of the installation.
"""

import ipaddress
import shlex
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from ...protocol.messages.setup import RECORD_DIRECTORY, Step
from . import config_files
from .state import InterfaceState, Nic, Record

NETPLAN_SCRATCH = "/run/netbench-netplan"
# networkd has no command that waits until it has let go of an interface.
WAIT_UNTIL_UNUSED = 'for _ in $(seq 100); do grep -qsF "$1" "$2" || exit 0; sleep 0.1; done; exit 1'


def _run(*argv: str | int, may_fail: bool = False) -> Step:
    step = Step(argv=list(map(str, argv)))
    if may_fail:
        step["may_fail"] = True
    return step


def set_link(interface: str, *settings: str | int) -> Step:
    return _run("ip", "link", "set", "dev", interface, *settings)


def as_text(step: Step) -> str:
    return shlex.join(["sudo", *step["argv"]]) if "argv" in step else f"# write {step['path']}"


def install(record: Record, state: InterfaceState | None) -> Iterator[Step]:
    """`state` is None if the host no longer has the interface."""
    # The record comes first, so that --undo can clean up even after a power cut.
    text = msgspec.json.format(msgspec.json.encode(record)).decode()
    yield Step(path=record.path, content=f"{text}\n", mode=0o644)
    yield from config_files.files(record)
    if state:
        yield from activate(record, state)


def activate(record: Record, state: InterfaceState) -> Iterator[Step]:
    """Yields the steps that put the settings into effect, once their files are written."""
    name, settings = record.interface, record.settings
    yield from _flush(name, settings.removed_addresses)
    yield set_link(name, "mtu", settings.mtu, "up")
    if settings.strict_arp:
        yield _set_arp(name, config_files.STRICT_ARP)
    path = config_files.read_by_daemon(record)
    if settings.manager == "netplan":
        yield from _generate(record, path)
    if not (path and state.daemon):
        yield from _add(name, settings.addresses)
    elif state.daemon == "NetworkManager":
        yield _run("nmcli", "connection", "load", path)
        # With no cable, as in a rollback, the profile starts by itself once there is one.
        up = "connection", "up", "filename", path, "ifname", name
        yield _run("nmcli", "--wait", 30, *up, may_fail=not state.carrier)
    else:
        yield _run("networkctl", "reload")
        yield _run("networkctl", "reconfigure", name)


def _generate(record: Record, generated: str | None) -> Iterator[Step]:
    """Has netplan translate this one file. `netplan apply` would restart the other interfaces."""
    path = config_files.files(record)[0]["path"]
    yield _run("install", "-D", "-m", 600, path, NETPLAN_SCRATCH + path)
    yield _run("netplan", "generate", "--root-dir", NETPLAN_SCRATCH)
    if generated:
        mode = 600 if record.settings.renderer == "NetworkManager" else 644
        yield _run("install", "-D", "-m", mode, NETPLAN_SCRATCH + generated, generated)
    yield _run("rm", "-rf", NETPLAN_SCRATCH)


def remove(record: Record, state: InterfaceState | None) -> Iterator[Step]:
    """`state` is None if the host no longer has the interface."""
    paths = [file["path"] for file in config_files.files(record)]
    daemon = state.daemon if state and paths else None
    in_use = config_files.read_by_daemon(record)
    if record.settings.manager == "netplan":
        yield _run("rm", "-rf", NETPLAN_SCRATCH)
        # After a reboot, netplan has generated the file for whichever daemon then runs.
        if renderer := record.settings.renderer or daemon:
            in_use = config_files.generated_by_netplan(record, renderer)
            paths.append(in_use)
        paths.append(f"/run/systemd/network/10-netplan-{config_files.netplan_id(record)}.link")
    if daemon == "NetworkManager" and in_use:
        yield _run("nmcli", "connection", "down", "filename", in_use, may_fail=True)
    if paths:
        yield _run("rm", "-f", *paths)
    if daemon == "NetworkManager":
        yield _run("nmcli", "connection", "reload")
    elif daemon and in_use and state:
        yield _run("networkctl", "reload")
        link_state = f"/run/systemd/netif/links/{state.index}"
        yield _run("sh", "-c", WAIT_UNTIL_UNUSED, "wait", f"NETWORK_FILE={in_use}", link_state)
    if state:
        yield from _restore(record, had_daemon=bool(daemon))
    yield _run("rm", "-f", record.path)
    yield _run("rmdir", RECORD_DIRECTORY, may_fail=True)


def _restore(record: Record, had_daemon: bool) -> Iterator[Step]:
    name, original = record.interface, record.original
    yield from _flush(
        name, (text for text in record.settings.addresses if text not in original.addresses)
    )
    if had_daemon:
        # A daemon replaces the link-local address with one of its own.
        yield _run("ip", "-6", "address", "flush", "dev", name, "scope", "link", "permanent")
    yield set_link(name, "mtu", original.mtu, "up" if original.up else "down")
    kept = (text for text in original.addresses if had_daemon or not text.startswith("fe80:"))
    yield from _add(name, kept)
    if record.settings.strict_arp:
        yield _set_arp(name, original.arp)


def _add(interface: str, addresses: Iterable[str]) -> Iterator[Step]:
    return (_run("ip", "address", "replace", text, "dev", interface) for text in addresses)


def _flush(interface: str, addresses: Iterable[str]) -> Iterator[Step]:
    """Unlike `ip address del`, this succeeds if the address is already gone."""
    bare = (text.partition("/")[0] for text in addresses)
    return (_run("ip", "address", "flush", "dev", interface, "to", address) for address in bare)


def _set_arp(interface: str, values: Mapping[str, int]) -> Step:
    keys = (f"{config_files.sysctl_key(interface, key)}={value}" for key, value in values.items())
    return _run("sysctl", "-w", *keys)


def for_mac(nic: Nic, record: Record) -> Iterator[Step]:
    """Yields the commands that the user runs on a Mac, where their settings last."""
    service = nic.state.service or f"netbench-{nic.name}"
    if not nic.state.service:
        yield _run("networksetup", "-createnetworkservice", service, nic.name)
    address = ipaddress.IPv4Interface(record.settings.addresses[0])
    if str(address) not in nic.state.addresses:
        yield _run("networksetup", "-setmanual", service, str(address.ip), str(address.netmask))
    if record.settings.mtu != nic.state.mtu:
        yield _run("networksetup", "-setMTU", nic.name, record.settings.mtu)
