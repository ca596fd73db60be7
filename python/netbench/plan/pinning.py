"""Which processor each measuring thread gets."""

from ..model.inventory import Core, Host

# Cores of one design differ by a few percent; efficiency cores are far below this.
FAST_CLASS = 0.9


def choose_cpus(host: Host, interface: str | None, threads: int, turn: int) -> list[int | None]:
    """Distinct physical cores as far as they go: the fastest class first, and those near the card.

    `turn` differs between the hosts of a series. Containers on one machine see the same cores,
    and would otherwise all choose the same one.
    """
    if not host.cores or host.is_mac:
        return [None] * threads
    card_nodes = {c.node for c in host.cards_under(host.interface(interface))} if interface else ()
    nodes = {node for node in card_nodes if node is not None}
    top_capacity = max(core.capacity or 0 for core in host.cores)
    top_khz = max(core.khz or 0 for core in host.cores)

    def grade(core: Core) -> tuple[bool, bool, bool]:
        slow = (core.capacity or 0) < FAST_CLASS * top_capacity or (core.khz or 0) < 0.8 * top_khz
        # The first processor takes most of the system's own interrupts.
        return slow, bool(nodes) and core.node not in nodes, core.cpu == 0 and len(host.cores) > 4

    ranked = sorted(host.cores, key=lambda core: (grade(core), core.node or 0))
    best = [core for core in ranked if grade(core) == grade(ranked[0])]
    shift = turn % len(best)
    order = best[shift:] + best[:shift] + ranked[len(best) :]
    return [order[thread % len(order)].cpu for thread in range(threads)]


def may_spin(host: Host, threads: int) -> bool:
    return threads <= min(len(host.cores), host.cpu_quota or len(host.cores))
