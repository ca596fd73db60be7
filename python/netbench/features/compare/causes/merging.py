"""Joins the suspects that have the same thing wrong with them, where one cause is likeliest."""

from collections.abc import Iterator, Sequence

from ....grouping import grouped
from .blame import Suspect
from .symptoms import End, Evidence

# Two hosts with the same fault may be a coincidence, unless there are no others.
MIN_HOSTS_FOR_SHARED_CAUSE = 3


def merged(suspects: Sequence[Suspect], evidence: Evidence) -> list[Suspect]:
    """Returns the suspects, of which no two have the same hosts and the same code."""
    for merge in (_both_ends_of_a_cable, _most_of_a_network, _cables_of_one_host):
        suspects = list(merge(suspects, evidence))
    by_hosts = grouped(((each.hosts, each.leading.code), each) for each in suspects)
    return list(map(_joined, by_hosts.values()))


def _joined(suspects: Sequence[Suspect]) -> Suspect:
    return Suspect(
        ends=[end for each in suspects for end in each.ends],
        clues=list(dict.fromkeys(clue for each in suspects for clue in each.clues)),
        effects=list(dict.fromkeys(effect for each in suspects for effect in each.effects)),
        edges={edge for each in suspects for edge in each.edges},
        is_shared=any(each.is_shared for each in suspects),
    )


def _both_ends_of_a_cable(suspects: Sequence[Suspect], evidence: Evidence) -> Iterator[Suspect]:
    """Joins the two ends of a direct cable that show the same, as when it is unplugged."""

    def cable(suspect: Suspect) -> object:
        if len(suspect.ends) == 1 and evidence.is_direct(suspect.ends[0]):
            return evidence.network_of[suspect.ends[0]]
        return suspect

    for on_cable in grouped((cable(each), each) for each in suspects).values():
        codes = grouped((clue.code, each) for each in on_cable for clue in each.clues)
        alike = next((group for group in codes.values() if len(set(group)) > 1), [])
        yield from [_joined(list(dict.fromkeys(alike)))] if alike else []
        yield from (each for each in on_cable if each not in alike)


def _most_of_a_network(suspects: Sequence[Suspect], evidence: Evidence) -> Iterator[Suspect]:
    """Joins the hosts that show the same, if they are most of their network or of the cluster."""
    all_hosts = {host.name for host in evidence.run.hosts}
    all_hosts |= {symptom.ends[0].host for symptom in evidence.absences}

    def network(suspect: Suspect) -> frozenset[End] | tuple[str, ...]:
        end = suspect.ends[0] if suspect.ends else End("")
        is_switched = end in evidence.network_of and not evidence.is_direct(end)
        return evidence.network_of[end] if is_switched else suspect.interfaces

    by_network = grouped(((network(each), each.leading.code), each) for each in suspects)
    for (ends, _), alike in by_network.items():
        total = len({end.host for end in ends} if isinstance(ends, frozenset) else all_hosts)
        count = len({each.hosts for each in alike})
        if count > total / 2 and count >= min(MIN_HOSTS_FOR_SHARED_CAUSE, max(total, 2)):
            joined = _joined(alike)
            joined.is_shared |= total > 2
            yield joined
        else:
            yield from alike


def _cables_of_one_host(suspects: Sequence[Suspect], evidence: Evidence) -> Iterator[Suspect]:
    """Blames a host whose direct cables to several peers all show the same, as in a ring."""
    cables = [
        each
        for each in suspects
        if len(each.hosts) == 2 and all(map(evidence.is_direct, each.ends))
    ]
    by_host = grouped(((host, each.leading.code), each) for each in cables for host in each.hosts)
    direct_ends = grouped((end.host, end) for end in evidence.peers if evidence.is_direct(end))
    candidates = {
        key: alike
        for key, alike in by_host.items()
        if len({each.hosts for each in alike}) > 1
        if {end for each in alike for end in each.ends}.issuperset(direct_ends[key[0]])
    }
    taken: set[Suspect] = set()
    all_bad = grouped((code, host) for host, code in candidates)
    for (host, code), alike in candidates.items():
        if alike := [each for each in alike if each not in taken]:
            taken.update(alike)
            joined = _joined(alike)
            joined.ends = [end for end in joined.ends if end.host == host]
            # If every cable is bad, no host stands out.
            joined.is_shared = len(all_bad[code]) == len(direct_ends)
            yield joined
    yield from (each for each in suspects if each not in taken)
