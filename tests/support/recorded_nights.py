"""Runs of the nightly `verify`, recorded in the lab with two hosts and with six.

Each night has the faults of `FAULTS` on host b, and for two faults also on e.
"""

import gzip
import json
import re
import time
from pathlib import Path

import msgspec

from netbench import store
from netbench.checks.findings.launch import START_CODES
from netbench.checks.link_verdicts import judge
from netbench.features.registry import diagnose
from netbench.model.run import Run

from . import cli, recorded
from .lab import Link

FOLDER = Path(__file__).parents[1] / "recorded/nights"
# The links are slow, so that a busy machine can fill them.
QSFP, MGMT = Link("qsfp0", speed=100, mtu=9000), Link("mgmt0", speed=50)
LOWER_MTU = f"ip link set qsfp0 mtu 1500; {Link('qsfp0').shaper('qsfp0', 100)}"
FIREWALL = "nft 'table inet t {{ chain c {{ type filter hook {} priority 0; {}; }}; }}'"
REJECT_SYN = "tcp dport != 22 tcp flags & (syn|ack) == syn reject with tcp reset"
#: The commands that stage each night, by the node that they run on.
FAULTS = {
    "healthy": {},
    "healthy_again": {},
    "slower": {"b": QSFP.shaper("qsfp0", 93)},
    "lower_mtu": {"b": LOWER_MTU},
    "dead_host": {"switch": "ip link set l0h2 nomaster; ip link set l1h2 nomaster"},
    "unplugged": {"switch": "ip link set l1h2 down"},
    "slow_switch_port": {"switch": QSFP.shaper("l1h2", 40)},
    "small_switch_mtu": {"switch": "ip link set l1h2 mtu 1500"},
    "no_address": {"b": "ip -4 addr flush dev qsfp0"},
    "lower_speed": {"b": f"echo 50 > /sys/class/net/qsfp0/speed; {QSFP.shaper('qsfp0', 50)}"},
    "cannot_connect_out": {"b": FIREWALL.format("output", f"oifname qsfp0 {REJECT_SYN}")},
    "firewall_on_all": {"b": FIREWALL.format("input", f"iifname != lo {REJECT_SYN}")},
    "dead_host_and_slower": {
        "switch": "ip link set l0h2 nomaster; ip link set l1h2 nomaster",
        "e": QSFP.shaper("qsfp0", 93),
    },
    "small_switch_mtu_and_lower_mtu": {"switch": "ip link set l1h2 mtu 1500", "e": LOWER_MTU},
}


def load(hosts, name):
    """Returns a night's run, with its verdicts and findings computed by the current rules."""
    run = msgspec.json.decode(gzip.decompress(_path(hosts, name).read_bytes()), type=Run)
    for link in run.links:
        judge(link, run.pass_mark)
    run.findings = diagnose(run, run.findings)
    return run


def record(make_lab, hosts, name, folder):
    lab = make_lab(f"qsfp0,speed={QSFP.speed},mtu={QSFP.mtu}", hosts=hosts)
    for host in lab.hosts:
        host.sh(
            f"{MGMT.shaper('mgmt0', MGMT.speed)}; echo {MGMT.speed} > /sys/class/net/mgmt0/speed"
        )
    for node, script in FAULTS[name].items():
        lab[node].sh(script)
    # The kernel reports a lost carrier within a second.
    time.sleep(1.5)
    names, out = ",".join(host.name for host in lab.hosts), folder / "run.json"
    command = [cli.NETBENCH, "verify", "--hosts", names, "--no-report", "--out", out]
    cli.start(lab.command(command, folder=folder)).communicate(timeout=600)
    run = json.loads(out.read_text())
    run["findings"] = [finding for finding in run["findings"] if finding["code"] in START_CODES]
    run["links"] = [recorded.without(link, recorded.JUDGED) for link in run["links"]]
    run["hosts"] = [recorded.without(host, recorded.PRIVATE) for host in run["hosts"]]
    # The hosts' sysctls are large, and only add leads to a finding's text.
    text = json.dumps(recorded.compact(recorded.without(run, ["compared"])), separators=(",", ":"))
    assert not re.findall(r'[" =]/(?!bin/)\w[^" ]*', text), "it holds paths of this machine"
    _path(hosts, name).write_bytes(gzip.compress(text.encode(), mtime=0))
    live, replayed = (
        [(finding.code, finding.host) for finding in each.findings if finding.severity != "note"]
        for each in (store.load(out), load(hosts, name))
    )
    assert replayed == live, "it lacks evidence that the rules need"


def _path(hosts, name):
    return FOLDER / f"{hosts}_hosts_{name}.json.gz"
