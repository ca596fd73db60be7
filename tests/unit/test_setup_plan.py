"""The cabling and the plan of `netbench setup`, from made-up surveys."""

import ipaddress
import itertools
import random

import msgspec
import pytest

from netbench.agent.setup import config_files as foreign_files
from netbench.agent.setup import macos
from netbench.command_options import parse_options
from netbench.errors import NetbenchError, UsageError
from netbench.features.setup import cabling, config_files, mtu, plan, steps, survey
from netbench.features.setup.state import HostRoute, HostState, InterfaceState
from netbench.model.inventory import Rdma
from support.builders import host, nic


class Site:
    """Hosts with a management network, to which a test adds cables."""

    def __init__(self, names="ab", **host_fields):
        self.hosts = {name: host(name, hostname=name, **host_fields) for name in names}
        self.states = {name: HostState(interfaces={}, ssh_interface="mgmt0") for name in names}
        self.edges = set()
        for number, name in enumerate(names, 11):
            self.add(name, "mgmt0", f"198.18.0.{number}/24", gigabits=1)

    def add(self, name, interface, *addresses, gigabits=100, nic_fields=None, **state):
        mac = f"02:{name}:{interface}"
        described = nic(interface, *addresses, gigabits=gigabits, mac=mac, **nic_fields or {})
        self.hosts[name].interfaces.append(described)
        self.states[name].interfaces[interface] = InterfaceState(addresses=addresses, **state)

    def join(self, *ends):
        """Connects ends such as "a:p0", and adds the interfaces that do not exist yet."""
        ports = [tuple(end.split(":")) for end in ends]
        for name, interface in ports:
            if interface not in self.states[name].interfaces:
                self.add(name, interface)
        self.edges |= {
            pair for pair in itertools.permutations(ports, 2) if pair[0][0] != pair[1][0]
        }
        return self

    def ring(self):
        for near, far in itertools.pairwise([*self.hosts, "a"]):
            self.join(f"{near}:p0", f"{far}:p1")
        return self

    def unplug(self, end):
        """Takes the cable out, after which a daemon removes the interface's addresses."""
        port = name, interface = tuple(end.split(":"))
        self.edges = {edge for edge in self.edges if port not in edge}
        self.states[name].interfaces[interface] = InterfaceState(carrier=False)
        return self

    def survey(self):
        return survey.assemble(list(self.hosts.values()), self.states)

    def plan(self, **flags):
        options, found = parse_options(flags, "setup"), self.survey()
        return plan.make(found, cabling.recognise(found, self.edges, options.iface), {}, options)

    def apply(self, made):
        """Puts the plan into effect, as if its trials succeeded."""
        for change in made.changes:
            state, settings = self.states[change.nic.host.name], change.record.settings
            state.records[change.record.path] = msgspec.json.encode(change.record).decode()
            state.interfaces[change.nic.name] = InterfaceState(
                addresses=settings.addresses,
                mtu=settings.mtu,
                arp={"arp_ignore": 1, "arp_announce": 2} if settings.strict_arp else {},
            )
        return self


def addresses(made):
    return {":".join(each.nic.key): str(each.address) for each in made.assignments}


def remarks(made, severity):
    return {each.code: each.text for each in made.remarks if each.severity == severity}


def test_a_ring_of_four_needs_a_switch_and_one_of_three_does_not():
    three, four = Site("abc").ring().plan(), Site("abcd").ring().plan()
    assert (three.cabling.shape, four.cabling.shape) == ("ring", "ring")
    assert "uncabled-pairs" not in remarks(three, "warning")
    assert "between a and c, or between b and d" in remarks(four, "warning")["uncabled-pairs"]
    assert "needs a switch" in remarks(four, "warning")["uncabled-pairs"]


def test_a_full_mesh_has_a_subnet_for_each_cable():
    site = Site("abcd")
    for near, far in itertools.combinations("abcd", 2):
        site.join(f"{near}:to{far}", f"{far}:to{near}")
    made = site.plan()
    assert made.cabling.shape == "mesh"
    assert len({each.address.network for each in made.assignments}) == 6


