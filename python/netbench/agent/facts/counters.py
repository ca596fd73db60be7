"""The interfaces' running totals."""

from __future__ import annotations

from . import ethtool, listing, read, read_int
from .interfaces import ARPHRD_INFINIBAND, NET

GENERIC = ("statistics/rx_crc_errors", "statistics/rx_missed_errors", "carrier_changes")
MLX5 = (
    "rx_crc_errors_phy",
    "rx_symbol_err_phy",
    "link_down_events_phy",
    "rx_pause_ctrl_phy",
    "tx_pause_ctrl_phy",
    "rx_discards_phy",
    "rx_out_of_buffer",
)


def traffic() -> dict[str, tuple[int, int]]:
    """The bytes that each interface has received and sent, by RDMA too."""
    rows = (line.rpartition(":") for line in (read("/proc/net/dev") or "").splitlines()[2:])
    columns = {name.strip(): figures.split() for name, _, figures in rows}
    return {
        name: (_total(name, int(figures[0]), "rcv"), _total(name, int(figures[8]), "xmit"))
        for name, figures in columns.items()
    }


def _total(interface: str, by_ip: int, direction: str) -> int:
    """RDMA bypasses the interface's statistics. Its own are in units of four bytes."""
    devices = f"{NET}/{interface}/device/infiniband"
    paths = (
        f"{devices}/{name}/ports/1/counters/port_{direction}_data" for name in listing(devices)
    )
    by_rdma = sum(4 * (read_int(path) or 0) for path in paths)
    # An InfiniBand port's counters already hold the IP traffic that runs over it.
    is_infiniband = by_rdma and read_int(f"{NET}/{interface}/type") == ARPHRD_INFINIBAND
    return by_rdma if is_infiniband else by_ip + by_rdma


def faults(interface: str) -> dict[str, int]:
    """The counters that stand still on a healthy link."""
    generic = {path.rpartition("/")[2]: read_int(f"{NET}/{interface}/{path}") for path in GENERIC}
    drivers = ethtool.statistics(interface)
    found = {**generic, **{name: drivers.get(name) for name in MLX5}}
    return {name: count for name, count in found.items() if count is not None}
