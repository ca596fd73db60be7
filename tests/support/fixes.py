"""Checks that apply to every suggested fix."""

import re
import shlex

#: Signs of a command that was written into a sentence.
COMMAND_IN_TEXT = re.compile(
    r"\bsudo |\b[Rr]un: |netbench (?!with )[a-z]+ --|\b(?:pip|pipx|apt) install|\bexport \w+="
    r"|\b(?:ip (?:addr|link|route|rule|neigh) |tc qdisc |(?:ethtool|sysctl|dmesg|lspci) -)"
    r"| \| | && |`|\n"
)
#: For each cause that a finding can rule out, the commands that would only look for it again.
LOOKS_FOR = {
    "link speed": r"^(ethtool \w\S*$|ibstat)",
    "PCIe": r"lspci",
    "MTU": r"^ping|^ip link show",
    "damaged frames": r"--show-fec|^ethtool -S|^ip -s link|ibqueryerrors",
    "packet loss": r"^ip -s link|^nstat|^netstat|^nft list",
    "CPU load": r"^(top|mpstat|vmstat)",
    "other traffic": r"^ss ",
    "tc limits": r"^tc ",
}


def assert_advises_nothing_ruled_out(finding):
    cleared = finding.evidence.partition("Ruled out: ")[2].partition(".")[0]
    for cause, pattern in LOOKS_FOR.items():
        for command in finding.commands if cause in cleared else ():
            assert not re.search(pattern, " ".join(command.argv)), f"{cause}: {command.line}"


def assert_is_data(finding):
    assert_advises_nothing_ruled_out(finding)
    text = finding.fix if finding.advice is None else finding.advice
    assert not COMMAND_IN_TEXT.search(text), f"{finding.code} has a command in its text: {text}"
    assert (finding.advice is None) == (not finding.commands and not finding.snippets)
    assert finding.fix.startswith(text)
    assert finding.fix
    for command in finding.commands:
        assert command.argv[0] != "sudo"
        assert shlex.split(command.line) == ["sudo"] * command.root + list(command.argv)
        assert command.line in finding.fix