def test_the_missing_cable_of_a_ring_is_a_warning_and_a_spare_port_is_not():
    site = Site("abc").join("a:p0", "b:p1").join("b:p0", "c:p1")
    site.add("a", "p1", carrier=False)
    site.add("c", "p0", carrier=False)
    site.add("b", "spare", carrier=False, gigabits=10)
    made = site.plan()
    assert "p1 on a and p0 on c" in remarks(made, "warning")["unplugged"]
    assert "spare on b" in remarks(made, "note")["unplugged"]


def test_cables_are_crossed_only_if_the_order_of_rdma_devices_or_equal_names_shows_it():
    def is_crossed(ends, **fields):
        site = Site()
        for end in itertools.chain(*ends):
            site.add(*end.split(":"), nic_fields=fields)
        for cable in ends:
            site.join(*cable)
        return "crossed-cables" in remarks(site.plan(), "warning")

    other_names = [("a:p0", "b:q1"), ("a:p1", "b:q0")]
    assert is_crossed([("a:p0", "b:p1"), ("a:p1", "b:p0")])
    assert is_crossed(other_names, rdma=Rdma(device="mlx5_0"))
    assert not is_crossed(other_names)
    assert not is_crossed([("a:p0", "b:p1")], rdma=Rdma(device="mlx5_0"))


def test_a_spare_nic_on_the_management_network_is_used_only_if_faster_or_named():
    def planned(gigabits, **flags):
        site = Site()
        for name in "ab":
            site.add(name, "p0", gigabits=gigabits)
        return list(addresses(site.join("a:p0", "b:p0", "a:mgmt0", "b:mgmt0").plan(**flags)))

    assert planned(1) == []
    assert planned(100) == planned(1, iface="p0") == ["a:p0", "b:p0"]


def test_the_nics_under_the_interface_of_ssh_are_protected():
    site = Site()
    for name in "ab":
        site.add(name, "vlan5", nic_fields={"kind": "vlan", "lower": ["p0"]})
        site.states[name].ssh_interface = "vlan5"
    assert not site.join("a:p0", "b:p0").plan().assignments


def test_a_host_joins_the_subnet_and_mtu_of_one_that_another_file_configures():
    site = Site()
    site.add("b", "p0", "10.0.0.11/24", mtu=4000, other_file="/etc/netplan/40-cx7.yaml")
    made = site.join("a:p0", "b:p0").plan()
    (change,) = made.changes
    assert (str(change.address), change.mtu.trial) == ("10.0.0.1/24", 4000)
    assert not made.is_blocked


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ({"other_file": "/etc/netplan/40-cx7.yaml"}, "/etc/netplan/40-cx7.yaml configures it"),
        ({"leased": ("10.0.0.2/24",)}, "DHCP"),
        ({"neighbours": {"10.0.0.77": "02:storage"}}, "it also serves 10.0.0.77"),
    ],
)
def test_an_interface_that_is_not_ours_is_never_changed(state, reason):
    site = Site()
    site.add("b", "p0", "10.0.0.2/24", **state)
    made = site.join("a:p0", "b:p0").plan(mtu=9000)
    assert reason in remarks(made, "error")["configured-elsewhere"]
    assert [change.nic.key for change in made.changes] == [("a", "p0")]


def test_twins_in_one_subnet_are_separated():
    site = Site()
    for number, (name, twin) in enumerate(itertools.product("ab", ("p0", "q0")), 1):
        site.add(name, twin, f"10.0.0.{number}/24", nic_fields={"port_id": "port0"})
    made = site.join("a:p0", "b:p0", "a:q0", "b:q0").plan()
    assert list(addresses(made).values()) == [
        *("10.0.0.1/24", "10.0.0.3/24"),
        *("192.168.100.11/24", "192.168.100.12/24"),
    ]
    assert made.changes[-1].record.settings.removed_addresses == ("10.0.0.4/24",)
    assert all(change.record.settings.strict_arp for change in made.changes)


