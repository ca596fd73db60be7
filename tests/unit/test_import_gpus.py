"""nvbandwidth and p2pBandwidthLatencyTest. The texts are model-written, in the tools' formats."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netbench.errors import UsageError
from netbench.features.compare.comparison import compare
from netbench.features.importers.measurements import Omission
from netbench.features.importers.source import CutOffError
from netbench.model.run import Series
from support import cli
from support.imports import CLIENT, DIRECTORY, as_run, prefixed, read, without

TEXT, JSON, P2P = (
    (DIRECTORY / name).read_text()
    for name in ("nvbandwidth.txt", "nvbandwidth.json", "p2p_bandwidth_latency.txt")
)
HOST, MIB = None, 1 << 20
BIDIR = "device_to_device_bidirectional_memcpy"


def only(kind, results):
    return [result for result in results if isinstance(result, kind)]


def cells(text, pattern="stream", method="", peer_access=True):
    """Returns GB/s, or microseconds for a latency, by source and destination."""
    values = {}
    for series in only(Series, read(text)):
        copy, (point,) = series.copy, series.points
        if (series.pattern, copy.method, copy.peer_access) == (pattern, method, peer_access):
            assert (copy.source, copy.destination) not in values
            value = point.seconds.mean * 1e6 if point.seconds.mean else point.bits_per_s / 8e9
            values[copy.source, copy.destination] = round(value, 3)
    return values


def omitted(text):
    return "\n".join(omission.what for omission in only(Omission, read(text)))


def errors(text):
    return only(UsageError, read(text))


def between(text, start, end):
    return text[text.index(start) : text.index(end)]


def old_test(name, title, forward, back):
    """Returns a test of two GPUs as releases before 0.5 print it."""
    return (
        f"Running {name}.\nmemcpy {title} bandwidth (GB/s)\n          0         1\n"
        f"0      0.00{forward:10.2f}\n1{back:10.2f}      0.00\n\nSUM {name} {forward + back:.2f}\n"
    )


@pytest.mark.parametrize("text", [TEXT, JSON], ids=["text", "json"])
def test_nvbandwidths_directions_follow_its_source_and_not_its_arrows(text):
    assert cells(text) == {(0, 1): 24, (1, 0): 23}
    assert cells(text, method="read") == {(1, 0): 21, (0, 1): 22}
    assert cells(text, peer_access=None) == {
        (HOST, 0): 25.1,
        (HOST, 1): 25.2,
        (HOST, 2): 12.3,
        (0, HOST): 26.1,
        (1, HOST): 26.2,
        (2, HOST): 13.1,
    }
    assert cells(text, "bidir") == {(0, 1): 19, (1, 0): 18.1}
    assert cells(text, "bidir", peer_access=None)[2, HOST] == 10.3
    assert cells(text, "pingpong", "by pointer chase") == {(1, 0): 1.1, (0, 1): 1.2}
    assert cells(text, "pingpong", "by pointer chase", None)[HOST, 2] == 0.64
    reverse = [series.points[0].reverse_bits_per_s for series in only(Series, read(text))]
    assert list(filter(None, reverse)) == pytest.approx([18 * 8e9, 19.1 * 8e9])


def test_nvbandwidths_text_and_json_agree():
    assert read(TEXT) == read(JSON)
    assert not errors(TEXT)
    assert "host_to_all_memcpy_ce" in omitted(TEXT)
    assert "cannot access each other" in omitted(TEXT)
    assert "intact" not in omitted(TEXT)


@pytest.mark.parametrize(
    ("name", "title", "method", "expected"),
    [
        ("write_ce", "CE GPU(row) <-> GPU(column)", "", {(0, 1): 40, (1, 0): 30}),
        ("read_ce", "CE GPU(row) <-> GPU(column)", "read", {(1, 0): 40, (0, 1): 30}),
        ("write_sm", "SM GPU(row) <- GPU(column)", "by kernel", {(0, 1): 40, (1, 0): 30}),
        ("write_sm", "SM GPU(row) <-> GPU(column)", "by kernel", {(0, 1): 20, (1, 0): 15}),
        ("write_ce", "CE GPU(row) <-> GPU(column) Total", "", {(0, 1): 20, (1, 0): 15}),
        ("write_tma", "TMA GPU(row) <-> GPU(column) Write1", "by TMA", {(1, 0): 40, (0, 1): 30}),
    ],
)
def test_only_a_sum_of_both_directions_is_halved(name, title, method, expected):
    assert cells(old_test(f"{BIDIR}_{name}", title, 40, 30), "bidir", method) == expected


@pytest.mark.parametrize("text", [TEXT, JSON], ids=["text", "json"])
@pytest.mark.parametrize(
    ("version", "command", "size", "is_checked"),
    [
        ("v0.10.0", "", 512, True),
        ("v0.6", "", 64, True),
        ("v0.2", "", 64, False),
        ("v0.8", "$ ./nvbandwidth -b 1024 -s\n", 1024, False),
        ("v0.8", "$ ./nvbandwidth --bufferSize=4\n", 4, True),
    ],
)
def test_the_size_and_the_data_check_follow_the_version_and_command(
    text, version, command, size, is_checked
):
    text = command + text.replace("v0.8", version)
    first = only(Series, read(text))[0]
    assert first.points[0].bytes == size * MIB
    assert ("size" in first.details) == (not command)
    assert ("intact" not in omitted(text)) == is_checked


def test_a_command_applies_only_to_the_run_below_it():
    sizes = [series.points[0].bytes for series in as_run(f"nvbandwidth -b 4\n{TEXT}{TEXT}").series]
    assert (sizes[0], sizes[len(sizes) // 2]) == (4 * MIB, 512 * MIB)


def test_a_size_that_is_known_not_to_be_the_default_is_asked_for():
    warning = "NOTE: You have chosen a buffer size that is smaller than the default buffer size."
    text = TEXT.replace("CUDA Runtime", f"{warning}\nCUDA Runtime")
    with pytest.raises(UsageError, match="nvbandwidth -b 64"):
        read(text)
    assert cells(f"./nvbandwidth -b 8\n{text}")


def test_the_latency_between_gpus_is_left_out_before_it_was_corrected():
    text = TEXT.replace("v0.8", "v0.7")
    assert not cells(text, "pingpong", "by pointer chase")
    assert "device_to_device_latency_sm" in omitted(text)


@pytest.mark.parametrize(
    "line",
    ["Waiving device_local_copy.", "Waived: ", "Waived device_to_device_memcpy_read_sm: no peers"],
)
def test_waived_tests_are_counted(line):
    text = TEXT.replace("NOTE: The", f"{line}\nNOTE: The")
    assert "1 test that nvbandwidth waived" in omitted(text)
    assert not errors(text)
    with pytest.raises(UsageError, match=r"no result that can be imported.*waived"):
        read(f"nvbandwidth Version: v0.8\n{line}\n")


def test_corrupted_data_is_reported_with_its_test():
    name, check = "device_to_device_memcpy_read_ce", "ASSERT in expression h_errorFlag == 0 in f()"
    text = TEXT[: TEXT.index("memcpy CE GPU(row) ->")] + check
    content = json.loads(JSON)
    content["nvbandwidth"]["testcases"][3:] = [{"name": name, "status": "Running"}]
    content["nvbandwidth"]["error"] = check
    for failed in (text, json.dumps(content)):
        (error,) = errors(failed)
        assert f"data was corrupted in {name}" in str(error)
        assert cells(failed, peer_access=None)


def test_an_excerpt_needs_the_name_above_or_below_its_matrix():
    excerpt = between(TEXT, "Running host_to_device_m", "Running host_device_l")
    assert read(without(excerpt, "Running")) == read(without(excerpt, "SUM")) == read(excerpt)
    with pytest.raises(UsageError, match="several tests have this title"):
        read(without(excerpt, "Running", "SUM"))


def test_a_matrix_that_contradicts_its_sum_is_refused():
    text = TEXT.replace("24.00", "42.00")
    assert not cells(text)
    assert "its SUM is 47.00" in str(errors(text)[0])


def test_each_hosts_lines_are_read_apart():
    of_hosts = (prefixed(TEXT, f"{host}: ").splitlines(True) for host in ("gpu1", "gpu2"))
    run = as_run("".join(line for lines in zip(*of_hosts, strict=True) for line in lines))
    count = len(as_run(TEXT).series)
    assert [series.hosts for series in run.series] == [["gpu1"]] * count + [["gpu2"]] * count
    assert as_run(TEXT).series[0].hosts == ["heron"]
    assert as_run(TEXT, hosts=("mine",)).series[0].gpus == {"mine": [0]}


def test_the_samples_rows_send_and_its_sums_are_halved():
    assert cells(P2P) == {(0, 1): 24, (1, 0): 23}
    assert cells(P2P, "bidir") == {(0, 1): 23, (1, 0): 22.5}
    assert cells(P2P, "pingpong") == {(0, 1): 1.4, (1, 0): 1.5}
    assert cells(P2P.replace("Writes", "Reads"), method="read") == {(1, 0): 24, (0, 1): 23}
    assert not errors(P2P)


def test_the_old_samples_columns_send():
    old = P2P.replace(" (P2P Writes)", "")
    assert cells(old, method="read") == {(1, 0): 24, (0, 1): 23}
    assert cells(old, peer_access=False)[1, 0] == 17


@pytest.mark.parametrize("dropped", ["Access Peer", "Connectivity"])
def test_gpus_that_cannot_access_each_other_have_no_direct_copy(dropped):
    text = without(P2P, dropped)
    staged = {(0, 1): 17, (1, 0): 16, (0, 2): 9.1, (1, 2): 9.2, (2, 0): 9.3, (2, 1): 9.4}
    assert cells(text, peer_access=False) == staged
    assert set(cells(text)) == {(0, 1), (1, 0)}
    assert "they went through the host" in omitted(text)


def test_an_excerpt_does_not_show_that_copies_were_direct():
    excerpt = between(P2P, "Unidirectional P2P=D", "Bidirectional P2P=D")
    assert not cells(excerpt)
    assert cells(excerpt, peer_access=None)[0, 2] == 9.15
    assert "P2P Connectivity Matrix" in omitted(excerpt)
    assert not errors(excerpt)


def test_the_samples_command_gives_the_size_and_the_engine():
    text = f"./p2pBandwidthLatencyTest --sm_copy --numElems=1024\n{P2P}"
    assert cells(text, method="by kernel") == {(0, 1): 24, (1, 0): 23}
    assert cells(text, peer_access=False)[0, 1] == 17
    assert as_run(text).series[0].points[0].bytes == 4096


def test_a_rate_of_zero_and_a_cuda_failure_are_errors():
    stalled = P2P.replace("24.00", " 0.00")
    assert cells(stalled) == {(1, 0): 23}
    assert "GPU 0 → GPU 1" in str(errors(stalled)[0])
    start = P2P[: P2P.index("   D\\D", P2P.index("P2P Writes"))]
    (error,) = errors(f"{start}Cuda failure p2p.cu:189: 'mapping of buffer object failed'")
    assert "mapping of buffer object failed" in str(error)


@pytest.mark.parametrize(
    ("text", "last"), [(TEXT, "NOTE: The rep"), (P2P, "15.80")], ids=["nvbandwidth", "sample"]
)
def test_output_that_is_cut_anywhere_says_so_and_changes_no_value(text, last):
    def values(results):
        # Until the second matrix of a bidirectional test is there, the first stands in for it.
        return {
            (series.pattern, *ends, rate)
            for series in only(Series, results)
            for point in series.points
            for ends, rate in (
                ((series.copy.source, series.copy.destination), point.bits_per_s),
                ((series.copy.destination, series.copy.source), point.reverse_bits_per_s),
            )
            if rate
        }

    whole = values(read(text))
    for end in range(
        text.index("Running" if text is TEXT else "Unidir") + 300, text.index(last), 3
    ):
        results = read(text[:end])
        assert values(results) <= whole, end
        assert only(UsageError, results), end
    assert only(CutOffError, read(text[: text.index(last)]))


def test_other_tools_in_the_file_and_prefixes_change_nothing():
    texts = TEXT, JSON, P2P
    alone = [series for text in texts for series in as_run(text).series]
    assert as_run(prefixed("\n".join([*texts, CLIENT]), "> ")).series == alone


def test_copies_are_compared_but_not_judged_as_links():
    for text in (TEXT, P2P):
        run = as_run(text, 10e9)
        assert not run.links
        assert run.problems
        comparison = compare([run], [as_run(text)], 0.05)
        assert {change.change for change in comparison.changes} == {0}
        assert (comparison.only_old, comparison.only_new) == ([], [])


def test_the_report_says_that_the_sample_never_checks_the_data(tmp_path):
    result = cli.here(tmp_path, "import", DIRECTORY / "p2p_bandwidth_latency.txt")
    assert result.status == 0
    assert "p2pBandwidthLatencyTest never checks" in " ".join(result.stdout.split())


def test_the_report_shows_each_run_and_size_apart(tmp_path):
    excerpt = between(TEXT, "Running device_to_device_memcpy_w", "Running device_to_device_bi")
    faster = excerpt.replace("24.00", "34.00").replace("47.00", "57.00")
    result = cli.here(
        tmp_path, "import", "-", stdin=f"{excerpt}{faster}nvbandwidth -b 4\n{excerpt}"
    )
    assert [result.stdout.count(word) for word in ("24.0", "34.0", "at 4 MiB")] == [2, 1, 1]


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(
    st.sampled_from([TEXT, JSON, P2P]),
    st.floats(0, 1),
    st.integers(0, 90),
    st.text('09.-e ,/"{}[]:\nx', max_size=4),
)
def test_a_damaged_file_never_crashes(text, fraction, length, inserted):
    position = int(fraction * len(text))
    try:
        run = as_run(text[:position] + inserted + text[position + length :])
    except UsageError:
        return
    assert all(0 < series.points[0].bits_per_s < float("inf") for series in run.series)
