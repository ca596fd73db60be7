"""Tests the files in deploy/nightly, on the metrics that netbench writes for staged nights."""

import json
import os
import re
import shlex
import time
from pathlib import Path

import pytest

from netbench import store
from support import cli, metrics, needs, recorded_nights
from support.metrics import SHIPPED
from support.nights import Nights, night, published

pytestmark = pytest.mark.parallel

PATH = f"{Path(cli.NETBENCH).parent}:{os.environ['PATH']}"
#: The labels that an alert is checked by.
ALERTS = 'count by (alertname, code, host, interface) (ALERTS{alertstate="firing"})'
STALE, NOT_OK = 'alertname="NetbenchStale"', 'alertname="NetbenchNotOk"'
# netbench, except that `verify` only exits as it did on the night that is already stored.
STUB = """
netbench() {
    [ "$1" = verify ] || { command netbench "$@"; return; }
    return "$STATUS"
}
"""


def fault(code, host, interface=""):
    return f'alertname="NetbenchFault",code="{code}",host="{host}",interface="{interface}"'


def staged(folder, hosts, name):
    """Returns the two files of metrics for a recorded night that follows a healthy one."""
    runs = (recorded_nights.load(hosts, each) for each in ("healthy", name))
    return published(folder / f"{hosts}-{name}", *runs)


def series(text, values="{}+0x360", instance="x"):
    """Returns the metrics as promtool's input. Its clock starts at 0, when the run did."""
    return [
        {
            "series": key.replace("{", f'{{instance="{instance}",', 1),
            "values": values.format(0 if "timestamp" in key else value),
        }
        for key, value in metrics.samples(text).items()
        # Only these reach the rules, and the rest would make promtool slow.
        if re.match("netbench_(run_|cause|compare_timestamp)", key)
    ]


def case(inputs, hours, *firing):
    """Returns a promtool test that exactly these alerts fire, once each, after so many hours."""
    expected = [
        {"labels": f"{{{labels}}}".replace(',interface=""', ""), "value": 1} for labels in firing
    ]
    test = {"expr": ALERTS, "eval_time": f"{hours}h", "exp_samples": expected}
    return {"interval": "5m", "input_series": inputs, "promql_expr_test": [test]}


def check_rules(folder, cases):
    rules = str(SHIPPED / "netbench-alerts.yml")
    suite = {"rule_files": [rules], "evaluation_interval": "5m", "tests": cases}
    (folder / "tests.yml").write_text(json.dumps(suite, ensure_ascii=False))
    metrics.promtool("check", "rules", rules)
    metrics.promtool("test", "rules", "tests.yml", folder=folder)


def test_one_cause_raises_one_alert(tmp_path):
    nights = [
        (6, "healthy_again"),
        (2, "healthy_again"),
        (6, "slower", fault("slower", "b", "qsfp0")),
        (2, "slower", fault("slower", "a,b", "qsfp0")),
        (6, "lower_mtu", fault("mtu-mismatch", "b", "qsfp0")),
        (2, "lower_mtu", fault("mtu-mismatch", "b", "qsfp0")),
        (6, "dead_host", fault("ssh-failed", "b")),
        (2, "dead_host", fault("ssh-failed", "b")),
        (6, "slow_switch_port", fault("slow-host", "b", "qsfp0")),
        (6, "dead_host_and_slower", fault("ssh-failed", "b"), fault("slower", "e", "qsfp0")),
    ]
    cases = [
        case(series("".join(staged(tmp_path, hosts, name))), 1, *firing)
        for hosts, name, *firing in nights
    ]
    check_rules(tmp_path, cases)


def test_missing_metrics_raise_one_alert(tmp_path):
    run, comparison = staged(tmp_path, 2, "healthy_again")
    failed_run, _ = staged(tmp_path, 2, "dead_host")
    both, for_an_hour = run + comparison, "{}+0x12 stale"
    cases = [
        case([], 1, STALE),
        case(series(both), 25),
        case(series(both), 27, STALE),
        case(series(run), 1, STALE),
        case(series(comparison), 1, STALE),
        case(series(failed_run), 1, NOT_OK),
        case(series(both, for_an_hour), 2, STALE),
        case(series(both, for_an_hour) + series(both, instance="y"), 2, STALE),
    ]
    check_rules(tmp_path, cases)


def test_an_alert_says_what_is_wrong_and_lasts_when_its_figures_change(tmp_path):
    first, second = (
        published(tmp_path / str(share), night(names="abc"), night(share, "abc"))[1]
        for share in (0.93, 0.92)
    )
    inputs = series(first, "{}+0x11") + [
        each for each in series(second, "_x12 {}+0x12") if "netbench_cause" in each["series"]
    ]
    labels = {"instance": "x", "kind": "verify", "cluster": "a,b,c", "interface": "qsfp0"}
    alert = {
        "exp_labels": labels | {"code": "slower", "severity": "warning"},
        "exp_annotations": {
            "summary": "slower on a,b,c qsfp0",
            "description": re.search(r'summary="(.*8\.0% slower.*)"', second)[1],
        },
    }
    test = case(inputs, 1) | {
        "alert_rule_test": [
            {"eval_time": "65m", "alertname": "NetbenchFault", "exp_alerts": [alert]}
        ],
        "promql_expr_test": [
            {
                "expr": 'count_over_time(ALERTS{alertstate="pending",code="slower"}[1h])',
                "eval_time": "70m",
                "exp_samples": [],
            }
        ],
    }
    check_rules(tmp_path, [test])