def test_a_subnet_is_split_and_refused_if_it_is_too_small_or_in_use():
    site = Site("abc").ring()
    subnets = {str(each.address.network) for each in site.plan(subnet="10.1.0.0/24").assignments}
    assert subnets == {"10.1.0.0/26", "10.1.0.64/26", "10.1.0.128/26"}
    with pytest.raises(UsageError, match=r"too small for 3 subnets of 2 hosts\. It must be a /28"):
        site.plan(subnet="10.1.0.0/29")
    with pytest.raises(UsageError, match=r"overlaps 198\.18\.0\.0/24, which mgmt0 on a has"):
        site.plan(subnet="198.18.0.0/16")


def test_a_vpn_that_routes_every_private_subnet_needs_the_subnet_option():
    site = Site().join("a:p0", "b:p0")
    blocks = "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"
    site.states["b"].routes = [HostRoute(block, "tun0") for block in blocks]
    with pytest.raises(NetbenchError, match="--subnet"):
        site.plan()
    assert (
        "tun0 on b routes" in remarks(site.plan(subnet="10.77.0.0/24"), "warning")["subnet-routed"]
    )


def test_an_mtu_beyond_a_nics_limit_is_not_tried_and_cannot_be_asked_for():
    site = Site()
    site.add("b", "p0", max_mtu=4074)
    site.join("a:p0", "b:p0")
    assert {each.mtu.trial for each in site.plan().assignments} == {4074}
    assert (
        "p0 on b supports at most 4074" in remarks(site.plan(mtu=9000), "error")["mtu-unsupported"]
    )


def test_a_bridge_keeps_to_the_mtu_of_its_member_which_gets_no_address():
    site = Site()
    for name in "ab":
        site.add(name, "p0", nic_fields={"mtu": 1500}, member_of="br0")
        site.add(name, "br0", nic_fields={"kind": "bridge", "lower": ["p0"]})
    made = site.join("a:br0", "b:br0", "a:p0", "b:p0").plan()
    assert [(each.nic.name, str(each.mtu)) for each in made.changes] == [("br0", "1500")] * 2
    assert "p0, beneath br0 on a, has MTU 1500" in remarks(made, "note")["no-jumbo-frames"]


def configured_pair(names="ab", **flags):
    site = Site(names).join("a:p0", "b:p0")
    absent = {name: site.hosts.pop(name) for name in names[2:]}
    site.apply(site.plan(**flags)).hosts.update(absent)
    return site


@pytest.mark.parametrize("is_up", [True, False])
def test_after_a_reboot_the_recorded_addresses_and_mtu_come_back(is_up):
    site = configured_pair(subnet="10.9.0.0/16", mtu=4000)
    site.apply(site.join("a:p1", "b:p1").plan())
    for name in "ab":
        site.states[name].interfaces["p0"] = InterfaceState(up=is_up)
    if is_up:
        planned = [(str(each.address), each.mtu.trial) for each in site.plan().changes]
        assert planned == [("10.9.0.11/24", 4000), ("10.9.0.12/24", 4000)]
    else:
        site.edges = {edge for edge in site.edges if edge[0][1] == "p1"}
        assert [each.name for each in site.plan().cabling.to_bring_up] == ["p0", "p0"]


@pytest.mark.parametrize("size", [4000, 9000])
def test_a_host_that_joins_later_changes_no_other(size):
    made = configured_pair("abc", mtu=size).join("a:p0", "b:p0", "c:p0").plan()
    assert [(each.nic.key, each.mtu.trial) for each in made.changes] == [(("c", "p0"), size)]


def test_a_moved_cable_takes_its_settings_along():
    made = configured_pair().unplug("b:p0").join("a:p0", "b:p1").plan()
    (change,) = made.changes
    assert (str(change.address), change.moved_from.key) == ("192.168.100.12/24", ("b", "p0"))
    assert "cable-moved" in remarks(made, "warning")


def test_subnets_of_unplugged_interfaces_are_avoided():
    site = configured_pair().unplug("a:p0").join("a:p1", "b:p1").unplug("b:p0")
    text = "addresses: [192.168.101.1/24] # 192.168.102.1/24\nto: 0.0.0.0/0, 999.1.1.1/8"
    site.states["b"].addresses_in_files = foreign_files.addresses({"/etc/netplan/40.yaml": text})
    made = site.plan()
    assert addresses(made)["a:p1"] == "192.168.102.11/24"
    assert "p0 on a, b" in remarks(made, "warning")["unplugged"]


