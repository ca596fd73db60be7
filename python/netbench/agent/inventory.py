"""Collects a host's inventory. `model.inventory.Host` describes the fields."""

import os
import platform
import sys
from typing import Any

from . import network, unread
from .linux import container, machine, read_int, read_table
from .system import interfaces, resources

# The only variables that are recorded. They are listed in full, since others could hold secrets.
VARIABLES = """
    CONDA_DEFAULT_ENV CUDA_VISIBLE_DEVICES GLOO_SOCKET_IFNAME LD_LIBRARY_PATH LD_PRELOAD NCCL_ALGO
    NCCL_BUFFSIZE NCCL_CROSS_NIC NCCL_DEBUG NCCL_IB_DISABLE NCCL_IB_GID_INDEX NCCL_IB_HCA
    NCCL_IB_MERGE_NICS NCCL_IB_QPS_PER_CONNECTION NCCL_IB_TC NCCL_IB_TIMEOUT NCCL_MAX_NCHANNELS
    NCCL_MIN_NCHANNELS NCCL_NET NCCL_NET_GDR_LEVEL NCCL_NET_PLUGIN NCCL_NSOCKS_PERTHREAD
    NCCL_P2P_DISABLE NCCL_P2P_LEVEL NCCL_PROTO NCCL_SHM_DISABLE NCCL_SOCKET_FAMILY
    NCCL_SOCKET_IFNAME NCCL_SOCKET_NTHREADS OMPI_MCA_btl OMPI_MCA_btl_tcp_if_exclude
    OMPI_MCA_btl_tcp_if_include OMPI_MCA_btl_vader_single_copy_mechanism OMPI_MCA_pml
    OMPI_MCA_smsc OMP_NUM_THREADS UCX_NET_DEVICES UCX_TLS
    NCCL_IB_SL NETBENCH_IB_SL NETBENCH_IB_TC NCCL_COMM_ID NCCL_IB_SUBNET_AWARE_ROUTING
    NCCL_IB_ADDR_RANGE NCCL_DMABUF_ENABLE OMPI_MCA_oob_tcp_if_exclude OMPI_MCA_oob_tcp_if_include
    PRTE_MCA_prte_if_exclude PRTE_MCA_prte_if_include FI_PROVIDER FI_TCP_IFACE
""".split()  # noqa: SIM905


def collect() -> dict[str, Any]:
    system = os.uname()
    return {
        "hostname": system.nodename,
        "identity": resources.identity() or system.nodename,
        "inside": container.engine(),
        "container_view": container.describe(),
        "system": system.sysname,
        "kernel": system.release,
        "architecture": system.machine,
        "processor": resources.processor_name(),
        **machine.describe(),
        "virtual": resources.is_virtual(),
        "cores": resources.cores(),
        "cpu_quota": resources.cpu_quota(),
        "memory_available": resources.memory_available(),
        "shm_available": resources.shm_available(),
        "memlock": resources.memlock(),
        "interfaces": interfaces.collect(),
        "network": network.collect(),
        "firewall_tools": network.firewall_tools(),
        "shell": os.environ.get("SHELL", ""),
        "python": sys.executable,
        "libraries": {"python": platform.python_version()},
        "variables": _variables(),
        "sysctls": resources.tcp_settings(),
        "ptrace_scope": read_int("/proc/sys/kernel/yama/ptrace_scope"),
        "seccomp": read_table("/proc/self/status", ":").get("Seccomp", "0") != "0",
        "user_namespace": resources.in_user_namespace(),
        # Last, after every collector has run.
        "unread": unread.take(),
    }


def _variables() -> dict[str, str]:
    """Returns the recorded variables, from the environment or else from NCCL's config files."""
    user_config = os.environ.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf")
    files = ("/etc/nccl.conf", user_config)
    values = {name: value for path in files for name, value in read_table(path, "=").items()}
    # Only NCCL reads these files, so other libraries' variables in them have no effect.
    values = {
        name: value for name, value in values.items() if name.startswith(("NCCL", "NETBENCH"))
    }
    values.update(os.environ)
    return {name: values[name] for name in VARIABLES if name in values}
