"""`watch` reads the GPUs' clocks from a stand-in for NVML, beside a live job in the lab."""

import pytest

from support import nccl_double
from support.findings import assert_only
from support.running_jobs import LINK, pretend_nccl, watch


@pytest.mark.parallel
@pytest.mark.slow
def test_the_clocks_are_recorded_and_a_hung_nvml_spoils_nothing(make_lab, tmp_path_factory):
    lab = make_lab(LINK)
    pretend_nccl(lab)
    # 0x48 is a hardware slowdown because of heat.
    settings = (
        "DOUBLE_GPUS=2 DOUBLE_PROCESSES=0,1 DOUBLE_MHZ=1980,600 DOUBLE_CLOCK_REASONS=0,0x48 "
        "DOUBLE_CLOCK_HANGS=$(hostname | grep -c ^a)"
    )
    outcome = watch(lab, *nccl_double.flags(tmp_path_factory, settings))
    assert_only(outcome, "rank-divergence", "b", 1)
    hung, hot = outcome.run["watch"]["gpus"]
    assert (hung["host"], hung["samples"]) == ("a", [])
    assert (hot["host"], hot["index"], hot["power_limit_watts"]) == ("b", 1, 700)
    assert set(map(tuple, hot["samples"])) == {(600, "thermal")}