def test_every_query_of_the_dashboard_returns_data_from_prometheus(tmp_path):
    served = tmp_path / "served"
    for number, text in enumerate(staged(tmp_path, 6, "slower")):
        store.replace(served / f"{number}.prom", text.encode(), 0o644)
    served.chmod(0o755)
    dashboard = json.loads((SHIPPED / "netbench-dashboard.json").read_text())
    variable = dashboard["templating"]["list"][-1]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    with (
        metrics.node_exporter(served) as exporter,
        metrics.prometheus(tmp_path, exporter.address) as query,
    ):
        # Prometheus takes five seconds to start scraping.
        while not (alerts := query('ALERTS{alertname="NetbenchFault"}')):
            time.sleep(0.2)
        cluster = query(metric)[0]["metric"][label]
        for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
            found = query(target["expr"].replace(f"${variable['name']}", cluster))
            assert found, target["expr"]
            legend = re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))
            assert all(each["metric"].keys() >= set(legend) for each in found), target
    assert [(each["metric"]["host"], each["metric"]["interface"]) for each in alerts] == [
        ("b", "qsfp0")
    ]


def test_the_systemd_units_are_valid():
    command = [needs.program("systemd-analyze"), "verify", "./netbench.service", "./netbench.timer"]
    outcome = cli.finish(cli.start(command, SHIPPED))
    assert (outcome.status, "netbench" in outcome.text) == (0, False), outcome.text


@pytest.mark.parametrize(
    ("names", "verified", "status", "last_line"),
    [
        (["healthy"], 0, 0, "the links pass, and were not compared"),
        (["healthy", "healthy_again"], 0, 0, "the links pass, and show no regression"),
        (["healthy", "slower"], 0, 1, "REGRESSION"),
        (["healthy", "lower_mtu"], 0, 1, "REGRESSION"),
        (["healthy", "unplugged"], 1, 1, "FAIL"),
    ],
)
def test_the_script_ends_with_the_nights_verdict(tmp_path, names, verified, status, last_line):
    Nights(tmp_path / "results").add(*(recorded_nights.load(2, name) for name in names))
    variables = {"PATH": PATH, "HOSTS": "a,b", "METRICS": "metrics", "STATUS": str(verified)}
    variables["KEEP"] = "1"
    command = ["sh", "-c", STUB + (SHIPPED / "nightly.sh").read_text()]
    outcome = cli.finish(cli.start(command, tmp_path, env=os.environ | variables))
    assert outcome.status == status, outcome.text
    assert outcome.stdout.splitlines()[-1].startswith(f"Nightly check: {last_line}")
    assert ("Causes" in outcome.text) == bool(status)
    # Removing old runs must not take the baseline from the comparison that is printed.
    assert ("NOT COMPARED" in outcome.text) == (len(names) == 1)


def test_the_script_on_a_night_that_runs_and_one_that_cannot(make_lab, tmp_path):
    lab, served = make_lab(), tmp_path / "served"
    served.mkdir()
    served.chmod(0o755)
    settings = dict(re.findall(r"(?m)^(\w+)=(.*)", (SHIPPED / "nightly.conf").read_text()))
    settings |= {"METRICS": served, "PATH": PATH}
    start = re.search("ExecStart=(.*)", (SHIPPED / "netbench.service").read_text())[1]
    command = ["env", *(f"{key}={value}" for key, value in settings.items())]
    command += ["sh", "-c", 'umask 077; exec "$@"', "-"]
    command += shlex.split(start.replace("/etc/netbench", str(SHIPPED)))

    def run_and_scrape():
        outcome = cli.finish(cli.start(lab.command(command, folder=tmp_path)))
        print(outcome.stdout, outcome.stderr)
        assert outcome.stderr.count("Error") == (outcome.status == 2)
        for name in ("netbench.prom", "netbench-compare.prom"):
            metrics.promtool("check", "metrics", stdin=(served / name).read_text())
        return outcome.status, exporter.scrape()

    with metrics.node_exporter(served) as exporter:
        began = int(time.time())
        status, first = run_and_scrape()
        lab["b"].sh("nft 'table inet t { chain c { type filter hook input priority 0; "
                    "tcp dport 22 reject with tcp reset; }; }'")  # fmt: skip
        second_status, second = run_and_scrape()
        lab["a"].sh("sed '/ b$/d' /etc/hosts > hosts; cat hosts > /etc/hosts")
        third_status, third = run_and_scrape()
    assert metrics.values(first, "run_ok") == [status == 0]
    for name in ("link_bytes_per_second", "link_round_trip_seconds", "interface_mtu_bytes"):
        assert [value > 0 for value in metrics.values(first, name)] == [True] * 2
    assert metrics.values(first, "compare_baseline_runs") == [0]
    assert (second_status, third_status) == (3, 2)
    for text in (second, third):
        assert metrics.values(text, "run_outcome", '"incomplete"') == [1]
        assert metrics.values(text, "link_verdict") == []
        assert metrics.values(text, "cause") == metrics.values(text, "cause", 'host="b"') == [1]
    stamps = [metrics.values(text, "run_timestamp_seconds")[0] for text in (first, second)]
    assert began <= stamps[0] < stamps[1]
    assert [path.suffix for path in (tmp_path / "results").iterdir()] == [".json"] * 3
