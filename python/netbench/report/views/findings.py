"""Turns findings into blocks. Similar findings are shown once, and every command is kept."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

import msgspec

from ...checks import labels
from ...grouping import grouped
from ...model.run import Finding
from ..blocks import Commands, FindingCard

# With more distinct findings of one kind than this, the first is shown and the rest are folded.
MAX_SHOWN_PER_KIND = 3
# A word or a hostname. The group makes `split` keep the text between words too.
_WORD = re.compile(r"(\w(?:[\w.-]*\w)?)")


def cards(findings: Sequence[Finding]) -> list[FindingCard]:
    """Returns a block for each distinct finding, or for each kind that has many."""
    kinds = grouped(((item.severity, item.code, item.variant), item) for item in findings)
    blocks = []
    for same_kind in kinds.values():
        groups = _group_across_hosts(same_kind)
        if len(groups) > MAX_SHOWN_PER_KIND:
            blocks.append(_block(groups))
        else:
            blocks += [_block([group]) for group in groups]
    return list(_with_shared_fixes_once(blocks))


def _with_shared_fixes_once(blocks: Sequence[FindingCard]) -> Iterator[FindingCard]:
    """Replaces repeated snippets and local commands with a reference to the first that has them."""
    firsts: dict[object, FindingCard] = {}
    for block in blocks:
        snippets = block.finding.snippets
        is_for_a_host = any(commands.hosts for commands in block.commands)
        lines = tuple(line for commands in block.commands for line in commands.lines)
        shared = snippets or (not is_for_a_host and lines)
        if not shared or (first := firsts.setdefault(shared, block)) is block:
            yield block
            continue
        advice = [] if snippets else [text for text in block.advice if text not in first.advice]
        reference = f"The fix for {first.finding.code} above covers this too."
        yield dataclasses.replace(block, advice=[*advice, reference], commands=[])


def _group_across_hosts(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Groups the findings whose evidence differs only in the name of the finding's host."""
    hosts = {finding.host for finding in findings}
    groups: list[list[Finding]] = []
    # Indexed by the text without hostnames, to avoid comparing every pair on a large cluster.
    similar: dict[object, list[list[Finding]]] = {}
    for finding in findings:
        text = tuple(word for word in _WORD.split(finding.evidence) if word not in hosts)
        candidates = similar.setdefault((text, finding.certainty, finding.quotes), [])
        group = next((group for group in candidates if _same_but_for_host(group[0], finding)), [])
        if not group:
            candidates.append(group)
            groups.append(group)
        group.append(finding)
    return groups


def _same_but_for_host(first: Finding, second: Finding) -> bool:
    # Compared word by word, because a hostname such as "a" can also be a word of the sentence.
    first_words, second_words = _WORD.split(first.evidence), _WORD.split(second.evidence)
    return len(first_words) == len(second_words) and all(
        pair[0] == pair[1] or pair == (first.host, second.host)
        for pair in zip(first_words, second_words, strict=True)
    )


def _block(groups: Sequence[Sequence[Finding]]) -> FindingCard:
    """Returns a block that shows the first group, with the advice and commands of all groups."""
    shown, *folded = map(_merged, groups)
    findings = [finding for group in groups for finding in group]
    folded_hosts = _hosts(findings[len(groups[0]) :])
    leads = {lead.text: lead for finding in findings for lead in finding.leads}.values()
    differences = [(lead.text, [command.line for command in lead.commands]) for lead in leads]
    return FindingCard(
        shown, folded, folded_hosts, _advice(findings), _commands(findings), differences
    )


def _merged(group: Sequence[Finding]) -> Finding:
    """Returns the group's first finding, with all the group's hosts listed after its evidence."""
    first, hosts = group[0], _hosts(group)
    if len(hosts) < 2:
        return first
    evidence = f"{first.evidence} Affected hosts: {labels.all_host_names(hosts)}."
    return msgspec.structs.replace(first, evidence=evidence, host=None, interface=None)


def _hosts(findings: Sequence[Finding]) -> list[str]:
    return list(dict.fromkeys(finding.host for finding in findings if finding.host))


def _advice(findings: Sequence[Finding]) -> list[str]:
    """Returns every distinct piece of advice, since each may state a condition for its commands."""
    texts = ((item.fix if item.advice is None else item.advice, item) for item in findings)
    by_text = grouped((text, finding) for text, finding in texts if text)
    all_hosts, advice = _hosts(findings), []
    for text, sources in by_text.items():
        # Advice that differs between hosts, as in an address, must say which hosts it is for.
        hosts = _hosts(sources)
        is_specific = 0 < len(hosts) < len(all_hosts)
        advice.append(f"For {labels.all_host_names(hosts)}: {text}" if is_specific else text)
    return advice


def _commands(findings: Sequence[Finding]) -> list[Commands]:
    """Returns the commands to run. Hosts that need the same commands share one entry."""
    commands = (command for finding in findings for command in finding.commands)
    by_host = grouped((command.host, command.line) for command in commands)
    shared = grouped(
        ((host is None, tuple(dict.fromkeys(lines))), host) for host, lines in by_host.items()
    )
    snippets = dict.fromkeys(snippet for finding in findings for snippet in finding.snippets)
    return [
        *(Commands(list(filter(None, hosts)), lines) for (_, lines), hosts in shared.items()),
        *(Commands([], snippet.lines, snippet.heading) for snippet in snippets),
    ]
