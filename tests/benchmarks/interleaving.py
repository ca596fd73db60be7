"""netbench against its peers, in interleaved pairs. A ratio above 1 is netbench's advantage."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from netbench import units


@dataclass
class Race:
    name: str
    ours: Callable
    #: By name, each peer and the advantage over it that is the target.
    theirs: dict[str, tuple[Callable, float]]
    is_time: bool = False
    #: A hypervisor moves the two cores nearer and further apart, which only more pairs even out.
    repeats: int = 1

    def run(self, board, lab, pairs):
        runners = {"netbench": self.ours, **{name: one for name, (one, _) in self.theirs.items()}}
        figures = {name: [] for name in runners}
        for pair in range(pairs * self.repeats):
            for name in list(runners)[:: -1 if pair % 2 else 1]:
                figures[name].append(runners[name](lab))
        write = units.duration if self.is_time else units.bit_rate
        for peer, (_, target) in self.theirs.items():
            ratios = [
                theirs / ours if self.is_time else ours / theirs
                for ours, theirs in zip(figures["netbench"], figures[peer], strict=True)
            ]
            ours, theirs = (write(statistics.median(figures[name])) for name in ("netbench", peer))
            median, spread = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
            figure = f"{ours} against {peer}'s {theirs}: {median:.2f}× ({spread})"
            board.check(self.name, figure, f"{target}×", median >= target)
