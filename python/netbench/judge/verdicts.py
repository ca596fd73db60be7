"""Whether a link reached its ceiling."""

from ..results.evidence import EndLoad, Trial
from ..results.model import Link, Verdict

# Beyond this share of the ceiling, either the path or the ceiling is wrong.
IMPOSSIBLE = 1.02
SATURATED = 0.9
# Faults of the link itself. Any other, such as a lost agent, says nothing about it.
LINK_FAULTS = ("connect", "stalled", "corrupt")
NO_CEILING = "no ceiling is known"
CPU_BOUND = "the processor is the limit"


def judge(link: Link, pass_mark: float) -> None:
    """Sets the link's rate and verdict from its trials."""
    best = None if link.fault else best_trial(link)
    link.bits_per_s = best.bits_per_s if best else None
    link.streams = best.streams if best else None
    link.verdict, link.reason = _verdict(link, pass_mark)


def best_trial(link: Link) -> Trial | None:
    """Noise only slows a link, so the fastest trial counts, unless it is too fast to be true."""
    alone = [trial for trial in link.trials if not trial.both_ways]
    most = IMPOSSIBLE * link.ceiling.bits_per_s if link.ceiling else float("inf")
    if alone and alone[-1].bits_per_s <= most:
        alone = [trial for trial in alone if trial.bits_per_s <= most]
    return max(alone, key=lambda trial: trial.bits_per_s, default=None)


def is_saturated(end: EndLoad) -> bool:
    thread = (end.thread_share or 0) + (end.stolen_share or 0)
    return max(thread, end.interrupt_share or 0) >= SATURATED


def is_cpu_bound(trial: Trial) -> bool:
    return is_saturated(trial.sender) or is_saturated(trial.receiver)


def _verdict(link: Link, pass_mark: float) -> tuple[Verdict, str | None]:
    if link.fault:
        verdict: Verdict = "fail" if link.fault.kind in LINK_FAULTS else "unknown"
        return verdict, f"{link.fault.host}: {link.fault.message}"
    best, share = best_trial(link), link.share_of_ceiling
    if best is None:
        return "unknown", "not measured"
    if share is None:
        return "unknown", NO_CEILING
    if share > IMPOSSIBLE:
        return "unknown", "faster than its ceiling"
    if share >= pass_mark:
        return "pass", None
    if is_cpu_bound(best):
        return "unknown", CPU_BOUND
    return "fail", f"under the pass mark of {pass_mark * 100:g}%"
