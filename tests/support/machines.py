"""Whole machines as sysfs shows them, read by the agent's own code."""

from unittest import mock

import msgspec

from netbench.agent.linux import interfaces, machine
from netbench.model.inventory import Host

from .sysfs import link, write

GEN5_X16 = (32, 16)


class Machine:
    """Host `number` has the address 10.N.0.`number` on each interface that is given a subnet N."""

    def __init__(self, root, number):
        self.name, self.number = chr(ord("a") + number - 1), number
        self.root = root / self.name
        self.net = self.root / "sys/class/net"
        self.net.mkdir(parents=True)
        self._addresses, self._buses = [], 0

    def pci(self, below=None, can=GEN5_X16, trained=None, driver=None, **files):
        """A device or a bridge, with its link's GT/s and lanes."""
        self._buses += 1
        device = (below or self.root / "sys/devices/pci0000:00") / f"0000:{self._buses:02x}:00.0"
        for which, (speed, lanes) in (("max", can), ("current", trained or can)):
            files |= {f"{which}_link_speed": f"{speed:.1f} GT/s PCIe", f"{which}_link_width": lanes}
        write(device, files)
        if driver:
            link(device / "driver", self.root / "sys/bus/pci/drivers" / driver)
        return device

    def switch(self, **uplink):
        """A PCIe switch in a slot of its own. Its ports are bridges below it."""
        return self.pci(self.pci(), **uplink)

    def card(self, name, subnet=None, gigabits=100, device=None, driver="mlx5_core", **files):
        device = device or self.pci(self.pci(), driver=driver)
        folder = self._interface(device / "net" / name, subnet, files)
        write(folder, {"speed": int(gigabits * 1000)})
        link(folder / "device", device)
        return device

    def virtual(self, name, subnet=None, devtype="", members=(), lower=(), **files):
        """It is the master of its `members`, and is only built on `lower`."""
        files["uevent"] = f"DEVTYPE={devtype}"
        folder = self._interface(self.root / "sys/devices/virtual/net" / name, subnet, files)
        for member in members:
            link(self.net / member / "master", folder)
        for member in (*members, *lower):
            link(folder / f"lower_{member}", self.net / member)

    def bond(self, mode, members, subnet=1, policy="layer3+4", active=""):
        settings = {"mode": f"{mode} 4", "xmit_hash_policy": f"{policy} 1", "active_slave": active}
        files = {f"bonding/{name}": value for name, value in settings.items()}
        self.virtual("bond0", subnet, "bond", members, flags="0x1403", **files)

    def rdma(self, device, name, board="MT_1", **port):
        folder = device / "infiniband" / name
        counters = {f"counters/port_{way}_data": 0 for way in ("rcv", "xmit")}
        write(folder, {"node_type": "1: CA", "board_id": board})
        write(
            folder / "ports/1", {"state": "4: ACTIVE", "link_layer": "Ethernet"} | counters | port
        )
        link(folder / "device", device)
        link(self.root / "sys/class/infiniband" / name, folder)
        return folder / "ports/1"

    def infiniband(self, number, rate="400 Gb/sec (4X NDR)", **port):
        """With IP over it, in subnet `number`."""
        device = self.pci(self.pci(), driver="mlx5_core")
        self.card(f"ib{number}", number, -1, device, type=32)
        port = {"link_layer": "InfiniBand", "phys_state": "5: LinkUp", "rate": rate} | port
        return self.rdma(device, f"mlx5_{number}", **port)

    def read(self, **fields):
        with (
            mock.patch.object(
                interfaces._core, "interface_addresses", return_value=self._addresses
            ),
            mock.patch.object(interfaces.socket, "if_nameindex", list),
        ):
            found = interfaces.collect(str(self.net))
        facts = machine.describe(str(self.root))
        return msgspec.convert({"name": self.name, "interfaces": found, **facts, **fields}, Host)

    def _interface(self, folder, subnet, files):
        mac = f"02:00:00:00:{self.number:02x}:{len(list(self.net.iterdir())):02x}"
        usual = {"type": 1, "flags": "0x1003", "carrier": 1, "mtu": 9000, "address": mac}
        write(folder, usual | files)
        link(self.net / folder.name, folder)
        if subnet:
            self._addresses.append((folder.name, f"10.{subnet}.0.{self.number}", 24))
        return folder


def alike(root, build, count=2, **fields):
    """So many hosts, each of which `build` fits out."""
    machines = [Machine(root, number) for number in range(1, count + 1)]
    for one in machines:
        build(one)
    return [one.read(**fields) for one in machines]