def test_hosts_named_by_their_fast_addresses_keep_their_management_network():
    site = Site()
    for number, name in enumerate("ab", 1):
        site.add(name, "p0", f"10.0.0.{number}/24")
        site.states[name].ssh_interface = "p0"
    made = site.join("a:mgmt0", "b:mgmt0").plan()
    assert not made.assignments
    assert "ssh uses p0 on a, b" in remarks(made, "error")["no-cable"]
    assert site.plan(iface="mgmt0").changes


def test_a_failed_trial_cannot_leave_a_cable_with_two_mtus():
    site = Site()
    site.add("b", "p0", "10.0.0.2/24", mtu=9000, other_file="/etc/netplan/50-cloud-init.yaml")
    made = site.join("a:p0", "b:p0").plan()
    (change,) = made.changes
    found = survey.Survey(list(site.hosts.values()), site.states, made.cabling.nics, {})
    mtus = {change.segment: mtu.fall_back(change.segment, change.mtu, "dropped")}
    tried = plan.make(found, made.cabling, {}, parse_options({}, "setup"), mtus)
    error = remarks(tried, "error")["configured-elsewhere"]
    assert "p0 on b must have MTU 1500 and not 9000" in error
    assert "keep the rest of the file" in error


def test_undo_for_one_hosts_interface_leaves_the_other_hosts_alone():
    selectors = parse_options({"iface": "b:p0"}, "setup").iface
    assert [name for name, _ in survey.to_undo(configured_pair().survey(), selectors)] == ["b"]


def test_hosts_that_share_folders_do_not_take_each_others_records_or_files():
    site = configured_pair("abc")
    site.hosts["c"] = msgspec.structs.replace(site.hosts["c"], hostname="a")
    site.states["c"].records = site.states["a"].records
    site.states["c"].has_netplan = True
    site.states["c"].files = ["/etc/netplan/70-netbench-p0.yaml"]
    made = site.join("a:p0", "b:p0", "c:p0").plan()
    assert not site.survey().records["c"]
    assert "share /etc" in remarks(made, "error")["configured-elsewhere"]


@pytest.mark.parametrize(
    ("host_state", "state", "line"),
    [
        ({"has_netplan": True}, {"has_ipv6": False}, "link-local: []"),
        ({}, {"has_ipv6": False, "daemon": "NetworkManager"}, "method=ignore"),
        ({}, {"has_ipv6": False, "daemon": "systemd-networkd"}, "LinkLocalAddressing=no"),
        ({"has_netplan": True}, {"daemon": "NetworkManager"}, 'autoconnect-priority: "100"'),
    ],
)
def test_a_file_leaves_ipv6_disabled_and_outranks_a_catch_all(host_state, state, line):
    site = Site()
    site.states["a"] = msgspec.structs.replace(site.states["a"], **host_state)
    site.add("a", "p0", **state)
    record = site.join("a:p0", "b:p0").plan().changes[0].record
    assert line in config_files.files(record)[0]["content"]


def test_macs_get_commands_and_no_changes():
    site = Site(system="Darwin")
    site.add("a", "en2", "169.254.3.4/16", service="Thunderbolt 1")
    made = site.join("a:en2", "b:en3").plan(mtu=9000)
    assert not made.changes
    assert [steps.as_text(step) for each in made.assignments for step in each.steps] == [
        "sudo networksetup -setmanual 'Thunderbolt 1' 192.168.100.11 255.255.255.0",
        "sudo networksetup -setMTU en2 9000",
        "sudo networksetup -createnetworkservice netbench-en3 en3",
        "sudo networksetup -setmanual netbench-en3 192.168.100.12 255.255.255.0",
        "sudo networksetup -setMTU en3 9000",
    ]


