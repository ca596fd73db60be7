"""The rules that `doctor` runs. They are declared in `checks`, since logs can show them too."""

from ...checks.findings import (
    addressing,
    container_images,
    containers,
    host_limits,
    job_cabling,
    job_limits,
    jobs,
    libraries,
    names,
    rate_limits,
    shells,
    ssh_limits,
    variables,
)
from ...checks.findings.common import COMMON_RULES
from ...checks.findings.locations import LOCATION_RULES

# Other commands report these only if they affected a measurement.
_PREFLIGHT = (
    addressing.duplicate_address,
    *containers.NEEDS,
    host_limits.memlock_low,
    host_limits.memory_unpinnable,
    libraries.mpi_mismatch,
    libraries.mpi_not_cuda_aware,
    libraries.nccl_on_sockets,
    rate_limits.rate_limited,
)
RULES = (
    *(entry.as_preflight() if entry in _PREFLIGHT else entry for entry in COMMON_RULES),
    *LOCATION_RULES,
    container_images.image_mismatch,
    host_limits.shm_small,
    job_cabling.crossed_cables,
    job_cabling.uncabled_pairs,
    job_limits.clock_skew,
    job_limits.cpu_pinned,
    job_limits.idle_timeout,
    job_limits.nofile_low,
    job_limits.port_range_small,
    job_limits.self_unreachable,
    jobs.job_fails,
    jobs.job_on_slower_link,
    jobs.nccl_on_ring,
    jobs.settings_conflict,
    jobs.wrong_interface,
    libraries.preload_set,
    names.duplicate_hostname,
    names.name_is_ipv6,
    names.name_is_loopback,
    names.name_on_slower_link,
    names.name_unreachable,
    names.name_unresolved,
    names.name_wrong_address,
    shells.mlx_needs_bash,
    shells.mpirun_needs_sh,
    shells.not_on_path,
    ssh_limits.ssh_rate_limited,
    variables.no_such_interface,
    variables.proxy_set,
)