def random_site(generator):
    site = Site("abcde"[: generator.randint(2, 5)])
    for cable in range(generator.randint(1, 4)):
        members = generator.sample(list(site.hosts), generator.randint(2, len(site.hosts)))
        twins = "pq"[: generator.randint(1, 2)]
        ends = [f"{name}:{twin}{cable}" for name in members for twin in twins]
        for end in ends:
            subnet = generator.choice(["192.168.100", "192.168.101", "10.0.0", "198.18.0"])
            address = f"{subnet}.{generator.randint(1, 3)}/{generator.choice([24, 24, 16, 30, 32])}"
            site.add(*end.split(":"), *[address] * generator.randint(0, 1))
        site.join(*ends)
    vpn = HostRoute(f"192.168.{generator.randint(100, 103)}.0/24", "tun0")
    site.states[generator.choice(list(site.hosts))].routes.append(vpn)
    return site


@pytest.mark.parametrize("seed", range(300))
def test_any_plan_gives_unambiguous_routes_and_leaves_nothing_for_a_second_run(seed):
    site = random_site(random.Random(seed))
    made = site.plan()
    planned = {each.nic: each.address for each in made.assignments}
    for rail in made.cabling.rails:
        (subnet,) = {planned[member].network for member in rail}
        assert len({planned[member] for member in rail}) == len(rail)
        ends = {subnet.network_address, subnet.broadcast_address}
        assert not ends & {planned[member].ip for member in rail}
    site.apply(made)
    for member, address in planned.items():
        state = site.states[member.host.name]
        others = [
            text
            for name, other in state.interfaces.items()
            for text in other.addresses
            if name != member.name
        ]
        # A kept subnet may lie inside a VPN's broader route, and wins over it.
        others += [route.destination for route in state.routes if address.network.prefixlen <= 24]
        assert not any(
            address.network.overlaps(ipaddress.ip_interface(text).network) for text in others
        )
    assert not site.plan().changes


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"subnet": "10.0.0.5/24"}, "Did you mean '10.0.0.0/24'"),
        ({"subnet": "10.0.0.0"}, "not an IPv4 subnet"),
        ({"subnet": "fd00::/64"}, "not an IPv4 subnet"),
        ({"subnet": "169.254.1.0/24"}, "reserved"),
        ({"mtu": "900"}, "under the minimum"),
        ({"mtu": "9k"}, "not a whole number"),
        ({"apply": True, "undo": True}, "not both"),
        ({"yes": True}, "only confirms"),
        ({"container": "job"}, "setup has no such option"),
    ],
)
def test_bad_options_are_refused(flags, message):
    with pytest.raises(UsageError, match=message):
        parse_options(flags, "setup")


@pytest.mark.parametrize(
    ("text", "configures"),
    [
        ("ethernets:\n  enp1s0:\n    addresses: [10.0.0.1/24]", True),
        ("bonds: {bond0: {interfaces: [enp1s0, enp2s0]}}", True),
        ("ethernets: {fast: {match: {macaddress: 'AA:BB:CC:00:11:22'}}}", True),
        ("ethernets:\n  # enp1s0: {}\n  enp1s0f1: {}", False),
        ("auto enp1s0.5", False),
        ("interface-name=enp1s0\nautoconnect-priority=-999\nmethod=auto", False),
        ("interface-name=enp1s0\nautoconnect-priority=-999\naddress1=10.0.0.1/24", True),
    ],
)
def test_a_file_configures_an_interface_if_it_names_it(text, configures):
    found = foreign_files.configuring({"/etc/file": text}, "enp1s0", "aa:bb:cc:00:11:22", None)
    assert bool(found) == configures


def test_a_macs_routes_and_services_are_read():
    routes = (
        "Destination  Gateway      Flags  Netif Expire\n"
        "default      192.168.1.1  UGScg  en0\n"
        "default      link#20      UCSIg  bridge0  !\n"
        "10.8         link#22      UCS    utun3\n"
        "100.64/10    link#23      UCS    utun4\n"
    )
    assert list(macos.parse_routes(routes)) == [
        ("default", "en0"),
        ("10.8.0.0/16", "utun3"),
        ("100.64.0.0/10", "utun4"),
    ]
    services = (
        "(1) Thunderbolt Bridge\n(Hardware Port: Thunderbolt Bridge, Device: bridge0)\n\n"
        "(*) Old\n(Hardware Port: Thunderbolt 1, Device: en2)\n"
    )
    assert macos.parse_services(services) == {"bridge0": "Thunderbolt Bridge"}
